"""Converts between a trained run's wires and the cells that users give and get."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from lossloom.compiler.diagnostics import listed, user_error
from lossloom.compiler.graph.diagram import Spec
from lossloom.compiler.types import Type
from lossloom.runtime.data.tables.dates import days_of
from lossloom.runtime.data.tables.encoding import Encoder, Schema, reading_of
from lossloom.runtime.data.tables.numbers import typed_number, unambiguous
from lossloom.runtime.data.tables.reader import stream_table
from lossloom.runtime.data.tables.sheets import Sheet, joined
from lossloom.runtime.types import runtime_type
from lossloom.runtime.types.gaussian import mean_columns
from lossloom.runtime.types.real import number_features
from lossloom.runtime.types.schema import Column, Notation

# Fewer rows than this are not worth encoding by themselves.
_MIN_ROWS = 2048


def read_batches(
    path: Path, spec: Spec | None, wires: Sequence[Type], columns: Schema, rows: int
) -> Iterator[tuple[Tensor, ...]]:
    """Every row of a table in order, as these wires, `rows` at a time.

    `spec` is the source's `table(...)`. A wire has no `columns` if no data describes it.
    """
    schema = [described or runtime_type(wire).default_columns() for wire, described in zip(wires, columns, strict=True)]
    reading = replace(reading_of(spec, schema), keeps_blank_rows=True, trims=True, is_fixed=True)
    sheets = stream_table(path, reading, [column.name for wire_columns in schema for column in wire_columns])
    first = next(sheets)
    schema = [described or _default_columns_in(first, wire) for wire, described in zip(wires, columns, strict=True)]
    encoder = Encoder(wires, schema)
    for sheet in _in_multiples(chain([first], sheets), rows):
        table = encoder.encode(sheet)
        yield from map(table.take, torch.arange(len(table), device="cpu").split(rows))
    encoder.tell_unseen(path)


def _default_columns_in(sheet: Sheet, wire: Type) -> list[Column]:
    """The columns that `apply` writes for this type, or else those of the means that it writes for its gaussian."""
    defaults = runtime_type(wire).default_columns()
    for columns in (defaults, mean_columns(runtime_type(wire), wire.name)):
        if all(sheet.header.candidates(column.name) for column in columns):
            return columns
    lacking = [column.name for column in defaults if not sheet.header.candidates(column.name)]
    message = (
        f"no law ties an input of type `{wire}` to a column of the data, and {sheet.path} has no {listed(lacking, 4)}"
    )
    hint = "type that input's value, or give a .npy file, or a table with such columns, in standardised units"
    raise user_error("bad-input", message, hint=hint)


def _in_multiples(sheets: Iterable[Sheet], rows: int) -> Iterator[Sheet]:
    """The same rows, cut so that only the last batch is short."""
    pending: list[Sheet] = []
    for sheet in sheets:
        count = sum(map(len, pending))
        if count >= max(rows, _MIN_ROWS):
            whole = joined(pending)
            end = count - count % rows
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
    size = wire.size // len(columns)
    features = [
        number_features(np.array([column.mean if column.is_constant else value]), size, column)
        for value, column in zip(values, columns, strict=True)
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
        raise user_error("bad-input", f"`{text[:80]}` can't be read as `{wire}`", hint=hint)
    if len(numbers) not in (1, wire.size):
        raise user_error("bad-input", f"`{wire}` needs {wire.size} numbers, but `{text[:80]}` has {len(numbers)}")
    return numbers


def _typed_date(text: str, column: Column) -> float:
    days = {order: float(day) for order, (day,) in days_of(pa.array([text])).items() if not np.isnan(day)}
    if column.notation and column.notation.date_order in days:
        return days[column.notation.date_order]
    if len(set(days.values())) != 1:
        problem = "may have the day or the month first" if days else f"is not a date, as `{column.name}` needs"
        raise user_error("bad-input", f"`{text[:80]}` {problem}", hint="write it like 2024-01-31")
    return next(iter(days.values()))


def decoded(values: Tensor, wire: Type, columns: Sequence[Column], as_text: bool = False) -> list[list[Any]]:
    """Each column's cells, with None for a missing one. `as_text` is for a format in which numbers are text."""
    cells = runtime_type(wire).to_table(values, columns)
    return list(map(_readable_again, cells, columns)) if as_text else cells


def _readable_again(cells: list[Any], column: Column) -> list[Any]:
    """Writes floats so that the run reads them back the same.

    A run that was trained on decimal commas would read 1.234 as a thousand and more.
    """
    if column.notation is None or column.notation.decimal != ",":
        return cells
    return [unambiguous(str(cell)) if isinstance(cell, float) else cell for cell in cells]
