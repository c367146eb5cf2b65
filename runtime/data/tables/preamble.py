"""Finds where a table starts among its first rows: below titles, with a header or without, and past a row of units."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from lossloom.runtime.data.tables.headers import column_key
from lossloom.runtime.data.tables.sheets import PLACEHOLDERS, Reading, tell

# How far down a header may stand.
FIRST_ROWS = 100
Row = Sequence[str]
_VALUE = re.compile(r"\W*\d[\d\W]*([eET][\d\W]+Z?)?")


def is_value(cell: str) -> bool:
    """Whether it looks like a number, an amount or a date, and so not like a name."""
    return bool(_VALUE.fullmatch(cell))


def matches(row: Row, wanted: Sequence[str]) -> int:
    """How many of the wanted column names a row has."""
    return len({*map(column_key, row)} & {*map(column_key, wanted)}) if wanted else 0


def table_start(rows: Sequence[Row], wanted: Sequence[str], reading: Reading, path: Path) -> tuple[int | None, int]:
    """The index of the header, if there is one, and that of the first row after it that may be data."""
    head = _Head(rows, reading)
    header = head.header_naming(wanted)
    if header is None and reading.header is not False:
        header = head.likeliest_header()
    if header is None and not reading.header:
        rows_with_values = (index for index in range(head.wide[0]) if any(map(is_value, rows[index])))
        return None, next(rows_with_values, head.wide[0])
    if header is None:
        header = head.wide[0]
    if reading.trims and head.is_units(header + 1):
        tell(path, f"the row under the header gives units, and is not data: {', '.join(head.rows[header + 1])[:60]!r}")
        return header, header + 2
    return header, header + 1


class _Head:
    """The first rows. The `wide` ones are about as full as the table, unlike a title."""

    def __init__(self, rows: Sequence[Row], reading: Reading) -> None:
        width = max(map(len, rows))
        self.rows = [[cell.strip() for cell in row] + [""] * (width - len(row)) for row in rows]
        self._reading = reading
        filled = [sum(map(bool, row)) for row in self.rows]
        counts = Counter(count for count in filled if count)
        usual = max(counts, key=lambda count: (counts[count], count))
        self.wide = [index for index, count in enumerate(filled) if count >= min(usual, max(2, usual - 1))]
        later = [self.rows[index] for index in self.wide[len(self.wide) // 2 :][:20]]
        self._value_columns = [
            column for column, cells in enumerate(zip(*later, strict=True)) if self._are_values(cells)
        ]
        pairs = pairwise([*self.wide, self.wide[-1]])
        self._first_data = next((index for index, following in pairs if self._is_data(index, following)), self.wide[0])

    def _is_word(self, cell: str) -> bool:
        return not (is_value(cell) or cell in PLACEHOLDERS or self._reading.is_missing(cell))

    def _are_values(self, cells: Row) -> bool:
        return sum(map(is_value, cells)) > sum(map(self._is_word, cells))

    def _is_data(self, *indices: int) -> bool:
        return not any(self._is_name(index, column) for index in indices for column in self._value_columns)

    def _is_name(self, index: int, column: int) -> bool:
        """Whether a cell is a word that no row of data has, as a name or a unit is, and a label like `5more` is not."""
        row = self.rows[index]
        others = (other for other in self.rows[index + 2 :] if other != row)
        return self._is_word(row[column]) and not any(other[column] == row[column] for other in others)

    def header_naming(self, wanted: Sequence[str]) -> int | None:
        """The first row with most of these names, if any has one."""
        name_count = len({*map(column_key, wanted)})
        best, most = None, 0
        for index in self.wide:
            if most == name_count:
                break
            if (count := matches(self.rows[index], wanted)) > most:
                best, most = index, count
        return best

    def likeliest_header(self) -> int | None:
        above = [index for index in self.wide if index < self._first_data and not self._is_data(index)]
        if not above:
            return self._first_data if self._could_be_names(self._first_data) else None

        def header_score(index: int) -> tuple[int, bool]:
            # Group names repeat, and a blank row parts a table from the details above it.
            is_attached = all(map(any, self.rows[index : self._first_data]))
            return len({cell for cell in self.rows[index] if cell and not is_value(cell)}), is_attached

        return max(above, key=header_score)

    def _could_be_names(self, index: int) -> bool:
        """Whether a row could be the header, though it has no word where the table has numbers."""
        row = self.rows[index]
        below = [self.rows[other] for other in self.wide if other > index]
        if not below or not self._is_data(index):
            return True
        if self._counts_up(row) and sum(map(self._counts_up, below)) <= len(below) // 2:
            return True
        # A label comes again further down its column, and a name doesn't.
        columns = [(cell, set(cells)) for cell, *cells in zip(row, *below, strict=True) if self._is_word(cell)]
        recurs = [cell in others for cell, others in columns if len(others) <= len(below) // 3]
        if recurs:
            return sum(recurs) <= len(recurs) // 2
        return not self._value_columns

    def _counts_up(self, row: Row) -> bool:
        """Whether its numbers could name columns: 0, 1, 2, or years, or wavelengths, or dates."""
        cells = [row[column] for column in self._value_columns if row[column]]
        keys = [(len(cell), cell) for cell in cells]
        if len(cells) < 2 or not all(before < after for before, after in pairwise(keys)):
            return False
        if len(cells) >= 8:
            return True
        if not all(cell.isdecimal() and len(cell) < 9 for cell in cells):
            return False
        numbers = list(map(int, cells))
        return numbers == list(range(len(numbers))) or (numbers[0] >= 1800 and numbers[-1] <= 2100)

    def is_units(self, index: int) -> bool:
        if index >= len(self.rows) - 1 or any(map(is_value, self.rows[index])):
            return False
        row = self.rows[index]
        units = [row[column] for column in self._value_columns if self._is_name(index, column)]
        is_bracketed = all(re.fullmatch(r"\(.*\)|\[.*\]", unit) for unit in units)
        has_only_units = len(units) == sum(map(self._is_word, row)) and len(self._value_columns) < len(row)
        return bool(units) and (is_bracketed or has_only_units or len(set(units)) > 1)
