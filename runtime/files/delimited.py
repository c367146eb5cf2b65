"""Reads CSV and its relatives."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import csv as arrow_csv

from lossloom.compiler.diagnostics import fault
from lossloom.runtime.files.headers import FIRST_ROWS, header_row, matches, position_of

_DELIMITERS = ",;\t|"
_HEAD_BYTES = 2**18
_WESTERN = ["utf_8", "utf_16", "utf_32", "cp1252"]
# A cell that starts with a quote, and isn't one quoted string.
_LITERAL_QUOTE = re.compile(rb'(?:^|\t)"(?!(?:[^"]|"")*"(?:\t|\r?$))', re.MULTILINE)


def as_utf8(data: bytes, path: Path, encoding: str) -> bytes:
    if not encoding and data.isascii() and b"\0" not in data[:1024]:
        return data
    import charset_normalizer

    found = charset_normalizer.from_bytes(data, cp_isolation=[encoding] if encoding else _WESTERN, threshold=1).best()
    if found is None:
        raise fault(
            "encoding", f"{path} is not text in {encoding or 'a usual encoding'}", hint='give one: `encoding = "gbk"`'
        )
    return str(found).removeprefix("\ufeff").encode()


class Delimited:
    """`wanted` are names that its header must have."""

    def __init__(self, data: bytes, path: Path, wanted: Sequence[str]) -> None:
        self._data, self._path = data, path
        self.delimiter = self._delimiter(wanted)
        # Files of sentences are often tab-separated with no quoting at all.
        self._is_quoted = not (self.delimiter == "\t" and b'"' in data and _LITERAL_QUOTE.search(data))
        first = list(islice(self._rows(data[:_HEAD_BYTES]), FIRST_ROWS))
        if not any(cell.strip() for _, row in first for cell in row):
            raise fault("bad-data", f"{path} is empty")
        self._header_line, self.header = first[header_row([row for _, row in first], wanted)]
        self._start = sum(map(len, data[:_HEAD_BYTES].splitlines(keepends=True)[: self._header_line]))

    def _delimiter(self, wanted: Sequence[str]) -> str:
        lines = [line for line in self._data[:_HEAD_BYTES].decode(errors="ignore").splitlines() if line.strip()][
            :FIRST_ROWS
        ]
        if not wanted:
            import clevercsv

            dialect = clevercsv.Sniffer().sniff("\n".join(lines[:30]), delimiters=_DELIMITERS)
            return str(dialect and dialect.delimiter) if dialect and dialect.delimiter else "\x1f"

        def fit(delimiter: str) -> tuple[int, int]:
            return max(
                ((matches(cells := line.split(delimiter), wanted), len(cells)) for line in lines), default=(0, 0)
            )

        best = max(_DELIMITERS, key=fit)
        return best if fit(best)[1] > 1 else "\x1f"

    def _rows(self, data: bytes) -> Iterator[tuple[int, list[str]]]:
        """Each with the line on which it ends."""
        quoting: Any = csv.QUOTE_MINIMAL if self._is_quoted else csv.QUOTE_NONE
        text = io.StringIO(data.decode(errors="ignore"), newline="")
        reader = csv.reader(text, delimiter=self.delimiter, quoting=quoting, skipinitialspace=True)
        try:
            yield from ((reader.line_num, row) for row in reader)
        except csv.Error as error:
            raise fault(
                "bad-data", f"{self._path}, row {reader.line_num}: {error}", hint="is a quote unclosed?"
            ) from None

    def _body(self) -> Iterator[tuple[int, list[str]]]:
        """Each row that isn't empty, with the line on which it starts."""
        for (before, _), (_, row) in pairwise(self._rows(self._data)):
            if before >= self._header_line and "".join(row).strip():
                yield before + 1, row

    def line_of(self, index: int) -> int:
        return next(islice(self._body(), index, None), (0,))[0]

    def read(self, labels: Collection[str], texts: Collection[str], missing: Sequence[str]) -> pa.Table:
        """Its columns by position. Those that are not named here are numbers, if pyarrow can be sure of that."""
        names = list(map(str, range(len(self.header))))
        may_have_commas = self.delimiter == ";" or (
            self.delimiter != "," and re.search(rb"\d,\d", self._data[:_HEAD_BYTES])
        )
        types = dict.fromkeys(names if may_have_commas else (), pa.string())
        for wanted, kind in ((labels, pa.dictionary(pa.int32(), pa.string())), (texts, pa.string())):
            types |= {str(position_of(name, self.header, self._path)): kind for name in wanted}
        options = arrow_csv.ConvertOptions(
            column_types=types, null_values=missing, check_utf8=False, timestamp_parsers=["-"]
        )
        body = pa.py_buffer(self._data)[self._start :]
        table = self._parsed(body, names, options)
        if _has_blanks(table.column(0)):
            blank = rb"(?m)^(?:[ \t" + re.escape(self.delimiter.encode()) + rb']|"")+\r?$'
            table = self._parsed(pa.py_buffer(re.sub(blank, b"", body.to_pybytes())), names, options)
        return table

    def _parsed(self, body: pa.Buffer, names: list[str], options: arrow_csv.ConvertOptions) -> pa.Table:
        has_quotes = self._is_quoted and b'"' in self._data
        parsing = arrow_csv.ParseOptions(
            delimiter=self.delimiter,
            quote_char='"' if has_quotes else False,
            newlines_in_values=has_quotes,
            invalid_row_handler=lambda row: "error" if row.text.strip(f' \t"{self.delimiter}') else "skip",
        )
        try:
            table = arrow_csv.read_csv(body, arrow_csv.ReadOptions(column_names=names), parsing, options)
        except pa.ArrowInvalid as error:
            line, row = next(((line, row) for line, row in self._body() if len(row) != len(names)), (0, []))
            problem = f", row {line}: it has {len(row)} cells, but the header has {len(names)}" if row else f": {error}"
            raise fault(
                "bad-data", f"{self._path}{problem}", hint="put a cell that holds the separator in quotes"
            ) from None
        # A quote that never closes takes every later row into the last cell.
        last = table.column(len(names) - 1)[-1:].to_pylist()
        if has_quotes and "\n" in "".join(map(str, last)) and self._data.count(b'"', self._start) % 2:
            line, row = next(((line, row) for line, row in self._body() if any("\n" in cell for cell in row)), (0, []))
            if row:
                raise fault("bad-data", f"{self._path}, row {line}: a quote is opened and never closed")
        return table


def _has_blanks(column: pa.ChunkedArray) -> bool:
    if pa.types.is_dictionary(column.type):
        column = pa.chunked_array([chunk.dictionary for chunk in column.chunks], pa.string())
    is_blank = pa.types.is_string(column.type) and pc.any(pc.equal(pc.utf8_trim_whitespace(column), "")).as_py()
    return bool(column.null_count or is_blank)
