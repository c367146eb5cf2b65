"""Rows from an iterable, which may never end."""

from collections.abc import Callable, Iterator
from itertools import islice

import torch

from lossloom.compiler.diagnostics import fault
from lossloom.runtime.data.splits import rows_in
from lossloom.runtime.data.streams import Generated, Rows, Source, Split, Table
from lossloom.runtime.execute.chance import Key, generator

# One that ends within these is a finite source. Any other is a stream, whose first block is held out.
MOST_ROWS, _MOST_ELEMENTS = 100_000, 2**26
_BLOCK = 2048


def _joined(pieces: list[Rows]) -> Rows:
    return tuple(torch.cat(column) for column in zip(*pieces, strict=True))


def iterated(start: Callable[[], Iterator[Rows]], row_size: int, split: Split) -> Source:
    """`start` begins again from the first item. Each item is a batch, perhaps of one row."""
    pieces, rows, most = [], 0, max(2, min(MOST_ROWS, _MOST_ELEMENTS // row_size))
    for piece in start():
        pieces.append(piece)
        if (rows := rows + len(piece[0])) > most:
            block = min(_BLOCK, most // 2)
            held_out = Table.of(tuple(column[:block].clone() for column in _joined(pieces)))
            return held_out if split is Split.HELD_OUT else Generated(_Stream(start, block).block, block)
    return Table.of(_joined(pieces)).subset(rows_in(split, rows)) if pieces else Table.of((rows_in(split, 0),))


class _Stream:
    """Blocks in order, each shuffled for every draw in its own way. Going back means reading from the start again."""

    def __init__(self, start: Callable[[], Iterator[Rows]], size: int) -> None:
        self._start, self._size = start, size
        self._blocks, self._next = self._read(), 0
        self._recent: dict[int, Rows] = {}

    def _read(self) -> Iterator[Rows]:
        while True:
            count = 0
            for found in islice(self._one_pass(), 1, None):
                count += 1
                yield found
            if not count:
                raise fault(
                    "bad-data",
                    "this iterator is used up",
                    hint="name the function that makes it, so that it can start again",
                )

    def _one_pass(self) -> Iterator[Rows]:
        pieces, rows = [], 0
        for piece in self._start():
            pieces.append(piece)
            rows += len(piece[0])
            while rows >= self._size:
                whole, rows = _joined(pieces), rows - self._size
                pieces = [tuple(column[self._size :] for column in whole)]
                yield tuple(column[: self._size] for column in whole)

    def block(self, key: Key, rows: int) -> Rows:
        number = int(key[-1])
        if number not in self._recent and number < self._next:
            self._blocks, self._next = self._read(), 0
        while number not in self._recent or self._next <= number:
            self._recent = dict(list(self._recent.items())[-3:]) | {self._next: next(self._blocks)}
            self._next += 1
        order = torch.from_numpy(generator(key).permutation(rows))
        return tuple(column[order] for column in self._recent[number])
