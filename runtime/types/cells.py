"""Helpers that the runtime types share to convert between a table's cells and tensors."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from lossloom.runtime.types.schema import Column

# A function that takes row indices and gives those rows as a batch.
Take = Callable[[Tensor], Tensor]


class ColumnReader(Protocol):
    """Reads the columns of one table. `owner` is the table's name in messages."""

    owner: str

    def numbers(self, column: Column) -> np.ndarray:
        """Each row's number, or its date in days, with NaN for a missing cell."""

    def label_numbers(self, column: Column, is_declared: bool) -> np.ndarray:
        """Each row's index among the column's labels, or -1 if missing. `is_declared` if the type lists them."""

    def sentences(self, column: Column) -> list[str]:
        """Each row's text."""


class EncodedColumn(NamedTuple):
    """One table column as numbers. It fills `width` elements of each row of a wire.

    If it `is_one_hot`, the `values` are only the indices of the ones, or -1: one-hot rows could dwarf the table.
    """

    values: np.ndarray
    width: int
    is_one_hot: bool = False


def side_by_side(columns: Sequence[EncodedColumn], shape: tuple[int, ...]) -> Take:
    """Joins a wire's columns, so that a batch takes a few array operations however many they are."""
    rows, size = len(columns[0].values), sum(column.width for column in columns)
    numbers = [np.zeros((rows, 0), np.float32)]
    number_places: list[int] = []
    ones = [np.zeros((rows, 0), np.int32)]
    start = 0
    for column in columns:
        if column.is_one_hot:
            ones.append(np.where(column.values < 0, size, start + column.values)[:, None])
        else:
            numbers.append(column.values.astype(np.float32, copy=False))
            number_places += range(start, start + column.width)
        start += column.width
    return _scattering_take(
        np.concatenate(numbers, 1), np.array(number_places, int), np.concatenate(ones, 1), size, shape
    )


def _scattering_take(
    numbers: np.ndarray, places: np.ndarray, ones: np.ndarray, size: int, shape: tuple[int, ...]
) -> Take:
    """A `Take` that writes each row's `numbers` at the indices `places`, and 1 at its indices in `ones`."""

    def take(indices: Tensor) -> Tensor:
        chosen = indices.numpy()
        batch = np.zeros((len(chosen), size + 1), np.float32)  # The spare column takes the ones of missing labels.
        batch[:, places] = numbers[chosen]
        np.put_along_axis(batch, ones[chosen], 1, 1)
        return torch.from_numpy(batch[:, :-1]).reshape(len(chosen), *shape)

    return take


def with_missing(cells: list[Any], is_missing: np.ndarray) -> list[Any]:
    return [None if missing else cell for cell, missing in zip(cells, is_missing.tolist(), strict=True)]


def number_cells(standardised: np.ndarray, column: Column) -> list[Any]:
    """Table cells for standardised values: in the column's own units, and rounded to their significant digits."""
    numbers = np.nan_to_num(column.in_units(standardised))
    cells: list[Any]
    if column.is_whole:
        cells = list(map(round, numbers.tolist()))
    elif (column.mean, column.scale, column.log_width) == (0, 1, 0):
        cells = [float(f"{number:.7g}") for number in numbers.tolist()]
    else:
        # Digits past the sixth of the column's spread are only rounding. A log scale's spread grows with the value.
        slopes = np.hypot(column.log_width, numbers - column.log_centre) if column.log_width else np.ones_like(numbers)
        digits = 5 - np.floor(np.log10(column.scale) + np.log10(slopes)).astype(int)
        cells = list(map(round, numbers.tolist(), digits.tolist()))
    return with_missing(cells, np.isnan(standardised))
