"""The rows of a table as every format's reader gives them, before any cell is interpreted."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from lossloom.compiler.diagnostics import LossloomError, user_error
from lossloom.runtime.data.tables.headers import Header

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
MISSING = ("", "na", "n/a", "nan", "null", "<na>", *_SPREADSHEET_ERRORS)
# What people write for a missing cell, but also mean literally.
PLACEHOLDERS = ("?", "-", ".", "--", "..", "...", "\u2013", "\u2014")
# A cell of a workbook or of JSON. One that is a number there stays that number, whatever the decimal mark.
TYPED_CELL = pa.struct([("cell_text", pa.string()), ("cell_number", pa.float64())])


def missing_key(cell: str) -> str:
    return " ".join(cell.lower().split())


@dataclass(frozen=True)
class Reading:
    """How a table is written, as the options of `table(...)` say. A `header` of None is to be found out.

    With `trims`, units, totals and footnotes are not rows, though a row with one of the `labels` is no total. With
    `keeps_blank_rows`, a row of empty cells is a row. `is_fixed` says that the options are a finished run's.
    """

    missing: tuple[str, ...] = ()
    decimal: str = "auto"
    date_order: str = "auto"
    encoding: str = ""
    sheet: str = ""
    header: bool | None = None
    trims: bool = True
    labels: frozenset[str] = frozenset()
    keeps_blank_rows: bool = False
    is_fixed: bool = False

    @cached_property
    def missing_keys(self) -> frozenset[str]:
        return frozenset(map(missing_key, (*MISSING, *self.missing)))

    def is_missing(self, cell: str) -> bool:
        return missing_key(cell) in self.missing_keys


@dataclass(frozen=True)
class Sheet:
    """Some or all of a table's rows.

    `places` number the rows as the reader met them, and `row_of` gives the row that an editor shows for a place.
    A row with the wrong number of cells has that number in `ragged`, by its place, and all its text in the first cell.
    """

    path: Path
    reading: Reading
    header: Header
    table: pa.Table
    places: np.ndarray
    row_of: Callable[[int], int] = int
    delimiter: str = ""
    ragged: Mapping[int, int] = field(default_factory=dict)
    # What has been worked out from these rows.
    cache: dict[object, Any] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.places)

    def rows(self, chosen: slice | np.ndarray) -> "Sheet":
        table = self.table[chosen] if isinstance(chosen, slice) else self.table.filter(chosen)
        return replace(self, table=table, places=self.places[chosen])

    def name(self, wanted: str) -> str:
        return self.header.names[self.header.position(wanted, self.path)]

    def column(self, name: str) -> pa.ChunkedArray:
        return self.table.column(self.header.position(name, self.path))

    def has_single_values(self, name: str) -> bool:
        """Whether its cells are not lists, records or bytes that are no text."""
        column = self.column(name)
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return True
        try:
            as_texts(column)
        except pa.ArrowException:
            return False
        return True

    def texts(self, name: str) -> pa.ChunkedArray:
        """A column's cells as they are written. A null is an empty one."""
        column = self.column(name)
        try:
            return as_texts(column)
        except pa.ArrowException:
            message = f"the column `{self.name(name)}` of {self.path} holds `{column.type}`, not single values"
            raise user_error("bad-data", message) from None

    def describe(self, name: str, index: int) -> str:
        """A cell, with its place."""
        place = f"{self.path}, row {self.row_of(int(self.places[index]))}, column `{self.name(name)}`"
        return f"{place}: {self.texts(name)[index].as_py()[:80]!r}"

    def wrong(self, name: str, index: int, problem: str, hint: str = "") -> LossloomError:
        """An error that points at one cell."""
        return user_error("bad-data", f"{self.describe(name, index)} {problem}", hint=hint)


def as_texts(column: pa.ChunkedArray) -> pa.ChunkedArray:
    texts = pc.struct_field(column, "cell_text") if column.type == TYPED_CELL else column.cast(pa.string())
    return texts.fill_null("") if texts.null_count else texts


def rows_equal_to(table: pa.Table, cells: Sequence[str]) -> np.ndarray:
    """Which rows have these cells, spaces aside."""
    is_equal = np.ones(table.num_rows, bool)
    for position, cell in enumerate(cells):
        if not is_equal.any():
            break
        is_equal &= pc.equal(pc.utf8_trim_whitespace(as_texts(table.column(position))), cell.strip()).to_numpy()
    return is_equal


def blank_rows(table: pa.Table) -> np.ndarray:
    return rows_equal_to(table, [""] * table.num_columns)


def ragged_row(path: Path, row: int, cells: int, width: int) -> LossloomError:
    hint = "put a cell that holds the separator in quotes, and close every quote"
    return user_error("bad-data", f"{path}, row {row}: it has {cells} cells, but the header has {width}", hint=hint)


def joined(sheets: Sequence[Sheet]) -> Sheet:
    """Consecutive rows of one table, as one sheet."""
    if len(sheets) == 1:
        return sheets[0]
    table = pa.concat_tables([sheet.table for sheet in sheets])
    return replace(sheets[0], table=table, places=np.concatenate([sheet.places for sheet in sheets]))


def cell_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


def typed_table(columns: Sequence[Sequence[Any]]) -> pa.Table:
    """Makes a table from Python values, which may differ in type from cell to cell."""
    arrays = []
    for values in columns:
        texts = pa.array(map(cell_text, values), pa.string())
        numbers = pa.array([float(value) if isinstance(value, int | float) else None for value in values], pa.float64())
        arrays.append(pa.StructArray.from_arrays([texts, numbers], fields=list(TYPED_CELL)))
    return pa.table(arrays, names=list(map(str, range(len(arrays)))))


def tell(path: Path, note: str) -> None:
    print(f"{path}: {note}", file=sys.stderr)
