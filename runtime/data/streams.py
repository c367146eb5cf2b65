"""The two kinds of source: a finite table of rows, and rows made on demand."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from enum import StrEnum
from functools import lru_cache
from typing import Protocol

import torch
from torch import Tensor

from lossloom.runtime.rng import RngKey, generator

Rows = tuple[Tensor, ...]
_STREAMS_KEPT = 64


class Split(StrEnum):
    TRAIN = "train"
    HELD_OUT = "held_out"


class Source(Protocol):
    """One split of a base source. `size` is None if it never runs out."""

    size: int | None

    def batch(self, key: RngKey, step: int, rows: int) -> Rows: ...


class Table:
    """Each epoch visits every row once, in an order of its own. Its last batch is filled up from its first rows."""

    def __init__(self, size: int, take: Callable[[Tensor], Rows]) -> None:
        self.size: int | None = size
        self.take, self._size = take, size
        self._order = lru_cache(_STREAMS_KEPT)(self.epoch_order)

    def __len__(self) -> int:
        return self._size

    @staticmethod
    def of(columns: Rows) -> "Table":
        def take(indices: Tensor) -> Rows:
            return tuple(column.index_select(0, indices.to(column.device)) for column in columns)

        return Table(len(columns[0]), take)

    def subset(self, indices: Tensor) -> "Table":
        return Table(len(indices), lambda chosen: self.take(indices[chosen]))

    def epoch_order(self, key: RngKey) -> Tensor:
        return torch.from_numpy(generator(key).permutation(self._size))

    def batch(self, key: RngKey, step: int, rows: int, shard_rows: range | None = None) -> Rows:
        """The rows of one batch, or only its `shard_rows` if they are given."""
        return self.take(self.indices(key, step, rows, shard_rows or range(rows)))

    def indices(self, key: RngKey, step: int, rows: int, shard_rows: range) -> Tensor:
        epoch, position = divmod(step, steps_per_epoch(self._size, rows))
        order = self._order((*key, epoch))
        start, end = position * rows + shard_rows.start, position * rows + shard_rows.stop
        return order[start:end] if end <= self._size else order[torch.arange(start, end, device="cpu") % self._size]


class Prefetched(Table):
    """A table that is slow to read, and so reads each stream's next batch in the background."""

    def __init__(self, size: int, take: Callable[[Tensor], Rows]) -> None:
        super().__init__(size, take)
        self._pool = ThreadPoolExecutor(1)
        self._pending: dict[tuple[RngKey, int, range], tuple[int, Future[Rows]]] = {}

    def subset(self, indices: Tensor) -> "Prefetched":
        return Prefetched(len(indices), lambda chosen: self.take(indices[chosen]))

    def batch(self, key: RngKey, step: int, rows: int, shard_rows: range | None = None) -> Rows:
        shard_rows = shard_rows or range(rows)
        expected, future = self._pending.pop((key, rows, shard_rows), (None, None))
        batch = future.result() if future and expected == step else super().batch(key, step, rows, shard_rows)
        if len(self._pending) >= _STREAMS_KEPT:
            self._pending.clear()
        next_indices = self.indices(key, step + 1, rows, shard_rows)
        self._pending[key, rows, shard_rows] = step + 1, self._pool.submit(self.take, next_indices)
        return batch


def joined_rows(pieces: Sequence[Rows]) -> Rows:
    return tuple(torch.cat(column) for column in zip(*pieces, strict=True))


def in_blocks(batches: Iterable[Rows], size: int) -> Iterator[Rows]:
    """The same rows, `size` at a time. The last block may be smaller."""
    pieces, rows = [], 0
    for piece in batches:
        pieces.append(piece)
        rows += len(piece[0])
        while rows >= size:
            whole, rows = joined_rows(pieces) if pieces[1:] else pieces[0], rows - size
            pieces = [tuple(column[size:] for column in whole)]
            yield tuple(column[:size] for column in whole)
    if rows:
        yield joined_rows(pieces)


def chained(first: Table, second: Table) -> Table:
    """The rows of one table, and then those of another."""

    def take(indices: Tensor) -> Rows:
        is_first = indices < len(first)
        parts = (first, indices[is_first]), (second, indices[~is_first] - len(first))
        rows = joined_rows([table.take(chosen) for table, chosen in parts if len(chosen)])
        places = (~is_first).argsort(stable=True).argsort()
        return tuple(column[places.to(column.device)] for column in rows)

    return Table(len(first) + len(second), take)


def steps_per_epoch(size: int, rows: int) -> int:
    return -(-size // rows)


class Generated:
    """Makes rows a block at a time, which is quicker than a batch at a time and gives each row a fixed place."""

    size: int | None = None

    def __init__(self, make: Callable[[RngKey, int], Rows], block: int) -> None:
        self._make, self._block = make, block
        self._latest: dict[RngKey, tuple[int, Rows]] = {}

    def batch(self, key: RngKey, step: int, rows: int) -> Rows:
        start, end, parts = step * rows, (step + 1) * rows, []
        for number in range(start // self._block, (end - 1) // self._block + 1):
            if self._latest.get(key, (None,))[0] != number:
                if len(self._latest) >= _STREAMS_KEPT:
                    self._latest.clear()
                self._latest[key] = number, self._make((*key, number), self._block)
            first = number * self._block
            parts.append([column[max(start - first, 0) : end - first] for column in self._latest[key][1]])
        return tuple(torch.cat(pieces) if pieces[1:] else pieces[0] for pieces in zip(*parts, strict=True))


def block_rows(elements: int) -> int:
    """Rows to a block, for about a million elements."""
    return max(1, min(4096, 2**20 // elements))
