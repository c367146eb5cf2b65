"""Writes the results of `apply` as one JSON document, in memory that doesn't grow with them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from tempfile import TemporaryFile
from typing import IO, Any

from torch import Tensor

from lossloom.runtime.apps.cli import cells
from lossloom.runtime.apps.cli.inputs import Block
from lossloom.runtime.runs.folder import to_json
from lossloom.runtime.runs.units import Units

# Where each block's part of a list lies in the temporary file: its start and its length.
Pieces = list[tuple[int, int]]


def json_text(blocks: Iterable[Block], units: Sequence[Units]) -> Iterator[str]:
    """Yields the JSON document in pieces.

    The document goes wire by wire, and results come block by block, so the lists wait in a temporary file.
    """
    with TemporaryFile() as file:
        outputs = [_Output(wire_units, file) for wire_units in units]
        for block in blocks:
            for output, wire in zip(outputs, block.wires, strict=True):
                output.add(wire)
        yield '{"outputs": ['
        for number, output in enumerate(outputs):
            yield ", " if number else ""
            yield from output.text()
        yield "]}\n"


class _Output:
    """One wire's object: its `type`, its `values`, and any `labels` and `columns`."""

    def __init__(self, units: Units, file: IO[bytes]) -> None:
        self._units, self._file = units, file
        self._lists: dict[str, Pieces] = defaultdict(list)
        self._columns: dict[str, Pieces] = defaultdict(list)

    def add(self, wire: Tensor) -> None:
        self._store(wire.tolist(), self._lists["values"])
        if labels := cells.labels(wire, self._units):
            self._store(labels, self._lists["labels"])
        if cells.has_cells(self._units):
            for name, column in dict(cells.wire_columns(wire, self._units)).items():
                self._store(column, self._columns[name])

    def _store(self, items: list[Any], pieces: Pieces) -> None:
        start = self._file.tell()
        without_brackets = to_json(items)[1:-1]
        pieces.append((start, self._file.write(without_brackets.encode())))

    def text(self) -> Iterator[str]:
        yield f'{{"type": {to_json(self._units.type.name)}, '
        yield from self._members(self._lists)
        if self._columns:
            yield ', "columns": {'
            yield from self._members(self._columns)
            yield "}"
        yield "}"

    def _members(self, lists: dict[str, Pieces]) -> Iterator[str]:
        for number, (name, pieces) in enumerate(lists.items()):
            yield ", " if number else ""
            yield f"{to_json(name)}: ["
            for place, (start, length) in enumerate(pieces):
                self._file.seek(start)
                yield ", " if place else ""
                yield self._file.read(length).decode()
            yield "]"
