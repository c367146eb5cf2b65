"""Takes what is not data out of a table's rows: blank rows, repeats of its header, totals and footnotes."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from lossloom.compiler.diagnostics import counted
from lossloom.runtime.data.tables.cells import distinct_cells
from lossloom.runtime.data.tables.numbers import DECIMAL_MARK
from lossloom.runtime.data.tables.preamble import is_value
from lossloom.runtime.data.tables.sheets import (
    PLACEHOLDERS,
    Sheet,
    as_texts,
    blank_rows,
    joined,
    ragged_row,
    rows_equal_to,
    tell,
)

# How many rows a footer may have.
_LAST_ROWS = 50
_TOTAL = re.compile(
    r"\W*((grand|sub|overall)[ -]?)?(totals?|totale|totaal|sum|summe|suma|gesamt|average|avg|mean|"
    r"合[计計]|总计)"
    r"(\W*|\s+(\(.*|(of|for|all|général|general)\b.*))",
    re.IGNORECASE,
)
_NOTE = re.compile(
    r"[*†‡©]|# |```|\(\d+ rows?|(\(\w\)|\[\w\]) \w|(foot)?notes?\s*:|(data )?(sources?|quelle|fuente)\s*:|"
    r"(generated|exported|downloaded|printed|last updated|copyright)\b.*\d",
    re.IGNORECASE,
)


def data_rows(sheets: Iterable[Sheet]) -> Iterator[Sheet]:
    """The same rows, less those that are not data. A row of the wrong width that is no footnote is an error."""
    pending: list[Sheet] = []
    repeats = 0
    for sheet in sheets:
        if not sheet.reading.keeps_blank_rows:
            blank = blank_rows(sheet.table)
            if blank.any():
                sheet = sheet.rows(~blank)
        if sheet.reading.trims and _is_distinctive(sheet.header.cells):
            is_header = rows_equal_to(sheet.table, sheet.header.cells)
            if is_header.any():
                repeats += int(is_header.sum())
                sheet = sheet.rows(~is_header)
        pending.append(sheet)
        while sum(map(len, pending[1:])) > 2 * _LAST_ROWS:
            yield _require_not_ragged(pending.pop(0))
    last = joined(pending)
    if repeats:
        tell(last.path, f"left out {counted(repeats, 'repeat')} of the header, as not data")
    yield _require_not_ragged(_without_footer(last) if last.reading.trims else last)


def _is_distinctive(header: Sequence[str]) -> bool:
    """Whether no row of data would look like this header, as one might look like `0,1` or `a,b`."""
    return sum(len(cell) > 1 and not is_value(cell) for cell in header[:20]) > 1


def _require_not_ragged(sheet: Sheet) -> Sheet:
    if not sheet.ragged or not (is_ragged := np.isin(sheet.places, list(sheet.ragged))).any():
        return sheet
    place = int(sheet.places[is_ragged][0])
    raise ragged_row(sheet.path, sheet.row_of(place), sheet.ragged[place], len(sheet.header.names))


def _without_footer(sheet: Sheet) -> Sheet:
    if sheet.table.num_columns < 2:
        return sheet
    tail = sheet.rows(slice(max(0, len(sheet) - 2 * _LAST_ROWS), None))
    columns = [[cell.strip() for cell in as_texts(column).to_pylist()] for column in tail.table.columns]
    rows = list(zip(*columns, strict=True))
    end = len(sheet)
    notes = []
    for index in reversed(range(max(1, len(rows) - _LAST_ROWS), len(rows))):
        row = rows[index]
        position = len(sheet) - len(rows) + index
        if not any(row):
            continue
        up_to_row = sheet.rows(slice(position + 1))
        if _is_footnote(row, rows[:index], int(tail.places[index]) in sheet.ragged):
            kind = "a footnote"
        elif _is_called_total(up_to_row, row) or _holds_sums(up_to_row, row):
            kind = "a totals row"
        else:
            break
        notes.append(f"{kind} ({', '.join(filter(None, row))[:40]!r})")
        end = position
    if notes:
        tell(sheet.path, f"left out under the table, as not data: {', '.join(reversed(notes))}")
    return sheet.rows(slice(end))


def _is_footnote(row: tuple[str, ...], above: list[tuple[str, ...]], is_ragged: bool) -> bool:
    first = row[0]
    full_rows = [other for other in above if any(other[1:])]
    has_open_quote = is_ragged and first.count('"') % 2
    if has_open_quote or 2 * len(full_rows) <= sum(map(any, above)):
        return False
    if _NOTE.match(first) and 2 * sum(bool(_NOTE.match(other[0])) for other in full_rows) < len(full_rows):
        # A comma in a note makes a second cell, which is no label of the rows above.
        is_labelled = row[1] and any(other[1] == row[1] for other in above)
        return not is_labelled and not any(row[2:]) and (not row[1] or ":" in first)
    if any(row[1:]) or is_value(first):
        return False
    # A data row that was cut short has no more words than those above it, or a number after a separator.
    most_words = max(len(other[0].split()) for other in full_rows)
    if is_ragged:
        return len(first.split()) > most_words and not re.search(r"[,;\t|]\W?\d", first)
    is_among_values = all(is_value(other[0]) for other in full_rows if other[0])
    return len(first.split()) > (1 if is_among_values else 2 * most_words + 1)


def _is_called_total(sheet: Sheet, last: tuple[str, ...]) -> bool:
    """Whether the last row's only word is one such as `Total`, which is not a label too."""
    cells = zip(sheet.header.names, last, strict=True)
    words = {name: cell for name, cell in cells if cell and cell not in PLACEHOLDERS and not is_value(cell)}
    if not words or not all(map(_TOTAL.fullmatch, words.values())):
        return False
    above = sheet.rows(slice(-1))
    return not any(
        word.casefold() in sheet.reading.labels or word in distinct_cells(above, name)[0]
        for name, word in words.items()
    )


def _holds_sums(sheet: Sheet, last: tuple[str, ...]) -> bool:
    """Whether most numbers of the last row are the sums of their columns, whatever the row is called."""
    names = [name for name, cell in zip(sheet.header.names, last, strict=True) if is_value(cell)][:8]
    sums = 0
    for name in names:
        for values in DECIMAL_MARK.readings(sheet, name).values.values():
            terms = values[:-1][np.isfinite(values[:-1]) & (values[:-1] != 0)]
            if len(terms) >= 5 and values[-1] > np.abs(terms).max() and np.isclose(terms.sum(), values[-1], rtol=1e-6):
                sums += 1
                break
    return 2 * sums > len(names)
