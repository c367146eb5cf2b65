"""Keeps the held-out rows of one source out of the training rows of every other."""

import sys
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache

import numpy as np
import torch

from lossloom.compiler.diagnostics import fault, listed
from lossloom.compiler.graph.diagram import Box
from lossloom.runtime.data.digests import combined, identifies_rows
from lossloom.runtime.data.splits import PLACE, RowKeys, Splits
from lossloom.runtime.data.streams import Split, Table


def without_overlap(opened: Mapping[Box, Splits], trained: Collection[Box]) -> dict[Box, Splits]:
    """The `trained` sources that have rows which another holds out, without those rows."""

    @cache
    def keys(box: Box, split: Split) -> RowKeys:
        return opened[box].row_keys(split)

    finite = [box for box, splits in opened.items() if isinstance(splits.held_out, Table)]
    reduced = {}
    for box in finite:
        train = opened[box].train
        if box not in trained or not isinstance(train, Table):
            continue
        shared = {}
        for other in (other for other in finite if other != box):
            # Training rows are read only if the held-out ones show that the two have a column in common.
            if names := sorted(keys(box, Split.HELD_OUT).keys() & keys(other, Split.HELD_OUT)):
                is_held_out = _among(keys(box, Split.TRAIN), keys(other, Split.HELD_OUT), names)
                if is_held_out.any():
                    shared[other.name] = is_held_out
        if shared:
            reduced[box] = replace(opened[box], train=_without(box, train, shared))
    return reduced


def _among(rows: RowKeys, others: RowKeys, names: list[str]) -> np.ndarray:
    """Which `rows` are among the `others`: at their places, or equal in columns that can tell rows apart."""
    is_among = np.zeros(len(rows[names[0]]), bool)
    for group in ([name for name in names if name == PLACE], [name for name in names if name != PLACE]):
        if group:
            own, theirs = (combined(keys[name] for name in group) for keys in (rows, others))
            if identifies_rows(own):
                is_among |= np.isin(own, theirs)
    return is_among


def _without(box: Box, train: Table, shared: Mapping[str, np.ndarray]) -> Table:
    kept = np.flatnonzero(~np.any(list(shared.values()), 0))
    if not len(kept):
        message = f"`{box.name}` would train only on rows that {listed(shared)} holds out"
        raise fault("bad-data", message, box.span, "give it other data, or use it only in a `watch`")
    print(f"`{box.name}` leaves out {len(train) - len(kept):,} rows, which {listed(shared)} holds out", file=sys.stderr)
    return train.subset(torch.from_numpy(kept))
