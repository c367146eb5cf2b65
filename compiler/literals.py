"""The values that a file writes out: numbers, strings and lists."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lossloom.compiler.diagnostics import Span, user_error


def path_from(folder: Path, written: str | Path, span: Span | None = None) -> Path:
    """Where a path leads. One that the system can't even look for is an error."""
    try:
        path = folder / Path(written).expanduser()
        path.exists()
    except (OSError, RuntimeError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise user_error("missing-file", f"the path `{str(written)[:100]}` can't be opened: {reason}", span) from None
    return path


class Text(str):
    """A string that remembers where it was written, since a relative path starts from there."""

    folder: Path

    @staticmethod
    def written_in(folder: Path, value: str) -> Text:
        text = Text(value)
        text.folder = folder
        return text

    def path(self, value: str | None = None) -> Path:
        return path_from(self.folder, self if value is None else value)


@dataclass(frozen=True)
class Open:
    """The value of a pattern's `const` hole, before a `use` gives one."""

    name: str


Value = int | float | bool | str | Open | tuple["Value", ...]


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def is_whole(value: Any, least: int = 1) -> bool:
    return is_number(value) and value == int(value) and value >= least


def model_name(value: str) -> str:
    """A folder if it is written as a path or there is one, else a name on the Hugging Face hub."""
    is_folder = isinstance(value, Text) and (
        value.startswith((".", "/", "~")) or value.path(f"{value}/config.json").is_file()
    )
    return str(value.path().resolve()) if is_folder and isinstance(value, Text) else str(value)
