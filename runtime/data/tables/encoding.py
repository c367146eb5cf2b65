"""Turns a table's rows into wires, by a schema."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lossloom.compiler.diagnostics import counted, fault, listed
from lossloom.compiler.graph.diagram import Spec
from lossloom.compiler.types import REAL, Type
from lossloom.runtime.data.schema import Column, cell_key
from lossloom.runtime.data.streams import Table
from lossloom.runtime.data.tables.cells import distinct_cells, sentences
from lossloom.runtime.data.tables.conventions import UNSETTLED, ConventionReader
from lossloom.runtime.data.tables.dates import DATE_ORDER
from lossloom.runtime.data.tables.headers import Header, placeholder_name
from lossloom.runtime.data.tables.numbers import DECIMAL_MARK, require_one_currency
from lossloom.runtime.data.tables.sheets import Reading, Sheet, tell
from lossloom.runtime.text.tokenizers import tokenizer_named

Schema = Sequence[Sequence[Column]]
_READING_OPTIONS = ("missing", "decimal", "date_order", "encoding", "sheet", "header")
# In days: the year, the week and the day.
_PERIODS = (365.2425, 7, 1)
_UNSEEN_SHOWN = 5


def parts_of(wire: Type, columns: int = 0) -> Sequence[Type]:
    """The type of each of its columns. Several numbers that come from one of its `columns` are a date."""
    if wire.fields:
        return wire.parts
    return [REAL] * wire.size if wire.kind == "real" and columns != 1 else [wire]


def reading_of(spec: Spec | None, schema: Schema = ()) -> Reading:
    """As a `table(...)` says, and then as its training table has settled."""
    reading = Reading(**{name: spec.options[name] for name in _READING_OPTIONS}) if spec else Reading()
    if not schema:
        return reading
    labels = frozenset(label.casefold() for columns in schema for column in columns for label in column.labels)
    reading = replace(reading, labels=labels)
    if (notation := schema[0][0].notation) is None:
        return replace(reading, header=True, trims=False)
    missing = tuple(dict.fromkeys([*reading.missing, *notation.missing]))
    return replace(reading, missing=missing, header=not notation.unnamed_columns)


def number_features(values: np.ndarray, part: Type, column: Column) -> np.ndarray:
    """A row for each value: itself standardised, and for a date a sine and a cosine for each period that fits."""
    features = np.empty((len(values), part.size), np.float32)
    features[:, 0] = np.clip(column.standardised(values), -1e30, 1e30)
    for place, period in zip(range(1, part.size, 2), _PERIODS, strict=False):
        angle = 2 * np.pi * (values % period) / period
        features[:, place], features[:, place + 1] = np.sin(angle), np.cos(angle)
    return features


class Encoder:
    """Encodes one table, whole or batch by batch. A missing number or bit is NaN, and a missing class is all zeros.

    A value that training never saw counts as missing, except in the `strict` wires' declared labels.
    """

    def __init__(self, wires: Sequence[Type], schema: Schema, strict: Collection[int] = ()) -> None:
        self._wires, self._schema, self._strict = wires, schema, strict
        self._numbers, self._dates = ConventionReader(DECIMAL_MARK), ConventionReader(DATE_ORDER)
        self._currencies: dict[str, set[str]] = defaultdict(set)
        self._unseen_count = 0
        self._unseen: dict[str, dict[str, None]] = defaultdict(dict)

    def encode(self, sheet: Sheet) -> Table:
        sheet = _with_columns(sheet, [column for columns in self._schema for column in columns])
        takes = [
            self._wire(sheet, wire, columns, position in self._strict)
            for position, (wire, columns) in enumerate(zip(self._wires, self._schema, strict=True))
        ]
        return Table(len(sheet), lambda indices: tuple(take(indices) for take in takes))

    def tell_unseen(self, path: Path) -> None:
        if self._unseen:
            columns = [f"{listed(cells, _UNSEEN_SHOWN)} in `{name}`" for name, cells in self._unseen.items()]
            unseen = "; ".join(columns[:_UNSEEN_SHOWN] + ["..."] * (len(columns) > _UNSEEN_SHOWN))
            tell(path, f"counted {counted(self._unseen_count, 'cell')} as missing, as no training row has {unseen}")

    def _note_unseen(self, column: Column, count: int, cells: Iterable[str]) -> None:
        self._unseen_count += count
        shown = self._unseen[column.name]
        for cell in cells:
            if len(shown) < 1000:
                shown[cell[:40]] = None

    def _wire(self, sheet: Sheet, wire: Type, columns: Sequence[Column], is_strict: bool) -> Callable[[Tensor], Tensor]:
        if wire.kind == "text":
            texts = sentences(sheet, columns[0].name)
            return tokenizer_named(wire.tokenizer).encode(texts, wire.size, str(sheet.path)).__getitem__
        # A class is kept as the place of its 1, since one-hot rows could be far larger than the table.
        ones: list[np.ndarray] = []
        numbers = [np.zeros((len(sheet), 0), np.float32)]
        number_places: list[int] = []
        parts = parts_of(wire, len(columns))
        places = accumulate((part.size for part in parts), initial=0)
        for part, column, place in zip(parts, columns, places, strict=False):
            if part.kind == "real":
                numbers.append(number_features(self._values(sheet, column), part, column))
                number_places += range(place, place + part.size)
                continue
            labels = self._label_numbers(sheet, column, is_strict and bool(part.labels))
            if part.kind == "bit":
                numbers.append(np.where(labels < 0, np.nan, labels).astype(np.float32)[:, None])
                number_places.append(place)
            else:
                ones.append(np.where(labels < 0, wire.size, place + labels))
        one_places = np.stack(ones, 1) if ones else np.zeros((len(sheet), 0), np.int32)
        return _taker(wire, np.concatenate(numbers, 1), np.array(number_places, int), one_places)

    def _values(self, sheet: Sheet, column: Column) -> np.ndarray:
        if column.notation is None:
            values = self._numbers_in_format_1(sheet, column.name)
        elif column.is_date:
            values = self._dates.values(sheet, column.name, column.notation.date_order)
        else:
            values = self._numbers.values(sheet, column.name, column.notation.decimal)
            self._currencies[column.name] |= DECIMAL_MARK.readings(sheet, column.name).currencies
            require_one_currency(sheet, column.name, self._currencies[column.name])
        if column.is_constant:
            # Nothing was learned about any other value, and there is no spread to measure one by.
            is_unseen = ~np.isnan(values) & ~np.isclose(values, column.mean, rtol=1e-9, atol=0)
            if is_unseen.any():
                cells = sheet.texts(column.name).filter(is_unseen).unique().to_pylist()
                self._note_unseen(column, int(is_unseen.sum()), cells)
            return np.where(is_unseen, np.nan, values)
        return values

    def _numbers_in_format_1(self, sheet: Sheet, name: str) -> np.ndarray:
        """Its runs store no mark. They took `1.500` as 1.5 unless decimal commas were likely, and `5%` as 5."""
        readings = DECIMAL_MARK.readings(sheet, name)
        may_have_commas = sheet.delimiter in ("", ";") or (
            sheet.delimiter != "," and DECIMAL_MARK.of_table(sheet) == ","
        )
        values = self._numbers.values(sheet, name, "." if readings.is_plain and not may_have_commas else UNSETTLED)
        return np.where(readings.is_percent, values * 100, values)

    def _label_numbers(self, sheet: Sheet, column: Column, is_strict: bool) -> np.ndarray:
        """-1 is a missing cell."""
        cells, codes = distinct_cells(sheet, column.name)
        exact = {label: number for number, label in enumerate(column.labels)}
        alike = {cell_key(label): number for label, number in exact.items()}
        numbers = np.array([exact.get(cell, alike.get(cell_key(cell), -1)) for cell in cells], np.int32)
        unseen = [code for code in np.flatnonzero(numbers < 0) if not sheet.reading.is_missing(cells[code])]
        if unseen:
            is_unseen = np.isin(codes, unseen)
            if is_strict:
                hint = f"the labels are {listed(column.labels)}. If it stands for a missing value, "
                hint += "empty the cell" if sheet.reading.is_fixed else 'add `missing = "..."`'
                raise sheet.wrong(column.name, int(is_unseen.argmax()), "is not a label", hint)
            self._note_unseen(column, int(is_unseen.sum()), (cells[code] for code in unseen))
        return np.asarray(numbers[codes])


def _taker(wire: Type, numbers: np.ndarray, places: np.ndarray, one_places: np.ndarray) -> Callable[[Tensor], Tensor]:
    def take(indices: Tensor) -> Tensor:
        chosen = indices.numpy()
        rows = np.zeros((len(chosen), wire.size + 1), np.float32)  # The spare column takes the ones of missing labels.
        rows[:, places] = numbers[chosen]
        np.put_along_axis(rows, one_places[chosen], 1, 1)
        return torch.from_numpy(rows[:, :-1]).reshape(len(chosen), *wire.shape)

    return take


def _with_columns(sheet: Sheet, columns: Sequence[Column]) -> Sheet:
    """The sheet, once it is sure that each name of a schema finds its own column in it."""
    names = list(dict.fromkeys(column.name for column in columns))
    width, trained_width = len(sheet.header.names), columns[0].notation.unnamed_columns if columns[0].notation else 0
    if not sheet.header.is_written and width != trained_width:
        if width != len(names):
            message = f"{sheet.path} has no header and {counted(width, 'column')}, but training had {trained_width}"
            raise fault("bad-data", message, hint=f"give the same columns, or only {listed(names)}")
        in_order = [name for name in map(placeholder_name, range(trained_width)) if name in names]
        return replace(sheet, header=Header(in_order))
    owners: dict[int, str] = {}
    for name in names:
        owner = owners.setdefault(sheet.header.position(name, sheet.path), name)
        if owner != name:
            raise fault(
                "bad-data", f"{sheet.path} needs both `{owner}` and `{name}`, but has only `{sheet.name(name)}`"
            )
    return sheet
