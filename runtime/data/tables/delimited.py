"""Reads CSV and its relatives, with pyarrow."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import csv

from lossloom.compiler.diagnostics import user_error
from lossloom.runtime.data.formats import format_of
from lossloom.runtime.data.tables.decoding import encoding_of, is_gzipped, open_text
from lossloom.runtime.data.tables.headers import Header
from lossloom.runtime.data.tables.preamble import FIRST_ROWS, matches, table_start
from lossloom.runtime.data.tables.sheets import Reading, Sheet, blank_rows, ragged_row

# In a tie the earlier one wins, since a comma may be a decimal mark.
_DELIMITERS = "\t;|,"
# Stands for no delimiter: a table of one column.
_NO_DELIMITER = "\x1f"
_BLOCK_BYTES = 2**20
_LONGEST_LINE = 2**26
_HEAD_CHARACTERS = 2**18
# A cell that starts with a quote: one quoted string, which may have several lines, or else a literal quote.
_QUOTE = re.compile(r'(?:^|\t)(?:"(?:[^"]|"")*+"(?=\t|$)|(?P<literal>"))', re.MULTILINE)


class _Record(NamedTuple):
    """One row as it is written, with its number of cells. Quotes may take it over several lines."""

    width: int
    text: str


def read_delimited(path: Path, reading: Reading, wanted: Sequence[str]) -> Iterator[Sheet]:
    return _DelimitedFile(path, reading, wanted).sheets()


class _DelimitedFile:
    def __init__(self, path: Path, reading: Reading, wanted: Sequence[str]) -> None:
        self._path, self._reading, self._wanted = path, reading, wanted
        self._encoding = encoding_of(path, reading.encoding)
        head = self._head()
        if not head.strip(f' \n"{_DELIMITERS}'):
            raise user_error("bad-data", f"{path} is empty")
        # A block must hold any row, and a wide table is slow in small ones.
        row_size = len(head) // head.count("\n")
        self._block_bytes = min(max(_BLOCK_BYTES, 256 * row_size), _LONGEST_LINE)
        self._delimiter = self._likeliest_delimiter(head)
        # Files of sentences are often tab-separated with no quoting at all.
        self._is_quoted = self._delimiter != "\t" or not self._has_literal_quotes()
        self._records = _first_records(head, self._delimiter, self._is_quoted)
        # Columns that are lined up with runs of spaces are read as one, and split afterwards.
        self._is_aligned = self._delimiter == _NO_DELIMITER and self._has_aligned_columns()

    def _head(self) -> str:
        """The file's first lines, from which its format is guessed."""
        lines: list[str] = []
        with open_text(self._path, self._encoding) as file:
            size = 0
            all_lines = iter(lambda: file.readline(_LONGEST_LINE), "")
            for line in islice(all_lines, 10 * FIRST_ROWS):
                lines.append(line.removesuffix("\n") + "\n")
                size += len(line)
                if size > _HEAD_CHARACTERS and len(lines) >= 10:
                    break
        return "".join(lines)

    def _blocks(self) -> Iterator[str]:
        with open_text(self._path, self._encoding) as file:
            yield from iter(lambda: file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES), "")

    def _has_literal_quotes(self) -> bool:
        """Whether some cell starts with a quote but is not one quoted string."""
        start = 0
        for block, following in pairwise(chain(self._blocks(), [""])):
            for quote in _QUOTE.finditer(block + following, start) if '"' in block else ():
                if quote.start() >= len(block):
                    break
                if quote["literal"]:
                    return True
                start = quote.end()
            start = max(0, start - len(block))
        return False

    def _may_have_spaces(self) -> bool:
        return format_of(self._path) not in (".csv", ".tsv")

    def _likeliest_delimiter(self, head: str) -> str:
        """The delimiter that finds most of the wanted names, and then gives most rows one width."""

        def score(delimiter: str) -> tuple[int, float]:
            records = [record for record in _first_records(head, delimiter, delimiter != "\t") if record.text]
            widths = Counter(record.width for record in reversed(records))
            width, count = widths.most_common(1)[0] if widths else (1, 0)
            if delimiter == " " and (count < 0.9 * len(records) or re.search(r"^ |  ", head, re.MULTILINE)):
                return -1, 0
            rows = (
                record.text.split(delimiter) for record in records if record.width > 1 or delimiter == _NO_DELIMITER
            )
            names = max((matches(row, self._wanted) for row in rows), default=0)
            return names, (count / len(records) if width > 1 else 0)

        delimiters = [delimiter for delimiter in _DELIMITERS if delimiter in head]
        best = max([_NO_DELIMITER, *delimiters], key=score)
        return max([_NO_DELIMITER, " "], key=score) if best == _NO_DELIMITER and self._may_have_spaces() else best

    def _has_aligned_columns(self) -> bool:
        rows = [record.text.split() for record in self._records if record.text.strip()]
        width, count = Counter(map(len, rows)).most_common(1)[0]
        is_one_column = any(matches([record.text], self._wanted) for record in self._records)
        return self._may_have_spaces() and width > 1 and count >= 0.9 * len(rows) and not is_one_column

    def _cells(self) -> list[list[str]]:
        """The cells of each of the first records."""
        if self._is_aligned:
            return [record.text.split() for record in self._records]
        rows = [[record.text] for record in self._records]
        for width in {record.width for record in self._records} - {1}:
            indices = [index for index, record in enumerate(self._records) if record.width == width]
            text = "".join(self._records[index].text + "\n" for index in indices)
            for batch, _ in _parse_blocks(*_in_memory(text), width, _parse_options(self._delimiter, self._is_quoted)):
                columns = [column.to_pylist() for column in batch.columns]
                for index, row in zip(indices, zip(*columns, strict=True), strict=False):
                    rows[index] = list(row)
        return rows

    def _header(self) -> tuple[Header, int]:
        """The header, and the number of records before the data."""
        rows = self._cells()
        index, start = table_start(rows, self._wanted, self._reading, self._path)
        if index is None:
            return Header([""] * len(rows[start]), is_written=False), start
        names = rows[index]
        body = [row for row in rows[start:] if len(row) > 1][:20]
        if body and all(len(row) == len(names) + 1 for row in body):
            if not any(row[-1].strip() for row in body):
                names = [*names, ""]
            elif self._records[index].text.startswith('"') and self._records[start].text.startswith('"'):
                names = ["", *names]  # R writes no name above its row names.
        elif body and not names[-1].strip() and all(len(row) == len(names) - 1 for row in body):
            names = names[:-1]
        return Header(names), start

    def sheets(self) -> Iterator[Sheet]:
        header, start = self._header()
        width = len(header.names)
        ragged: dict[int, int] = {}
        empty = pa.table({str(position): pa.array([], pa.string()) for position in range(width)})
        row_of = partial(self._row_of, start, width)
        last = Sheet(self._path, self._reading, header, empty, np.arange(0), row_of, self._delimiter, ragged)
        yield last
        body = [(row, record) for row, record in enumerate(self._records, 1) if row > start and record.text.strip()]
        if not body and len(self._records) < FIRST_ROWS:
            return
        # pyarrow would read to the end of the file in search of a row that fits.
        if body and not self._is_aligned and all(record.width != width for _, record in body):
            row, record = body[0]
            raise ragged_row(self._path, row, record.width, width)
        # In a table of one column, an empty line is how an empty cell is written.
        for table, places, widths in self._body(start, width, skips_empty_lines=width > 1):
            ragged |= widths
            sheet = replace(last, table=table, places=places)
            last = sheet if len(sheet) else last
            yield sheet
        self._require_closed_quotes(last)

    def _body(
        self, start: int, width: int, skips_empty_lines: bool
    ) -> Iterator[tuple[pa.Table, np.ndarray, dict[int, int]]]:
        """Block by block: the rows after `start`, their places from 0, and the widths of any ragged ones."""
        source = pa.input_stream(self._path, "gzip" if is_gzipped(self._path) else None)
        encoding = "utf8" if self._encoding == "utf_8" else self._encoding
        options = csv.ReadOptions(block_size=self._block_bytes, skip_rows_after_names=start, encoding=encoding)
        syntax = _parse_options(self._delimiter, self._is_quoted)
        syntax.ignore_empty_lines = skips_empty_lines
        first = 0
        for table, misfits in _parse_blocks(source, options, 1 if self._is_aligned else width, syntax):
            count = table.num_rows + len(misfits)
            if self._is_aligned:
                table, misfits = _split_at_spaces(table.column(0), width)
            table, offsets = self._with_misfits(table, misfits)
            kept = np.intersect1d(offsets, list(misfits)).tolist() if misfits else []
            yield table, first + offsets, {first + offset: misfits[offset].width for offset in kept}
            first += count

    def _row_of(self, start: int, width: int, place: int) -> int:
        """The row number that an editor shows for a place.

        pyarrow doesn't count the lines that it skips, so the same filled row is found again with none skipped.
        """
        earlier = 0
        for table, places, _ in self._body(start, width, skips_empty_lines=width > 1):
            earlier += len(places[~blank_rows(table) & (places < place)])
            if len(places) and places[-1] >= place:
                break
        for table, places, _ in self._body(start, width, skips_empty_lines=False):
            filled = places[~blank_rows(table)]
            if earlier < len(filled):
                return start + int(filled[earlier]) + 1
            earlier -= len(filled)
        return start + place + 1

    def _with_misfits(self, table: pa.Table, misfits: dict[int, _Record]) -> tuple[pa.Table, np.ndarray]:
        """Puts the rows of another width back among the others, unless they are blank. Gives each row's offset too."""
        offsets = np.delete(np.arange(table.num_rows + len(misfits)), list(misfits))
        texts = {offset: row.text for offset, row in misfits.items() if row.text.strip(f' \t"{self._delimiter}')}
        if not texts:
            return table, offsets
        columns = [list(texts.values()), *[[""] * len(texts)] * (table.num_columns - 1)]
        table = pa.concat_tables([table, pa.table(columns, schema=table.schema)])
        offsets = np.concatenate([offsets, list(texts)])
        return table.take(np.argsort(offsets)), np.sort(offsets)

    def _require_closed_quotes(self, last: Sheet) -> None:
        """Refuses a quote that never closes, which takes every later row into the last cell."""
        is_suspect = len(last) and self._is_quoted and re.search("[\r\n]", last.table.columns[-1][-1].as_py())
        if is_suspect and sum(block.count('"') for block in self._blocks()) % 2:
            row = last.row_of(int(last.places[-1]))
            raise user_error("bad-data", f"{self._path}, row {row}: a quote is opened and never closed")


def _in_memory(text: str) -> tuple[pa.NativeFile, csv.ReadOptions]:
    """Text as a file of one block, in pyarrow's own memory, which its threads can free without the GIL."""
    copy = pa.BufferOutputStream()
    size = copy.write(text.encode())
    return pa.BufferReader(copy.getvalue()), csv.ReadOptions(block_size=size + 1)


def _parse_options(delimiter: str, is_quoted: bool) -> csv.ParseOptions:
    quote = '"' if is_quoted else False
    return csv.ParseOptions(
        delimiter=delimiter, quote_char=quote, newlines_in_values=is_quoted, ignore_empty_lines=False
    )


def _parse_blocks(
    source: pa.NativeFile, options: csv.ReadOptions, width: int, syntax: csv.ParseOptions
) -> Iterator[tuple[pa.Table, dict[int, _Record]]]:
    """Block by block, the rows of this width as text, and the others by their offsets among the block's rows."""
    misfits: list[tuple[int, _Record]] = []

    def set_aside(row: csv.InvalidRow) -> str:
        misfits.append((row.number - options.skip_rows_after_names - 1, _Record(row.actual_columns, row.text)))
        return "skip"

    syntax.invalid_row_handler = set_aside
    options.column_names = list(map(str, range(width)))
    options.use_threads = False  # Only then are rows numbered.
    as_text = csv.ConvertOptions(column_types=dict.fromkeys(options.column_names, pa.string()))
    first = 0
    with csv.open_csv(source, options, syntax, as_text) as reader:
        for batch in chain(reader, [pa.RecordBatch.from_pylist([], reader.schema)]):
            end = first + batch.num_rows
            skipped = {}
            for number, record in misfits:
                if number > end:
                    break
                skipped[number - first] = record
                end += 1
            del misfits[: len(skipped)]
            first = end
            yield pa.Table.from_batches([batch]), skipped


def _first_records(head: str, delimiter: str, is_quoted: bool) -> list[_Record]:
    """The first rows of `head`, whatever their widths."""
    records = []
    for table, misfits in _parse_blocks(*_in_memory(head), 1, _parse_options(delimiter, is_quoted)):
        cells = iter(table.column(0).to_pylist())
        for offset in range(table.num_rows + len(misfits)):
            records.append(misfits[offset] if offset in misfits else _Record(1, next(cells)))
    return records[:FIRST_ROWS]


def _split_at_spaces(lines: pa.ChunkedArray, width: int) -> tuple[pa.Table, dict[int, _Record]]:
    """Splits lines at runs of spaces. Returns the rows of this width, and the others by their offsets."""
    rows = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(lines))
    widths = pc.list_value_length(rows).to_numpy()
    offsets = np.flatnonzero(widths != width).tolist()
    misfits = {offset: _Record(int(widths[offset]), lines[offset].as_py()) for offset in offsets}
    rows = rows.filter(widths == width)
    return pa.table({str(position): pc.list_element(rows, position) for position in range(width)}), misfits
