"""Between a trained run's wires and the cells that users give and get."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from lossloom.compiler.diagnostics import fault
from lossloom.compiler.graph.diagram import Spec
from lossloom.compiler.types import Type
from lossloom.runtime.data.schema import Column, Notation
from lossloom.runtime.data.tables.dates import days_of
from lossloom.runtime.data.tables.encoding import Encoder, Schema, number_features, parts_of, reading_of
from lossloom.runtime.data.tables.numbers import typed_number, unambiguous
from lossloom.runtime.data.tables.reader import stream_table
from lossloom.runtime.data.tables.sheets import Sheet, joined
from lossloom.runtime.text.tokenizers import tokenizer_named

__all__ = ["decoded", "parts_of", "read_batches", "typed_row", "unknown_columns"]

# Fewer rows than this are not worth encoding by themselves.
_FEWEST_ROWS = 2048
# In days since 1970: the years 1 and 9999.
_FIRST_DAY, _LAST_DAY = -719162, 2932896


def read_batches(
    path: Path, spec: Spec | None, wires: Sequence[Type], columns: Schema, rows: int
) -> Iterator[tuple[Tensor, ...]]:
    """Every row of a table in order, as these wires, `rows` at a time. `spec` is the source's `table(...)`."""
    reading = replace(reading_of(spec, columns), keeps_blank_rows=True, trims=True, is_fixed=True)
    sheets = stream_table(path, reading, [column.name for own in columns for column in own])
    encoder = Encoder(wires, columns)
    for sheet in _in_multiples(sheets, rows):
        table = encoder.encode(sheet)
        yield from map(table.take, torch.arange(len(table), device="cpu").split(rows))
    encoder.tell_unseen(path)


def _in_multiples(sheets: Iterable[Sheet], rows: int) -> Iterator[Sheet]:
    """The same rows, cut so that only the last batch is short."""
    pending: list[Sheet] = []
    for sheet in sheets:
        if (count := sum(map(len, pending))) >= max(rows, _FEWEST_ROWS):
            whole, end = joined(pending), count - count % rows
            yield whole.rows(slice(end))
            pending = [whole.rows(slice(end, None))]
        pending.append(sheet)
    yield joined(pending)


def typed_row(text: str, wire: Type, columns: Sequence[Column]) -> Tensor:
    """One row of a real wire, from what the user typed in the columns' own units: a number, a list or a date."""
    if len(columns) == 1 and columns[0].is_date:
        values = [_typed_date(text, columns[0])]
    else:
        values = list(np.broadcast_to(_typed_numbers(text, wire, columns[0].notation), wire.size))
    features = [
        number_features(np.array([column.mean if column.is_constant else value]), part, column)
        for value, part, column in zip(values, parts_of(wire, len(columns)), columns, strict=True)
    ]
    return torch.from_numpy(np.concatenate(features, 1)).view(1, *wire.shape)


def _typed_numbers(text: str, wire: Type, notation: Notation | None) -> np.ndarray:
    try:
        if text.lstrip().startswith("["):
            numbers = np.array(json.loads(text), np.float64).flatten()
        else:
            numbers = np.array([typed_number(text, notation.decimal) if notation else float(text)])
    except (ValueError, TypeError, OverflowError, RecursionError):
        numbers = np.array([np.nan])
    if not np.isfinite(numbers).all():
        hint = 'give a number, a list such as "[0.5, 1]", a table or a .npy file'
        raise fault("bad-input", f"`{text[:80]}` can't be read as `{wire}`", hint=hint)
    if len(numbers) not in (1, wire.size):
        raise fault("bad-input", f"`{wire}` needs {wire.size} numbers, but `{text[:80]}` has {len(numbers)}")
    return numbers


def _typed_date(text: str, column: Column) -> float:
    days = {order: float(day) for order, (day,) in days_of(pa.array([text])).items() if not np.isnan(day)}
    if column.notation and column.notation.date_order in days:
        return days[column.notation.date_order]
    if len(set(days.values())) != 1:
        problem = "may have the day or the month first" if days else f"is not a date, as `{column.name}` needs"
        raise fault("bad-input", f"`{text[:80]}` {problem}", hint="write it like 2024-01-31")
    return next(iter(days.values()))


def unknown_columns(wire: Type) -> list[Column]:
    """For a wire that no data set describes."""
    parts = parts_of(wire)
    names = wire.fields or ([f"{wire}_{index}" for index in range(len(parts))] if parts[1:] else [wire.name])
    return [Column(name, labels=list(part.labels)) for name, part in zip(names, parts, strict=True)]


def decoded(values: Tensor, wire: Type, columns: Sequence[Column], as_text: bool = False) -> list[list[Any]]:
    """Each column's cells, all of one type, in its own units or names, with None for a missing one."""
    if wire.kind == "text":
        return [list(tokenizer_named(wire.tokenizer).decode(values))]
    parts = parts_of(wire, len(columns))
    pieces = values.detach().cpu().flatten(1).double().split([part.size for part in parts], 1)
    cells = [_cells(piece.numpy(), part, column) for piece, part, column in zip(pieces, parts, columns, strict=True)]
    return list(map(_readable_again, cells, columns)) if as_text else cells


def _readable_again(cells: list[Any], column: Column) -> list[Any]:
    """A run that was trained on decimal commas would read 1.234 as a thousand and more."""
    if column.notation is None or column.notation.decimal != ",":
        return cells
    return [unambiguous(str(cell)) if isinstance(cell, float) else cell for cell in cells]


def _cells(values: np.ndarray, part: Type, column: Column) -> list[Any]:
    is_missing = np.isnan(values[:, 0])
    cells: list[Any]
    if part.kind == "class":
        cells, is_missing = _labels(values.argmax(1), column), is_missing | ~values.any(1)
    elif part.kind == "bit" and column.labels:
        cells = _labels((values[:, 0] > 0.5).astype(int), column)
    elif column.is_date:
        cells = _dates(np.nan_to_num(column.in_units(values[:, 0])), column)
    else:
        cells = _numbers(np.nan_to_num(column.in_units(values[:, 0])), column)
    return [None if missing else cell for cell, missing in zip(cells, is_missing.tolist(), strict=True)]


def _labels(numbers: np.ndarray, column: Column) -> list[Any]:
    """A class may be wider than the labels that it has learned."""
    if not column.labels:
        return list(numbers.tolist())
    return [column.labels[number] if number < len(column.labels) else str(number) for number in numbers.tolist()]


def _dates(days: np.ndarray, column: Column) -> list[str]:
    days = np.clip(days, _FIRST_DAY, _LAST_DAY)
    if column.is_whole:
        return list(np.rint(days).astype("datetime64[D]").astype(str).tolist())
    return [moment.replace("T", " ") for moment in np.rint(days * 86400).astype("datetime64[s]").astype(str).tolist()]


def _numbers(numbers: np.ndarray, column: Column) -> list[Any]:
    if column.is_whole:
        return list(map(round, numbers.tolist()))
    if (column.mean, column.scale, column.log_width) == (0, 1, 0):
        return [float(f"{number:.7g}") for number in numbers.tolist()]
    # Digits past the sixth of the column's spread are only rounding. On a log scale, the spread grows with the value.
    slopes = np.hypot(column.log_width, numbers - column.log_centre) if column.log_width else np.ones_like(numbers)
    digits = 5 - np.floor(np.log10(column.scale) + np.log10(slopes)).astype(int)
    return list(map(round, numbers.tolist(), digits.tolist()))
