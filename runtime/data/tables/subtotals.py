"""Takes a spreadsheet's subtotals out of the middle of a table."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from lossloom.compiler.diagnostics import counted
from lossloom.runtime.data.tables.numbers import DECIMAL_MARK
from lossloom.runtime.data.tables.sheets import Sheet, as_texts, tell

_WORD = r"(?i)\b((sub)?tota(l|ls|le|al)|(zwischen)?summe|(teil|gesamt)?ergebnis|sum|suma|somme)\b|小[计計]|汇总|集計"
_STEMS = [stem.encode() for stem in ("tota", "sum", "somme", "ergebnis", "小", "汇总", "集計")]
# The columns that are looked at, the bytes that a first group may take, and how far back a subtotal may reach.
_MAX_COLUMNS, _MAX_BYTES, _MAX_GROUPS = 50, 2**22, 1000
# A spreadsheet adds up the stored numbers, and then writes them rounded.
_ROUNDING = 1e-4


def without_subtotals(sheets: Iterable[Sheet]) -> Iterator[Sheet]:
    """Yields the sheets without their subtotal rows.

    A subtotal has a word such as `Total`, and most of its numbers are the sums of a group of rows above it.
    """
    sums = _RunningSums()
    count = 0
    example = ""
    for sheet in sheets:
        is_subtotal = sums.subtotals_in(sheet) if sheet.reading.trims else np.zeros(0, bool)
        if is_subtotal.any():
            count += int(is_subtotal.sum())
            example = example or f"row {sheet.row_of(int(sheet.places[is_subtotal][0]))}"
            sheet = sheet.rows(~is_subtotal)
        yield sheet
    if count:
        tell(sheet.path, f"left out {counted(count, 'subtotal')}, from {example} on, as not data")


class _RunningSums:
    """Each column's sum over the data so far, under each decimal mark. No number is read until a row has the word."""

    def __init__(self) -> None:
        self._unread: deque[Sheet] = deque()
        self._sums: np.ndarray | float = 0.0
        # The sums as they stood at the start of each group.
        self._starts: deque[np.ndarray] = deque(maxlen=_MAX_GROUPS)

    def subtotals_in(self, sheet: Sheet) -> np.ndarray:
        is_subtotal = np.zeros(len(sheet), bool)
        candidates = np.flatnonzero(_has_the_word(sheet)).tolist()
        if not candidates:
            self._unread.append(sheet)
            while sum(unread.table.nbytes for unread in self._unread) > _MAX_BYTES:
                self._unread.popleft()
            return is_subtotal
        while self._unread:
            self._sums += np.nansum(_numbers(self._unread.popleft()), 0)
        numbers = _numbers(sheet)
        summed_rows = 0
        if not self._starts:
            self._starts.append(np.zeros_like(numbers[0]))
        for row in candidates:
            self._sums = self._sums + np.nansum(numbers[summed_rows:row], 0)
            is_subtotal[row] = _holds_sums(numbers[row], self._sums - np.stack(self._starts))
            summed_rows = row + 1 if is_subtotal[row] else row
            if is_subtotal[row]:
                self._starts.append(np.array(self._sums))
        self._sums = self._sums + np.nansum(numbers[summed_rows:], 0)
        return is_subtotal


def _has_the_word(sheet: Sheet) -> np.ndarray:
    has_word = np.zeros(len(sheet), bool)
    for texts in map(as_texts, sheet.table.columns[:_MAX_COLUMNS]):
        if any(map(_may_have_the_word, texts.chunks)):
            has_word |= pc.match_substring_regex(texts, _WORD).to_numpy()
    return has_word


def _may_have_the_word(texts: pa.Array) -> bool:
    """A quick test on all the cells' bytes at once, which spares most columns a search of each cell."""
    content = texts.buffers()[2] or b""
    if np.frombuffer(content, np.uint8).max(initial=0) <= ord("9"):
        return False
    lowered = bytes(content).lower()
    return any(stem in lowered for stem in _STEMS)


def _numbers(sheet: Sheet) -> np.ndarray:
    """A sheet's numbers, indexed by row, decimal mark and column, with NaN for a cell that is no number."""
    readings = [DECIMAL_MARK.readings(sheet, name) for name in sheet.header.names[:_MAX_COLUMNS]]
    numbers = np.array([list(column.values.values()) for column in readings]).transpose()
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _holds_sums(row: np.ndarray, groups: np.ndarray) -> bool:
    """Whether, for some group and decimal mark, at least half of the row's numbers are sums. Zeros say nothing."""
    is_number = np.nan_to_num(row) != 0
    sums = (is_number & np.isclose(groups, row, rtol=_ROUNDING, atol=0)).sum(2)
    return bool(((sums > 0) & (2 * sums >= is_number.any(0).sum())).any())
