"""Values given from outside the file, by `--set` or `consts=`."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lossloom.compiler.diagnostics import ErrorList, SourceFile, Span, unknown, user_error
from lossloom.compiler.elaborate.scope import Scope
from lossloom.compiler.elaborate.values import evaluate
from lossloom.compiler.literals import Text, Value, is_number
from lossloom.compiler.syntax import tree
from lossloom.compiler.syntax.parse import parse_expression

# Each value as it would be typed after `--set name=`, with the folder that a relative path in it starts from.
Settings = Mapping[str, Text]


def settings_of(values: Mapping[str, Any] | None, folder: Path | None = None) -> Settings:
    return {name: Text.written_in(folder or Path.cwd(), _as_text(value)) for name, value in (values or {}).items()}


def _as_text(value: Any) -> str:
    """A Python value as it would be written after `--set name=`."""
    if isinstance(value, str | Path):
        return str(value)
    return json.dumps(
        value, ensure_ascii=False, default=lambda item: item.tolist() if hasattr(item, "tolist") else str(item)
    )


class Overrides:
    """Hands settings to whatever they name, and reports those that nothing took."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._settable: dict[str, None] = {}

    def _expression(self, name: str) -> tree.Expr:
        return parse_expression(SourceFile(self._settings[name].folder / f"--set {name}", self._settings[name]))

    def const(self, name: str, written: Value) -> Value:
        """The const's value: its setting if there is one, or else the `written` value."""
        self._settable[name] = None
        text = self._settings.get(name)
        if text is None:
            return written
        if isinstance(written, str) and not text.startswith('"'):
            return text
        expr = self._expression(name)
        if is_number(written) and isinstance(expr, tree.Name):
            raise user_error("bad-value", f"`{name}` is a number, so it can't be `{text}`", expr.span)
        value = evaluate(expr, Scope())
        return (value,) if isinstance(written, tuple) and not isinstance(value, tuple) else value

    def options(self, owner: str, known: Iterable[str]) -> list[tree.Option]:
        """The options that are set as `owner.option=value`."""
        options = []
        for option in known:
            name = f"{owner}.{option}"
            self._settable[name] = None
            if name in self._settings:
                text = self._settings[name]
                is_bare_path = option == "load" and not text.startswith('"')
                span = Span(SourceFile(text.folder / f"--set {name}", text), 0, len(text))
                value = tree.Literal(span, text) if is_bare_path else self._expression(name)
                options.append(tree.Option(tree.Name(value.span, option), value))
        return options

    def report_unused(self, errors: ErrorList) -> None:
        for name in self._settings:
            if name not in self._settable:
                hint = "set a const as `lr=0.01`, a law as `Law.weight=0`, or a stage as `main.batch=32`"
                errors.add(unknown("const or option to set called", name, self._settable, hint=hint))
