"""Reads a column's cells as numbers, labels or sentences."""

import re

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from lossloom.runtime.files.tables import MISSING, Sheet

_NUMBER = r"^[+-]?(([1-9]\d{{0,2}}({group}\d{{3}})+|\d+)({point}\d*)?|{point}\d+)([eE][+-]?\d+)?$"
_PATTERNS = {point: _NUMBER.format(point=re.escape(point), group=re.escape(group)) for point, group in (".,", ",.")}
_ORNAMENTS = "^[$\u20ac\u00a3] ?|[ \u00a0]?[%$\u20ac\u00a3]$|[\u00a0\u202f\u2009'\u2019]"


def _strings(sheet: Sheet, name: str) -> pa.ChunkedArray:
    column = sheet.column(name)
    if pa.types.is_nested(column.type):
        raise sheet.wrong(name, 0, "is not a single value")
    return column.cast(pa.string())


def is_missing(sheet: Sheet, cell: str | None) -> bool:
    return cell is None or cell.strip().lower() in (*MISSING, *map(str.lower, sheet.reading.missing))


def _cleaned(sheet: Sheet, strings: pa.ChunkedArray) -> pa.ChunkedArray:
    """With nulls for missing cells, and nothing but a number's own characters."""
    cells = pc.utf8_trim_whitespace(strings)
    blanks = pa.array([*MISSING, *map(str.lower, sheet.reading.missing)])
    cells = pc.if_else(pc.is_in(pc.utf8_lower(cells), blanks), None, cells)
    cells = pc.replace_substring_regex(pc.replace_substring(cells, "\u2212", "-"), _ORNAMENTS, "")
    for _ in range(2):  # Matches don't overlap, so one pass joins every other group.
        cells = pc.replace_substring_regex(cells, r"(\d) (\d{3})\b", r"\1\2")
    return cells


def _fitting(cells: pa.ChunkedArray) -> list[str]:
    """The decimal marks under which every cell is a number."""
    return [
        mark
        for mark, pattern in _PATTERNS.items()
        if pc.all(pc.match_substring_regex(cells, pattern), min_count=0).as_py()
    ]


def is_numeric(sheet: Sheet, name: str) -> bool:
    kind = sheet.column(name).type
    return _is_number(kind) or (not pa.types.is_nested(kind) and bool(_fitting(_cleaned(sheet, _strings(sheet, name)))))


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _decimal_mark(sheet: Sheet, name: str, cells: pa.ChunkedArray) -> str:
    fitting = _fitting(cells)
    if (given := sheet.reading.decimal) != "auto" or not fitting:
        counts = {
            mark: pc.sum(pc.match_substring_regex(cells, pattern)).as_py() or 0 for mark, pattern in _PATTERNS.items()
        }
        mark = given if given != "auto" else max(counts, key=counts.__getitem__)
        if mark not in fitting:
            index = pc.index(pc.match_substring_regex(cells, _PATTERNS[mark]), False).as_py()
            raise sheet.wrong(name, index, "is not a number", 'if it stands for a missing value, add `missing = "..."`')
        return mark
    unclear = pc.index(pc.match_substring_regex(cells, "," if sheet.delimiter != ";" else "[.,]"), True).as_py()
    texts = (column for column in sheet.table.columns if pa.types.is_string(column.type))
    if len(fitting) == 1 or pc.index(pc.match_substring_regex(cells, "[.,]"), True).as_py() < 0:
        return fitting[0]
    # Such as 1,234, which the other columns may settle.
    others = {marks[0] for column in texts if len(marks := _fitting(_cleaned(sheet, column))) == 1}
    others |= {"." for column in sheet.table.columns if sheet.delimiter and pa.types.is_floating(column.type)}
    if len(others) != 1 and unclear >= 0:
        hint = 'say which is the decimal mark: `decimal = ","` or `decimal = "."`'
        raise sheet.wrong(name, unclear, "may have a decimal mark or a thousands separator", hint)
    return others.pop() if len(others) == 1 else "."


def numbers(sheet: Sheet, name: str) -> np.ndarray:
    """With NaN for a missing cell."""
    column = sheet.column(name)
    if not (_is_number(column.type) or pa.types.is_boolean(column.type)):
        cells = _cleaned(sheet, _strings(sheet, name))
        mark = _decimal_mark(sheet, name, cells)
        column = pc.replace_substring(pc.replace_substring(cells, "," if mark == "." else ".", ""), ",", ".")
    values: np.ndarray = column.cast(pa.float64(), safe=False).to_numpy()
    if codes := [float(cell) for cell in sheet.reading.missing if re.fullmatch(r"-?\d+\.?\d*", cell)]:
        values = np.where(np.isin(values, codes), np.nan, values)
    if (infinite := np.isinf(values)).any():
        raise sheet.wrong(name, int(infinite.argmax()), "is not finite")
    return values


def categories(sheet: Sheet, name: str) -> tuple[list[str], np.ndarray]:
    """Each different cell, trimmed, and which of them each row has. A null is an empty one."""
    column = sheet.column(name)
    if not (pa.types.is_dictionary(column.type) and pa.types.is_string(column.type.value_type)) or column.null_count:
        column = _strings(sheet, name).fill_null("").dictionary_encode()
    whole = column.unify_dictionaries().combine_chunks()
    cells = [re.sub(r"^\"(.*)\"$|^'([-=+@].*)", r"\1\2", cell.strip()) for cell in whole.dictionary.to_pylist()]
    return cells, whole.indices.to_numpy()


def sentences(sheet: Sheet, name: str) -> list[str]:
    return [(cell or "").strip() for cell in _strings(sheet, name).to_pylist()]
