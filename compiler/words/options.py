"""The values that options take."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from lossloom.compiler.literals import Text, is_number, is_whole

REQUIRED: Any = object()


@dataclass(frozen=True)
class Option:
    """`words` may be written bare, as in `reduce = sum`. With `names_types`, a type's name is read as a string."""

    wanted: str
    accepts: Callable[[Any], bool]
    default: Any = None
    convert: Callable[[Any], Any] = lambda value: value
    words: tuple[str, ...] = ()
    names_types: bool = False


def count(default: Any = None, least: int = 1, most: int = 2**53) -> Option:
    wanted = f"a whole number, at least {least}" + (f" and at most {most:,}" if most < 2**53 else "")
    return Option(wanted, lambda value: is_whole(value, least) and value <= most, default, int)


def number(default: Any = None) -> Option:
    return Option("a number", is_number, default, float)


def positive(default: Any = None) -> Option:
    return Option("a number above 0", lambda value: is_number(value) and value > 0, default, float)


def amount(default: Any = None) -> Option:
    return Option("a number, at least 0", lambda value: is_number(value) and value >= 0, default, float)


def fraction(default: Any = None) -> Option:
    return Option("a number from 0 to below 1", lambda value: is_number(value) and 0 <= value < 1, default, float)


def flag(default: bool = False) -> Option:
    return Option("`true` or `false`", lambda value: value in (0, 1), default, bool)


def choice(*words: str) -> Option:
    """One of `words`, by default the first."""
    return Option(" or ".join(f"`{word}`" for word in words), lambda value: value in words, words[0], str, words)


def text(default: Any = REQUIRED) -> Option:
    return Option("a string", lambda value: isinstance(value, str), default)


def path(default: Any = REQUIRED) -> Option:
    """If it may be left out, an empty string does that too."""
    return Option(
        "a path in quotes",
        lambda value: isinstance(value, Text),
        default,
        lambda value: value.path() if value or default is REQUIRED else None,
    )


def several(item: Option, default: Any = None, length: int | None = None) -> Option:
    """A list. One value alone is a list of one."""

    def items(value: Any) -> tuple[Any, ...]:
        return value if isinstance(value, tuple) else (value,)

    return Option(
        f"a list of {f'{length} ' if length else ''}values, each {item.wanted}",
        lambda value: all(map(item.accepts, items(value))) and length in (None, len(items(value))),
        default,
        lambda value: tuple(map(item.convert, items(value))),
    )
