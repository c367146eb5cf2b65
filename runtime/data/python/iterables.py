"""Rows from an iterable, which may never end, and may shuffle or augment them at each pass."""

import math
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import count, islice

import numpy as np
import torch
from torch import Tensor

from lossloom.compiler.diagnostics import user_error
from lossloom.runtime.data.digests import combined, digest_wires
from lossloom.runtime.data.splits import Splits
from lossloom.runtime.data.streams import Generated, Rows, Source, Table, in_blocks, joined_rows, steps_per_epoch
from lossloom.runtime.rng import RngKey, generator

# Begins a pass, with the random numbers of the given one. Each item is a batch, perhaps of one row.
Start = Callable[[int], Iterator[Rows]]

# An iterable that ends within these limits is a finite source. Any other is a stream, whose first block is held out.
MAX_ROWS = 100_000
_MAX_ELEMENTS = 2**26
_BLOCK = 2048
# A stream with fewer different rows than this is a distribution over them, not a data set that is read over and over.
_MIN_ROWS = 100
# Among a block of random float32 numbers, fewer than this are equal.
_CHANCE_REPEATS = 8


def most_rows_kept(row_size: int) -> int:
    return max(2, min(MAX_ROWS, _MAX_ELEMENTS // row_size))


def iterated(name: str, start: Start, row_size: int, trims_epochs: bool) -> Table | Splits:
    """All the rows of a finite iterable, or else the two splits of a stream."""
    most = most_rows_kept(row_size)
    first = _first_rows(start(0), most + 1)
    if len(first[0]) > most:
        return _stream(start, first, min(_BLOCK, most // 2))
    return _finite(name, start, first, trims_epochs)


def note_repeats(name: str, sampler: Source, row_size: int) -> None:
    """Warns of a sampler that picks from a fixed array, since training sees all its rows."""
    rows = min(_BLOCK, most_rows_kept(16 * row_size))
    different = len(np.unique(_digests(sampler.batch(("repeats",), 0, rows))))
    if _MIN_ROWS <= different < rows - _CHANCE_REPEATS:
        print(
            f"`{name}` repeats its samples ({different:,} different ones in {rows:,}), so its held-out figures are of "
            "rows that it also trains on. To hold some out, give the arrays or the data set in place of a sampler",
            file=sys.stderr,
        )


def _first_rows(pieces: Iterator[Rows], most: int) -> Rows:
    taken, rows = [], 0
    for piece in pieces:
        taken.append(piece)
        rows += len(piece[0])
        if rows >= most:
            break
    return tuple(column[:most] for column in joined_rows(taken)) if taken else (torch.zeros(0, device="cpu"),)


def _digests(rows: Rows) -> np.ndarray:
    return combined(digest_wires(rows).T)


def _finite(name: str, start: Start, first: Rows, trims_epochs: bool) -> Table:
    """The table of a finite iterable.

    A second pass shows whether its rows change, and if so whether each can be known by its place.
    """
    second = _first_rows(start(1), len(first[0]) + 1)
    if not len(first[0]) or not len(second[0]) or np.isin(_digests(second), _digests(first)).all():
        return Table.of(_one_epoch(first) if trims_epochs else first)
    if _keeps_order(first, second):
        return _Reread(name, lru_cache(2)(lambda epoch: _first_rows(start(epoch), len(first[0]) + 1)), first)
    print(
        f"`{name}` gives other rows in another order at each pass, so held-out rows can't be told from the rest, and "
        "only its first pass is used. To keep an augmentation random, give a data set with `__getitem__`",
        file=sys.stderr,
    )
    return Table.of(first)


def _one_epoch(rows: Rows) -> Rows:
    """The first epoch, if the iterable went through all its rows several times. The others repeat held-out rows."""
    if len(rows[0]) < 2 * _MIN_ROWS:
        return rows
    _, places, copies = np.unique(_digests(rows), return_index=True, return_counts=True)
    epochs = int(np.gcd.reduce(copies))
    length = len(rows[0]) // epochs
    return tuple(wire[:length] for wire in rows) if len(places) >= _MIN_ROWS and places.max() < length else rows


def _keeps_order(first: Rows, second: Rows) -> bool:
    """Whether each row of the second pass is an augmented copy of the one at its place in the first.

    Labels must then be equal, and a sign test must find rows nearer to their own place than to the one before it.
    """
    if [wire.shape for wire in first] != [wire.shape for wire in second]:
        return False
    pairs = list(zip(first, second, strict=True))
    labels = [(old, new) for old, new in pairs if old.dim() == 1 and not old.is_floating_point()]
    if not all(torch.equal(old, new) for old, new in labels):
        return False
    before, after = (
        torch.cat([wire[:_BLOCK].reshape(len(wire[:_BLOCK]), -1).float() for wire in rows], 1)
        for rows in (first, second)
    )
    # Of two rows with different labels, the nearer says nothing about the order.
    order = torch.from_numpy(np.lexsort([np.arange(len(before)), *(old[:_BLOCK].cpu().numpy() for old, _ in labels)]))
    before, after = before[order].nan_to_num(), after[order].nan_to_num()
    to_same_place = (after - before).norm(dim=1)
    to_neighbour = (after - before.roll(1, 0)).norm(dim=1)
    nearer = int((to_same_place < to_neighbour).sum())
    farther = int((to_same_place > to_neighbour).sum())
    return nearer - farther > 4 * math.sqrt(nearer + farther) or (nearer >= 8 and not farther)


class _Reread(Table):
    """The rows at `places` of an iterable that keeps its order, read again for each epoch."""

    def __init__(self, name: str, read: Callable[[int], Rows], first: Rows, places: Tensor | None = None) -> None:
        self._name, self._read, self._first = name, read, first
        self._places = torch.arange(len(first[0]), device="cpu") if places is None else places
        super().__init__(len(self._places), Table.of(first).subset(self._places).take)

    def subset(self, indices: Tensor) -> "_Reread":
        return _Reread(self._name, self._read, self._first, self._places[indices])

    def batch(self, key: RngKey, step: int, rows: int, shard_rows: range | None = None) -> Rows:
        epoch = step // steps_per_epoch(len(self), rows)
        columns = self._read(epoch) if epoch else self._first
        if len(columns[0]) != len(self._first[0]):
            raise user_error(
                "bad-data", f"`{self._name}` no longer gives the {len(self._first[0]):,} rows of its first pass"
            )
        return Table.of(columns).take(self._places[self.indices(key, step, rows, shard_rows or range(rows))])


def _stream(start: Start, first: Rows, block: int) -> Splits:
    """Holds out the first block. Training skips it, and any later row that equals one of its rows."""
    digests = _digests(first)
    places = np.sort(np.unique(digests, return_index=True)[1])
    is_dataset = len(places) >= min(_MIN_ROWS, len(digests))
    if not is_dataset:
        places = np.arange(block)
    elif len(places) < len(digests) // 2:
        places = places[: len(places) // 10]  # It cycles through few rows, and a whole block could take them all.
    places = places[:block]
    held_out = Table.of(Table.of(first).take(torch.from_numpy(places)))
    # New random numbers at each pass could shuffle augmented copies of held-out rows into training.
    is_varied = _keeps_order(tuple(wire[:block] for wire in first), _first_rows(start(1), block))
    skipped = digests[places] if is_dataset else digests[:0]
    stream = _Stream(start if is_varied else lambda number: start(0), block, skipped)
    return Splits(Generated(stream.block, block), held_out)


class _Stream:
    """Blocks in order, each shuffled for every draw in its own way. Going back means reading from the start again."""

    def __init__(self, start: Start, size: int, skipped: np.ndarray) -> None:
        self._start, self._size, self._skipped = start, size, skipped
        self._blocks, self._next = self._read(), 0
        self._recent: dict[int, Rows] = {}

    def _read(self) -> Iterator[Rows]:
        return in_blocks(self._training_rows(), self._size)

    def _training_rows(self) -> Iterator[Rows]:
        for number in count():
            is_empty = True
            for block in islice(in_blocks(self._start(number), self._size), 1, None):
                is_kept = torch.from_numpy(~np.isin(_digests(block), self._skipped))
                is_empty = is_empty and not is_kept.any()
                yield block if is_kept.all() else tuple(column[is_kept] for column in block)
            if is_empty:
                hint = "name the function that makes it, so that it can start again"
                raise user_error("bad-data", "this iterator is used up", hint=hint)

    def block(self, key: RngKey, rows: int) -> Rows:
        number = int(key[-1])
        if number not in self._recent and number < self._next:
            self._blocks, self._next = self._read(), 0
        while number not in self._recent or self._next <= number:
            self._recent = dict(list(self._recent.items())[-3:]) | {self._next: next(self._blocks)}
            self._next += 1
        order = torch.from_numpy(generator(key).permutation(rows))
        return tuple(column[order] for column in self._recent[number])
