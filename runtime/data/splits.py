"""What a provider is given, and what it gives back: the two splits of one source."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from lossloom.runtime.data.schema import Schemas
from lossloom.runtime.data.streams import Source, Split, Table
from lossloom.runtime.execute.chance import generator

# For each column, by a name that other sources would give it too, a 64-bit digest of each row's value.
RowKeys = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Context:
    """A provider learns its entry of `schemas` from the training rows, unless there is one.

    With `whole`, every labelled row is to be scored: the provider looks for no split, and gives all rows as both.
    """

    device: torch.device
    schemas: Schemas
    whole: bool = False


@dataclass(frozen=True)
class Splits:
    """`row_keys` tell which rows this source shares with another. They are asked for only if there is another."""

    train: Source
    held_out: Source
    row_keys: Callable[[Split], RowKeys] = field(default=lambda split: {}, kw_only=True)

    def __getitem__(self, split: Split) -> Source:
        return self.train if split is Split.TRAIN else self.held_out


def rows_in(split: Split, size: int) -> Tensor:
    """The rows of one split, for data that comes with none. A tenth are held out, whatever the seed."""
    order, held = torch.from_numpy(generator(("split",)).permutation(size)), max(1, size // 10)
    return order[held:] if split is Split.TRAIN else order[:held]


def split_table(table: Table, whole: bool = False, row_keys: Callable[[], RowKeys] = dict) -> Splits:
    """Holds out a tenth. `row_keys` are those of all its rows."""
    if whole:
        return Splits(table, table)
    rows = {split: rows_in(split, len(table)) for split in Split}

    def keys_of(split: Split) -> RowKeys:
        return {name: keys[rows[split].numpy()] for name, keys in row_keys().items()}

    return Splits(table.subset(rows[Split.TRAIN]), table.subset(rows[Split.HELD_OUT]), row_keys=keys_of)
