"""Opens a table of any format as named columns."""

import io
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from lossloom.compiler.diagnostics import LossloomError, fault
from lossloom.runtime.files.delimited import Delimited, as_utf8
from lossloom.runtime.files.formats import format_of
from lossloom.runtime.files.headers import FIRST_ROWS, header_row, position_of

MISSING = ("", "na", "n/a", "#n/a", "nan", "null")
_LARGEST = 2**33


@dataclass(frozen=True)
class Reading:
    """The options of `table(...)` that say how its cells are written."""

    missing: tuple[str, ...] = ()
    decimal: str = "auto"
    encoding: str = ""
    sheet: str = ""


@dataclass(frozen=True)
class Sheet:
    """`row_of` gives the number under which an editor shows a row."""

    path: Path
    header: Sequence[str]
    table: pa.Table
    row_of: Callable[[int], int]
    reading: Reading
    delimiter: str = ""

    def name(self, wanted: str) -> str:
        return self.header[position_of(wanted, self.header, self.path)].strip()

    def column(self, name: str) -> pa.ChunkedArray:
        return self.table.column(position_of(name, self.header, self.path))

    def wrong(self, name: str, index: int, problem: str, hint: str = "") -> LossloomError:
        place = f"{self.path}, row {self.row_of(index)}, column `{self.name(name)}`"
        return fault("bad-data", f"{place}: {str(self.column(name)[index].as_py())[:80]!r} {problem}", hint=hint)


def open_table(
    path: Path, reading: Reading, wanted: Sequence[str] = (), labels: Collection[str] = (), texts: Collection[str] = ()
) -> Sheet:
    """Of the `wanted` columns, the `labels` and the `texts` are never read as numbers."""
    if not path.is_file():
        raise fault("missing-file", f"there is no table {path}")
    try:
        sheet = _opened(path, reading, wanted, labels, texts)
    except (OSError, pa.ArrowException) as error:
        raise fault("bad-data", f"{path} can't be read: {error}") from None
    if not sheet.table.num_rows:
        raise fault("bad-data", f"{path} has no rows")
    return sheet


def _opened(
    path: Path, reading: Reading, wanted: Sequence[str], labels: Collection[str], texts: Collection[str]
) -> Sheet:
    with pa.input_stream(path, "gzip" if path.suffix.lower() == ".gz" else None) as stream:
        chunks, size = [], 0
        while chunk := stream.read(max(2**20, path.stat().st_size)):
            chunks.append(chunk)
            if (size := size + len(chunk)) > _LARGEST:
                raise fault("limit", f"{path} holds more than {_LARGEST // 2**30} GiB")
    data, suffix = b"".join(chunks), format_of(path)
    if suffix == ".xlsx":
        return _workbook(data, path, reading, wanted)
    if suffix == ".parquet":
        from pyarrow import parquet

        table = parquet.ParquetFile(pa.BufferReader(data)).read()
    elif suffix in (".jsonl", ".ndjson"):
        from pyarrow import json

        table = json.read_json(pa.BufferReader(as_utf8(data, path, reading.encoding)))
    else:
        text = Delimited(as_utf8(data, path, reading.encoding), path, wanted)
        missing = [spelling for cell in MISSING for spelling in (cell, cell.upper())] + ["NaN", *reading.missing]
        return Sheet(path, text.header, text.read(labels, texts, missing), text.line_of, reading, text.delimiter)
    return Sheet(path, table.column_names, table, lambda index: index + 1, reading)


def _workbook(data: bytes, path: Path, reading: Reading, wanted: Sequence[str]) -> Sheet:
    import openpyxl

    try:
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        page = book[reading.sheet] if reading.sheet else book.worksheets[0]
        rows = list(page.iter_rows(values_only=True))
    except Exception as error:  # openpyxl has no exception of its own for a damaged file.
        raise fault("bad-data", f"{path} can't be read as a workbook: {error}") from None
    shown = [["" if cell is None else str(cell) for cell in row] for row in rows]
    top = header_row(shown[:FIRST_ROWS], wanted)
    header, kept = shown[top] if shown else [], [at for at in range(top + 1, len(rows)) if "".join(shown[at]).strip()]
    columns = [_typed([(*rows[at], *[None] * len(header))[place] for at in kept]) for place in range(len(header))]
    table = pa.table(columns, names=list(map(str, range(len(header)))))
    return Sheet(path, header, table, lambda index: kept[index] + 1, reading)


def _typed(cells: list[Any]) -> pa.Array:
    if all(cell is None or type(cell) in (int, float) for cell in cells):
        return pa.array(cells, pa.float64())
    return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())
