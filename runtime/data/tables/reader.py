"""Opens a table of any format as named columns."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from lossloom.compiler.diagnostics import user_error
from lossloom.runtime.data.formats import format_of
from lossloom.runtime.data.tables.decoding import is_gzipped, naming_errors, open_bytes
from lossloom.runtime.data.tables.delimited import read_delimited
from lossloom.runtime.data.tables.footers import data_rows
from lossloom.runtime.data.tables.headers import Header
from lossloom.runtime.data.tables.json_records import read_json
from lossloom.runtime.data.tables.sheets import Reading, Sheet, joined
from lossloom.runtime.data.tables.subtotals import without_subtotals
from lossloom.runtime.data.tables.workbooks import read_workbook

_MAX_BYTES = 2**33
_PARQUET_BATCH_ROWS = 2**14


def open_table(path: Path, reading: Reading, wanted: Sequence[str] = ()) -> Sheet:
    """Reads a whole table. The `wanted` names help to find its header, and other columns may be left out."""
    sheets, size = [], 0
    for sheet in stream_table(path, reading, wanted):
        sheets.append(sheet)
        size += sheet.table.get_total_buffer_size()
        if size > _MAX_BYTES:
            raise user_error("limit", f"{path} holds more than {_MAX_BYTES // 2**30} GiB")
    return joined(sheets)


def stream_table(path: Path, reading: Reading, wanted: Sequence[str] = ()) -> Iterator[Sheet]:
    """Reads a table, some rows at a time. Only a workbook and a JSON array are ever whole in memory."""
    if not path.is_file():
        raise user_error("missing-file", f"there is no table {path}")
    rows = 0
    try:
        with naming_errors(path):
            for sheet in filter(len, _sheets(path, reading, wanted)):
                rows += len(sheet)
                yield sheet
    except pa.ArrowException as error:
        raise user_error("bad-data", f"{path} can't be read: {error}") from None
    if not rows:
        raise user_error("bad-data", f"{path} has no rows")


def _sheets(path: Path, reading: Reading, wanted: Sequence[str]) -> Iterator[Sheet]:
    match format_of(path):
        case ".parquet":
            return _read_parquet(path, reading, wanted)
        case ".json" | ".jsonl" | ".ndjson":
            return read_json(path, reading, wanted)
        case ".xlsx" | ".xlsm" | ".xls":
            return without_subtotals(data_rows(read_workbook(path, reading, wanted)))
    return without_subtotals(data_rows(read_delimited(path, reading, wanted)))


def _read_parquet(path: Path, reading: Reading, wanted: Sequence[str]) -> Iterator[Sheet]:
    from pyarrow import parquet

    with open_bytes(path) if is_gzipped(path) else pa.OSFile(str(path)) as source:
        file = parquet.ParquetFile(source, buffer_size=2**16, pre_buffer=False)
        names = file.schema_arrow.names
        header = Header(names)
        if wanted and all(map(header.candidates, wanted)):
            names = list(dict.fromkeys(names[position] for name in wanted for position in header.candidates(name)))
        first = 1
        for batch in file.iter_batches(_PARQUET_BATCH_ROWS, columns=names, use_threads=False):
            header = Header(batch.schema.names) if first == 1 else header
            yield Sheet(path, reading, header, pa.Table.from_batches([batch]), np.arange(batch.num_rows) + first)
            first += batch.num_rows
