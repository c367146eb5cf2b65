"""The questions that the runtime asks of a type, with the answers for plain numbers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from lossloom.runtime.types.cells import ColumnReader, EncodedColumn, Take, number_cells, side_by_side
from lossloom.runtime.types.schema import Column, Notation
from lossloom.runtime.types.tensors import WireSpec, float_wire


@dataclass(frozen=True)
class RuntimeType:
    """How the values of one type go to and from tensors, Python values, arrays and the cells of tables.

    Each kind is a subclass that overrides what differs. The attributes are those of the compiler's `Type`.
    """

    name: str
    shape: tuple[int, ...]
    labels: tuple[str, ...] = ()
    parts: tuple["RuntimeType", ...] = ()
    fields: tuple[str, ...] = ()
    tokenizer: str = ""

    # Checks a batch and makes it a wire. It is a plain function, so that an export can carry its source.
    convert: ClassVar[Callable[..., Tensor]] = staticmethod(float_wire)
    # Whether a table gives it numbers or dates, which are standardised.
    is_standardised: ClassVar[bool] = False
    # Whether arithmetic on it can lose the units of the data.
    has_units: ClassVar[bool] = False
    # Whether the columns that a run stores for it are those of a table.
    has_table_columns: ClassVar[bool] = True
    # Whether it is printed as cells even where no data describes it.
    is_always_cells: ClassVar[bool] = False
    # Whether `apply` reads it from the command line, or from the lines of a .txt file, as sentences.
    takes_sentences: ClassVar[bool] = False
    # How many samples `apply` computes at once.
    apply_batch_size: ClassVar[int] = 512
    # What to give instead of values that are out of its range.
    range_hint: ClassVar[str] = ""

    def __str__(self) -> str:
        return self.name

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    # Tensors, arrays and Python values.

    @cached_property
    def spec(self) -> WireSpec:
        fields = tuple((name, part.spec) for name, part in zip(self.fields, self.parts, strict=False))
        return WireSpec(self.name, self.shape, type(self).convert, fields)

    def from_python(self, batch: Any, owner: str) -> Tensor:
        """A batch that is not yet a tensor. `owner` is what a note calls its source."""
        return torch.as_tensor(batch)

    def to_python(self, wire: Tensor) -> Any:
        return wire.contiguous()

    def holds_fractions(self, batch: Tensor) -> bool:
        """Whether the values of this batch must lie between 0 and 1."""
        return False

    def single_sample(self, array: np.ndarray) -> np.ndarray | None:
        """The array as a batch of one, if it is one sample. A leading axis of length one may be left out."""
        is_sample = array.shape == self.shape or (1, *array.shape) == self.shape
        return array.reshape(1, *self.shape) if is_sample else None

    def label_value(self, label: str) -> Any:
        """The constant that one of its labels stands for."""
        return label

    # Tables.

    @property
    def label_count(self) -> int:
        """How many labels one of its columns may have. It is 0 if the cells are not labels."""
        return 0

    def column_types(self, count: int = 0) -> Sequence["RuntimeType"]:
        """The type of each of its `count` columns, or by default of each of its `default_columns`."""
        return [self] if count == 1 else [replace(self, shape=(1,))] * self.size

    def default_columns(self, name: str = "") -> list[Column]:
        """Its columns where no data describes it: one for each number, called after `name` or else after the type."""
        stem, count = name or self.name, len(self.column_types())
        names = [stem] if count == 1 else [f"{stem}_{index}" for index in range(count)]
        return [Column(name, labels=list(self.labels), notation=Notation()) for name in names]

    def from_table(self, reader: ColumnReader, columns: Sequence[Column]) -> Take:
        """Reads its columns, and gives a function from the indices of rows to a batch."""
        parts = self.column_types(len(columns))
        encoded = [part.encode_column(reader, column) for part, column in zip(parts, columns, strict=True)]
        return side_by_side(encoded, self.shape)

    def encode_column(self, reader: ColumnReader, column: Column) -> EncodedColumn:
        return EncodedColumn(reader.numbers(column)[:, None], 1)

    def to_table(self, wire: Tensor, columns: Sequence[Column]) -> list[list[Any]]:
        """Each column's cells, all of one type, in its own units or labels. A missing cell is None."""
        parts = self.column_types(len(columns))
        pieces = wire.detach().cpu().flatten(1).double().split([part.size for part in parts], 1)
        return [
            part.decode_column(piece.numpy(), column)
            for part, piece, column in zip(parts, pieces, columns, strict=True)
        ]

    def decode_column(self, values: np.ndarray, column: Column) -> list[Any]:
        return number_cells(values[:, 0], column)

    # Printed results, and the report.

    def printed_labels(self, wire: Tensor) -> list[str | int] | None:
        """Each sample's label, if that is printed in place of its numbers."""
        return None

    def label_numbers(self, wire: Tensor) -> Tensor:
        """The number of each sample's likeliest label. Only a type that `is_one_label` has them."""
        raise NotImplementedError

    @property
    def is_one_label(self) -> bool:
        return False

    @property
    def is_picture(self) -> bool:
        """Whether a sample can be read from an image file, and written to one."""
        return False

    @property
    def code_size(self) -> int:
        """How many of a sample's first numbers place it in a plot of codes. It is 0 if it is no code."""
        return 0
