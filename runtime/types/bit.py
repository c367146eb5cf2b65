"""`bit` and `bit[n, ...]`: probabilities. In a table each is a column of two labels, and the second is the true one."""

from typing import Any

import numpy as np
from torch import Tensor

from lossloom.runtime.types.base import RuntimeType
from lossloom.runtime.types.cells import ColumnReader, EncodedColumn, with_missing
from lossloom.runtime.types.schema import Column


class BitType(RuntimeType):
    range_hint = "a bit is a probability, from 0 to 1"

    @property
    def label_count(self) -> int:
        return 2

    @property
    def is_one_label(self) -> bool:
        return self.shape == (1,)

    def holds_fractions(self, batch: Tensor) -> bool:
        return True

    def label_value(self, label: str) -> int:
        return self.labels.index(label)

    def encode_column(self, reader: ColumnReader, column: Column) -> EncodedColumn:
        if not column.labels:
            return super().encode_column(reader, column)
        labels = reader.label_numbers(column, is_declared=False)
        return EncodedColumn(np.where(labels < 0, np.nan, labels)[:, None], 1)

    def decode_column(self, values: np.ndarray, column: Column) -> list[Any]:
        """Its likelier label, or its probability if it has no labels."""
        if not column.labels:
            return super().decode_column(values, column)
        false, true, *_ = [*column.labels, "1"]  # Training may have seen only one.
        cells = [true if probability > 0.5 else false for probability in values[:, 0].tolist()]
        return with_missing(cells, np.isnan(values[:, 0]))

    def label_numbers(self, wire: Tensor) -> Tensor:
        return (wire[:, 0] > 0.5).long()
