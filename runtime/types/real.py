"""`real` and `real[n, ...]`. In a table each number is a column, unless they all come from one column of dates."""

from typing import Any

import numpy as np

from lossloom.runtime.types.base import RuntimeType
from lossloom.runtime.types.cells import ColumnReader, EncodedColumn, with_missing
from lossloom.runtime.types.schema import Column

# In days: the year, the week and the day.
_PERIODS = (365.2425, 7, 1)
# In days since 1970: the years 1 and 9999.
_FIRST_DAY, _LAST_DAY = -719162, 2932896


class RealType(RuntimeType):
    is_standardised = True
    has_units = True

    @property
    def code_size(self) -> int:
        return self.size

    def encode_column(self, reader: ColumnReader, column: Column) -> EncodedColumn:
        return EncodedColumn(number_features(reader.numbers(column), self.size, column), self.size)

    def decode_column(self, values: np.ndarray, column: Column) -> list[Any]:
        return _date_cells(values[:, 0], column) if column.is_date else super().decode_column(values, column)


def number_features(values: np.ndarray, size: int, column: Column) -> np.ndarray:
    """`size` numbers for each value: itself standardised, and for a date a sine and a cosine for each period."""
    features = np.empty((len(values), size), np.float32)
    features[:, 0] = np.clip(column.standardised(values), -1e30, 1e30)
    for place, period in zip(range(1, size, 2), _PERIODS, strict=False):
        angle = 2 * np.pi * (values % period) / period
        features[:, place], features[:, place + 1] = np.sin(angle), np.cos(angle)
    return features


def _date_cells(standardised: np.ndarray, column: Column) -> list[Any]:
    days = np.clip(np.nan_to_num(column.in_units(standardised)), _FIRST_DAY, _LAST_DAY)
    moments = (
        np.rint(days).astype("datetime64[D]") if column.is_whole else np.rint(days * 86400).astype("datetime64[s]")
    )
    cells = [moment.replace("T", " ") for moment in moments.astype(str).tolist()]
    return with_missing(cells, np.isnan(standardised))
