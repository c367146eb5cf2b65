"""Turns a table's rows into wires, by a schema."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lossloom.compiler.diagnostics import counted, listed, user_error
from lossloom.compiler.graph.diagram import Spec
from lossloom.compiler.types import Type
from lossloom.runtime.data.streams import Table
from lossloom.runtime.data.tables.cells import distinct_cells, sentences
from lossloom.runtime.data.tables.conventions import UNSETTLED, ConventionReader
from lossloom.runtime.data.tables.dates import DATE_ORDER
from lossloom.runtime.data.tables.headers import Header, placeholder_name
from lossloom.runtime.data.tables.numbers import DECIMAL_MARK, require_one_currency
from lossloom.runtime.data.tables.sheets import Reading, Sheet, tell
from lossloom.runtime.types import runtime_type
from lossloom.runtime.types.schema import Column, cell_key

Schema = Sequence[Sequence[Column]]
_READING_OPTIONS = ("missing", "decimal", "date_order", "encoding", "sheet", "header")
_UNSEEN_SHOWN = 5


def reading_of(spec: Spec | None, schema: Schema = ()) -> Reading:
    """How to read a table: by the options of its `table(...)`, and then by what its training table settled."""
    reading = Reading(**{name: spec.options[name] for name in _READING_OPTIONS}) if spec else Reading()
    if not schema:
        return reading
    labels = frozenset(label.casefold() for columns in schema for column in columns for label in column.labels)
    reading = replace(reading, labels=labels)
    if (notation := schema[0][0].notation) is None:
        return replace(reading, header=True, trims=False)
    missing = tuple(dict.fromkeys([*reading.missing, *notation.missing]))
    return replace(reading, missing=missing, header=not notation.unnamed_columns)


class Encoder:
    """Encodes one table, whole or sheet by sheet, and keeps what must hold across its sheets.

    A value that training never saw counts as missing, except in the `strict` wires' declared labels.
    """

    def __init__(self, wires: Sequence[Type], schema: Schema, strict: Collection[int] = ()) -> None:
        self._wires, self._schema, self._strict = wires, schema, strict
        self.numbers, self.dates = ConventionReader(DECIMAL_MARK), ConventionReader(DATE_ORDER)
        self.currencies: dict[str, set[str]] = defaultdict(set)
        self._unseen_count = 0
        self._unseen: dict[str, dict[str, None]] = defaultdict(dict)

    def encode(self, sheet: Sheet) -> Table:
        sheet = _with_columns(sheet, [column for columns in self._schema for column in columns])
        takes = []
        for position, (wire, columns) in enumerate(zip(self._wires, self._schema, strict=True)):
            reader = _SheetReader(sheet, self, is_strict=position in self._strict)
            takes.append(runtime_type(wire).from_table(reader, columns))
        return Table(len(sheet), lambda indices: tuple(take(indices) for take in takes))

    def tell_unseen(self, path: Path) -> None:
        if self._unseen:
            columns = [f"{listed(cells, _UNSEEN_SHOWN)} in `{name}`" for name, cells in self._unseen.items()]
            unseen = "; ".join(columns[:_UNSEEN_SHOWN])
            if len(columns) > _UNSEEN_SHOWN:
                unseen += "; ..."
            tell(path, f"counted {counted(self._unseen_count, 'cell')} as missing, as no training row has {unseen}")

    def note_unseen(self, column: Column, count: int, cells: Iterable[str]) -> None:
        self._unseen_count += count
        shown = self._unseen[column.name]
        for cell in cells:
            if len(shown) < 1000:
                shown[cell[:40]] = None


class _SheetReader:
    """The `ColumnReader` through which a type reads its columns of one sheet."""

    def __init__(self, sheet: Sheet, encoder: Encoder, is_strict: bool) -> None:
        self._sheet, self._encoder, self._is_strict = sheet, encoder, is_strict
        self.owner = str(sheet.path)

    def sentences(self, column: Column) -> list[str]:
        return sentences(self._sheet, column.name)

    def numbers(self, column: Column) -> np.ndarray:
        sheet, encoder, name = self._sheet, self._encoder, column.name
        if column.notation is None:
            values = self._numbers_in_format_1(name)
        elif column.is_date:
            values = encoder.dates.values(sheet, name, column.notation.date_order)
        else:
            values = encoder.numbers.values(sheet, name, column.notation.decimal)
            encoder.currencies[name] |= DECIMAL_MARK.readings(sheet, name).currencies
            require_one_currency(sheet, name, encoder.currencies[name])
        if not column.is_constant:
            return values
        # Nothing was learned about any other value, and there is no spread to measure one by.
        is_unseen = ~np.isnan(values) & ~np.isclose(values, column.mean, rtol=1e-9, atol=0)
        if is_unseen.any():
            encoder.note_unseen(column, int(is_unseen.sum()), sheet.texts(name).filter(is_unseen).unique().to_pylist())
        return np.where(is_unseen, np.nan, values)

    def _numbers_in_format_1(self, name: str) -> np.ndarray:
        """A column's numbers as a run of format 1 read them.

        Those runs store no mark. They took `1.500` as 1.5 unless decimal commas were likely, and `5%` as 5.
        """
        sheet, delimiter = self._sheet, self._sheet.delimiter
        readings = DECIMAL_MARK.readings(sheet, name)
        may_have_commas = delimiter in ("", ";") or (delimiter != "," and DECIMAL_MARK.of_table(sheet) == ",")
        mark = "." if readings.is_plain and not may_have_commas else UNSETTLED
        values = self._encoder.numbers.values(sheet, name, mark)
        return np.where(readings.is_percent, values * 100, values)

    def label_numbers(self, column: Column, is_declared: bool) -> np.ndarray:
        sheet = self._sheet
        cells, codes = distinct_cells(sheet, column.name)
        exact = {label: number for number, label in enumerate(column.labels)}
        alike = {cell_key(label): number for label, number in exact.items()}
        numbers = np.array([exact.get(cell, alike.get(cell_key(cell), -1)) for cell in cells], np.int32)
        unseen = [code for code in np.flatnonzero(numbers < 0) if not sheet.reading.is_missing(cells[code])]
        if unseen:
            is_unseen = np.isin(codes, unseen)
            if self._is_strict and is_declared:
                hint = f"the labels are {listed(column.labels)}. If it stands for a missing value, "
                hint += "empty the cell" if sheet.reading.is_fixed else 'add `missing = "..."`'
                raise sheet.wrong(column.name, int(is_unseen.argmax()), "is not a label", hint)
            self._encoder.note_unseen(column, int(is_unseen.sum()), (cells[code] for code in unseen))
        return np.asarray(numbers[codes])


def _with_columns(sheet: Sheet, columns: Sequence[Column]) -> Sheet:
    """The sheet, once it is sure that each name of a schema finds its own column in it."""
    names = list(dict.fromkeys(column.name for column in columns))
    width = len(sheet.header.names)
    trained_width = columns[0].notation.unnamed_columns if columns[0].notation else 0
    if not sheet.header.is_written and width != trained_width:
        if width != len(names):
            message = f"{sheet.path} has no header and {counted(width, 'column')}, but training had {trained_width}"
            raise user_error("bad-data", message, hint=f"give the same columns, or only {listed(names)}")
        in_order = [name for name in map(placeholder_name, range(trained_width)) if name in names]
        return replace(sheet, header=Header(in_order))
    owners: dict[int, str] = {}
    for name in names:
        owner = owners.setdefault(sheet.header.position(name, sheet.path), name)
        if owner != name:
            raise user_error(
                "bad-data", f"{sheet.path} needs both `{owner}` and `{name}`, but has only `{sheet.name(name)}`"
            )
    return sheet
