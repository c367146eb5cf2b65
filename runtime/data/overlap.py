"""Keeps the held-out rows of each source out of the training rows of all."""

import sys
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

import numpy as np
import torch

from lossloom.compiler.diagnostics import listed, user_error
from lossloom.compiler.graph.diagram import Box
from lossloom.runtime.data.digests import combined, first_copies, identifies_rows
from lossloom.runtime.data.splits import PLACE, RowKeys, Splits
from lossloom.runtime.data.streams import Split, Table

_Keys = Callable[[Split], RowKeys]
_NO_ROWS = np.zeros(0, bool)


def without_overlap(opened: Mapping[Box, Splits], trained: Collection[Box]) -> dict[Box, Splits]:
    """The `trained` sources that have rows which are also held out, without those rows."""

    @cache
    def keys(box: Box, split: Split) -> RowKeys:
        return opened[box].row_keys(split)

    finite = [box for box, splits in opened.items() if isinstance(splits.held_out, Table)]
    reduced = {}
    for box in finite:
        train = opened[box].train
        if box not in trained or not isinstance(train, Table):
            continue
        shared = {box.name: _in_both_splits(box, opened[box])}
        for other in finite:
            if other != box:
                shared[other.name] = _held_out_by(partial(keys, other), partial(keys, box), opened[other], opened[box])
        shared = {name: is_held_out for name, is_held_out in shared.items() if is_held_out.any()}
        if shared:
            reduced[box] = replace(opened[box], train=_without(box, train, shared))
    return reduced


def _in_both_splits(box: Box, splits: Splits) -> np.ndarray:
    """Which training rows the same source holds out, unless that would leave none."""
    train, held_out = map(splits.own_keys, Split)
    names = sorted(train.keys() & held_out.keys())
    is_held_out = _among(train, held_out, names) if names else _NO_ROWS
    if names and is_held_out.all():
        print(f"`{box.name}` holds out the very rows that it trains on, so its figures are of those", file=sys.stderr)
        return _NO_ROWS
    return is_held_out


def _held_out_by(other_keys: _Keys, own_keys: _Keys, other: Splits, own: Splits) -> np.ndarray:
    """Which of a source's training rows the other source holds out."""
    # Training rows are read only if the held-out ones show that the two have a column in common.
    names = sorted(own_keys(Split.HELD_OUT).keys() & other_keys(Split.HELD_OUT).keys())
    names = [name for name in names if name in own_keys(Split.TRAIN)]
    if not names:
        return _NO_ROWS
    is_held_out = _among(own_keys(Split.TRAIN), other_keys(Split.HELD_OUT), names)
    columns = [name for name in names if name != PLACE]
    if columns and all(other[split].size == own[split].size for split in Split):
        own_rows = [combined(own_keys(split)[name] for name in columns) for split in Split]
        other_rows = [combined(other_keys(split)[name] for name in columns) for split in Split]
        is_held_out |= _held_out_of_reordered(own_rows, other_rows)
    return is_held_out


def _held_out_of_reordered(own: Sequence[np.ndarray], other: Sequence[np.ndarray]) -> np.ndarray:
    """Which training rows the other source holds out, if the two have the very same rows.

    Even rows that are often alike can then be matched, copy for copy.
    Each argument has the digests of a source's training rows, and then of its held-out rows.
    """
    train, held_out = own
    _, other_held_out = other
    is_held_out = np.zeros(len(train), bool)
    if np.array_equal(np.sort(np.concatenate(own)), np.sort(np.concatenate(other))):
        surplus = Counter(other_held_out.tolist()) - Counter(held_out.tolist())
        is_held_out[first_copies(train, surplus)] = True
    return is_held_out


def _among(rows: RowKeys, others: RowKeys, names: list[str]) -> np.ndarray:
    """Which `rows` are among the `others`: at their places, or equal in columns that can tell rows apart."""
    is_among = np.zeros(len(rows[names[0]]), bool)
    for group in ([name for name in names if name == PLACE], [name for name in names if name != PLACE]):
        if group:
            digests = combined(rows[name] for name in group)
            other_digests = combined(others[name] for name in group)
            if identifies_rows(digests):
                is_among |= np.isin(digests, other_digests)
    return is_among


def _without(box: Box, train: Table, shared: Mapping[str, np.ndarray]) -> Table:
    """The training rows that no source holds out. `shared` has a mask of those that each source does."""
    kept = np.flatnonzero(~np.any(list(shared.values()), 0))
    if not len(kept):
        message = f"`{box.name}` would train only on rows that {listed(shared)} holds out"
        raise user_error("bad-data", message, box.span, "give it other data, or use it only in a `watch`")
    print(f"`{box.name}` leaves out {len(train) - len(kept):,} rows, which {listed(shared)} holds out", file=sys.stderr)
    return train.subset(torch.from_numpy(kept))
