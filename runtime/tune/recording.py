"""A step's tensor operations, forward and backward, as plain data.

Tensors are known by their storage, a numbered buffer. That leaves no line for a view, and keeps writes in place right.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from torch import Tensor

Geometry = tuple[tuple[int, ...], tuple[int, ...], int]
_RANDOM_STATE = -1


@dataclass(frozen=True)
class View:
    buffer: int
    geometry: Geometry


class Sort(Enum):
    PURE = auto()
    RANDOM = auto()
    # The user's code, or a message between ranks. Its function is first told whether the step is a real one.
    PYTHON = auto()


@dataclass(eq=False)
class Line:
    """An argument is a View, a list that has some, or a constant. `made` has None for a result that isn't new."""

    function: Callable[..., Any]
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]
    made: int | tuple[int | None, ...] | None
    changed: frozenset[int] = frozenset()
    sort: Sort = Sort.PURE

    @property
    def read(self) -> list[int]:
        return [view.buffer for view in views_in((*self.arguments, *self.keywords.values()))]

    @property
    def new(self) -> list[int]:
        return [buffer for buffer in (self.made if isinstance(self.made, tuple) else [self.made]) if buffer is not None]


class RecordedPhase(NamedTuple):
    lines: list[Line]
    results: list[View | None]


@dataclass
class Recording:
    """`outside` buffers are read where they are. Only those in `varying`, such as parameters, differ between steps."""

    inputs: list[int] = field(default_factory=list)
    phases: list[RecordedPhase] = field(default_factory=list)
    whole: list[View] = field(default_factory=list)
    outside: dict[int, Tensor] = field(default_factory=dict)
    varying: set[int] = field(default_factory=set)


def views_in(values: Iterable[Any]) -> Iterator[View]:
    for value in values:
        if isinstance(value, View):
            yield value
        elif isinstance(value, list):
            yield from views_in(value)


def with_views(value: Any, replaced: Callable[[View], Any]) -> Any:
    if isinstance(value, list):
        return [with_views(each, replaced) for each in value]
    return replaced(value) if isinstance(value, View) else value


def predecessors(lines: Sequence[Line]) -> dict[Line, list[Line]]:
    """The lines that each must follow. Random numbers and the user's code keep their order."""
    writers: dict[int, Line] = {}
    readers: dict[int, list[Line]] = {}
    before = {}
    for line in lines:
        read, written = line.read, [*line.new, *line.changed] + [_RANDOM_STATE] * (line.sort is not Sort.PURE)
        found = [writers[buffer] for buffer in (*read, *written) if buffer in writers]
        before[line] = list(dict.fromkeys(found + [other for buffer in written for other in readers.pop(buffer, ())]))
        for buffer in read:
            readers.setdefault(buffer, []).append(line)
        writers |= dict.fromkeys(written, line)
    return before
