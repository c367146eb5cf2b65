"""Writes pieces of Python source: names, literals, and lines that fit the page. Users' text stays text in all three."""

import keyword
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from itertools import pairwise

INDENT = "    "
_WIDTH = 120
_STRING_OR_PUNCTUATION = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[(\[{,}\])]""")


class Namer:
    """Gives out Python identifiers, each only once."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = {*reserved, *keyword.kwlist}
        self._last_suffix: dict[str, int] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._taken

    def fresh(self, wanted: str) -> str:
        # Python reads identifiers in this normal form, so two spellings could be one variable.
        stem = re.sub(r"\W", "_", unicodedata.normalize("NFKC", wanted))
        if not stem.isidentifier() or stem.startswith("__"):
            stem = "wire"
        name = stem
        while name in self._taken:
            self._last_suffix[stem] = self._last_suffix.get(stem, 1) + 1
            name = f"{stem}_{self._last_suffix[stem]}"
        self._taken.add(name)
        return name


def literal(value: object) -> str:
    """An expression for plain data: numbers and strings, in tuples, lists and dicts."""
    match value:
        case str():
            text = repr(str(value))
            return text if '"' in text else f'"{text[1:-1]}"'
        case float() if not math.isfinite(value):
            return re.sub("inf|nan", r"torch.\g<0>", repr(value))
        case float():
            return repr(float(value)).replace("e+", "e")
        case tuple([only]):
            return f"({literal(only)},)"
        case tuple():
            return f"({', '.join(map(literal, value))})"
        case list():
            return f"[{', '.join(map(literal, value))}]"
        case dict():
            return dict_text({key: literal(item) for key, item in value.items()})
    return repr(value)


def dict_text(expressions: Mapping[str, str]) -> str:
    """A dict display, whose values are already source."""
    return "{" + ", ".join(f"{literal(key)}: {expression}" for key, expression in expressions.items()) + "}"


def call_text(function: str, arguments: Iterable[str], options: Mapping[str, object] | None = None) -> str:
    """A call. The `arguments` are already source, and the `options` are plain data."""
    arguments = list(arguments)
    for name, value in (options or {}).items():
        if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
            arguments.append(f"{name}={literal(value)}")
        else:
            arguments.append(f"**{literal({name: value})}")
    return f"{function}({', '.join(arguments)})"


def wrapped(statement: str, indent: str = "") -> str:
    """The statement, indented. If it is too long, its widest brackets are opened up, with one item a line."""
    if len(indent + statement) <= _WIDTH or not (groups := _outer_brackets(statement)):
        return indent + statement
    marks = max(groups, key=lambda group: group[-1] - group[0])
    items = [statement[start + 1 : end].strip() for start, end in pairwise(marks)]
    is_call = bool(re.match(r"[\w)\]]\(", statement[marks[0] - 1 : marks[0] + 1]))
    # A comma would turn a lone index, or a lone expression in brackets, into a tuple.
    comma = "," if len(items) > 1 or is_call else ""
    lines = [wrapped(statement[: marks[0] + 1], indent)]
    lines += [wrapped(item + comma, indent + INDENT) for item in items if item]
    lines.append(wrapped(statement[marks[-1] :], indent))
    return "\n".join(lines)


def _outer_brackets(statement: str) -> list[list[int]]:
    """For each outermost pair of brackets that holds something: where it opens, has its commas, and closes."""
    groups, marks, depth = [], [], 0
    for token in _STRING_OR_PUNCTUATION.finditer(statement):
        if token[0] in ("(", "[", "{"):
            depth += 1
            if depth == 1:
                marks = [token.start()]
        elif token[0] == "," and depth == 1:
            marks.append(token.start())
        elif token[0] in (")", "]", "}") and depth:
            depth -= 1
            if depth == 0 and token.start() > marks[0] + 1:
                groups.append([*marks, token.start()])
    return groups
