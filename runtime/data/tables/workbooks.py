"""Reads a sheet of an Excel workbook, with calamine."""

import io
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time
from pathlib import Path
from typing import Any

import numpy as np
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from lossloom.compiler.diagnostics import listed, unknown, user_error
from lossloom.runtime.data.tables.decoding import open_bytes
from lossloom.runtime.data.tables.headers import Header
from lossloom.runtime.data.tables.preamble import FIRST_ROWS, table_start
from lossloom.runtime.data.tables.sheets import Reading, Sheet, cell_text, tell, typed_table


def read_workbook(path: Path, reading: Reading, wanted: Sequence[str]) -> Iterator[Sheet]:
    try:
        rows, top = _rows(path, reading.sheet, mentions_other_sheets=not wanted)
    except CalamineError as error:
        raise user_error("bad-data", f"{path} can't be read as a workbook: {error}") from None
    head = [list(map(cell_text, row)) for row in rows[:FIRST_ROWS]]
    if not any(cell.strip() for row in head for cell in row):
        raise user_error("bad-data", f"{path} is empty", hint='if the table is on another sheet, add `sheet = "..."`')
    index, start = table_start(head, wanted, reading, path)
    header = Header([""] * len(head[0]), is_written=False) if index is None else Header(head[index])
    columns = [[_with_time(row[position]) for row in rows[start:]] for position in range(len(header.names))]
    yield Sheet(path, reading, header, typed_table(columns), np.arange(start, len(rows)) + top + 1)


def _rows(path: Path, name: str, mentions_other_sheets: bool) -> tuple[list[list[Any]], int]:
    """The used cells of a sheet, by default the first visible one, and how many rows stand above them."""
    with open_bytes(path) as file:
        book = CalamineWorkbook.from_filelike(io.BytesIO(file.read()))
    pages = [page for page in book.sheets_metadata if page.typ == SheetTypeEnum.WorkSheet]
    names = [page.name for page in sorted(pages, key=lambda page: page.visible != SheetVisibleEnum.Visible)]
    chosen = [known for known in names if not name or known.casefold() == name.casefold()]
    if not chosen:
        raise unknown(f"sheet in {path} called", name, names)
    if mentions_other_sheets and chosen[1:]:
        tell(path, f"the sheet `{chosen[0]}` is read. `--sheet` names another: {listed(chosen[1:])}")
    page = book.get_sheet_by_name(chosen[0], load_merged_cells=True)
    rows: list[list[Any]] = page.to_python()
    top, left = page.start or (0, 0)
    # A cell that is merged downwards stands for each of its rows. One that is merged across is a title or a note.
    for (first, column), (last, _) in page.merged_cell_ranges:
        if 0 <= first - top < len(rows) and 0 <= column - left < page.width:
            for row in rows[first - top + 1 : last - top + 1]:
                row[column - left] = rows[first - top][column - left]
    return rows, top


def _with_time(value: Any) -> Any:
    """Turns a date into a datetime. A workbook has one type for both, so they are written alike."""
    return datetime.combine(value, time()) if type(value) is date else value
