"""What a provider is given, and what it gives back: the two splits of one source."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lossloom.compiler.types import Types
from lossloom.runtime.data.digests import combined, digest_texts, digest_wires
from lossloom.runtime.data.streams import Rows, Source, Split, Table, block_rows
from lossloom.runtime.rng import generator, seeded
from lossloom.runtime.types.schema import Schemas

# For each column, by a name that other sources would give it too, a 64-bit digest of each row's value.
RowKeys = Mapping[str, np.ndarray]
# The `RowKeys` entry for each row's file and position, which is the same whichever columns a source reads.
PLACE = " place"
# Under rule 1, each Python source makes its data under its own name, and a DataLoader is any other iterable.
SPLIT_RULE = 2
_FIRST_CHUNK = 16


@dataclass(frozen=True)
class Context:
    """The settings and shared state with which a provider opens a source.

    A provider learns its entry of `schemas` from the training rows, unless there is one.
    With `whole`, every labelled row is to be scored: the provider looks for no split, and gives all rows as both.
    `rule` is the version of the rules by which the run splits data. Python data is made once for each `seed_name`,
    and kept in `python_data`. `datasets` has the distinct PyTorch data sets that this data wraps.
    """

    device: torch.device
    schemas: Schemas
    whole: bool = False
    rule: int = SPLIT_RULE
    seed_name: str = ""
    python_data: dict[str, Any] = field(default_factory=dict)
    datasets: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class Splits:
    """The training rows and the held-out rows of one source.

    `row_keys` tell which rows it shares with another source, and are asked for only if there is another. `own_keys`
    tell which rows are in both of its own splits. They are always asked for, and so must be cheap.
    """

    train: Source
    held_out: Source
    row_keys: Callable[[Split], RowKeys] = field(default=lambda split: {}, kw_only=True)
    own_keys: Callable[[Split], RowKeys] = field(default=lambda split: {}, kw_only=True)

    def __getitem__(self, split: Split) -> Source:
        return self.train if split is Split.TRAIN else self.held_out


def rows_in(split: Split, size: int) -> Tensor:
    """The row indices of one split, for data that comes with none. A tenth are held out, whatever the seed."""
    order = torch.from_numpy(generator(("split",)).permutation(size))
    held_out_size = max(1, size // 10)
    return order[held_out_size:] if split is Split.TRAIN else order[:held_out_size]


def read_in_chunks(table: Table) -> Iterator[Rows]:
    """Every row in order. Any random augmentation is the same at each reading."""
    start, size = 0, _FIRST_CHUNK
    while start < len(table):
        with seeded(("reading", start)):
            wires = table.take(torch.arange(start, min(start + size, len(table)), device="cpu"))
        yield wires
        start += size
        size = block_rows(sum(wire[0].numel() for wire in wires))


def table_digests(table: Table) -> np.ndarray:
    """A digest of each wire of each row, with shape (rows, wires)."""
    return np.concatenate([digest_wires(wires) for wires in read_in_chunks(table)])


def place_keys(path: Path, rows: int) -> RowKeys:
    """Keys that identify each row by its file and its position there."""
    path_digest = digest_texts([os.fsencode(path.resolve())])
    return {PLACE: combined([path_digest.repeat(rows), np.arange(rows, dtype=np.uint64)])}


def keyed_by_values(splits: Splits, wires: Types) -> Splits:
    """Adds `row_keys` for data with no column names. Rows match where wires of one shape hold the same values."""

    def row_keys(split: Split) -> RowKeys:
        table = splits[split]
        if not isinstance(table, Table) or not len(table):
            return {}
        # A wire is named by its shape, and by how many earlier wires have that shape.
        shapes = [wire.shape for wire in wires]
        names = [f"{shape} {shapes[:index].count(shape)}" for index, shape in enumerate(shapes)]
        return {**splits.row_keys(split), **dict(zip(names, table_digests(table).T, strict=True))}

    return replace(splits, row_keys=row_keys)


def split_table(table: Table, whole: bool = False, row_keys: Callable[[], RowKeys] = dict) -> Splits:
    """Holds out a tenth. `row_keys` are those of all its rows."""
    if whole:
        return Splits(table, table)
    rows = {split: rows_in(split, len(table)) for split in Split}

    def keys_of(split: Split) -> RowKeys:
        return {name: keys[rows[split].numpy()] for name, keys in row_keys().items()}

    return Splits(table.subset(rows[Split.TRAIN]), table.subset(rows[Split.HELD_OUT]), row_keys=keys_of)
