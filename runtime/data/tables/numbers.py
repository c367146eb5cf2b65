"""Reads a column's cells as numbers, with a point or a comma as the decimal mark."""

import re
from contextlib import suppress
from functools import lru_cache

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from lossloom.runtime.data.tables.conventions import UNSETTLED, Convention, Readings
from lossloom.runtime.data.tables.sheets import TYPED_CELL, Sheet

_CURRENCY = "(?:(?:US|R|A|C)?[$]|[€£¥₹₩₽])"
# Each takes something off a cell, in order, until only a sign, digits and separators are left.
_REWRITES = (
    (r'^"(.*)"$', r"\1"),
    ("[\u2212\u2013]", "-"),
    ("[\u00a0\u202f\u2009]", " "),
    (rf"^([-+(]?) ?{_CURRENCY} *", r"\1"),
    (rf" ?(?:%|{_CURRENCY})(\)?)$", r"\1"),
    (r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"),
    ("['\u2019]", ""),
    *[(r"(\d) (\d{3})\b", r"\1\2")] * 2,  # Matches don't overlap, so one pass joins every other group.
    ("(?i)^true$", "1"),
    ("(?i)^false$", "0"),
)
# Groups of three digits, or of two before the last as in India.
_WHOLE = r"[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}}|\d+"
_NUMBER = r"^[+-]?((" + _WHOLE + r")({mark}\d*)?|{mark}\d+)([eE][+-]?\d+)?$"
_CODE = re.compile(r"[+-]?(\d+\.?\d*(e[+-]?\d+)?|inf|infinity)", re.ASCII | re.IGNORECASE)
_GROUPS = {".": ",", ",": "."}


def _readings(sheet: Sheet, name: str) -> Readings:
    column = sheet.column(name)
    if _is_numeric(column.type):
        readings = _known(column.cast(pa.float64(), safe=False).to_numpy())
    elif column.type == TYPED_CELL:
        readings = _typed(sheet, name)
    else:
        readings = _written(sheet, sheet.texts(name))
    if not (codes := _missing_codes(sheet.reading.missing)):
        return readings
    is_code = np.isin(readings.under(sheet.reading.decimal), codes)
    values = {mark: np.where(is_code, np.nan, own) for mark, own in readings.values.items()}
    return Readings(values, readings.is_filled & ~is_code, readings.is_plain)


def _is_numeric(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(kind) for test in tests)


@lru_cache(8)
def _missing_codes(missing: tuple[str, ...]) -> list[float]:
    """The spellings that are numbers, such as -999, which match however they are written."""
    return [float(spelling) for spelling in missing if _CODE.fullmatch(spelling)]


def _known(values: np.ndarray) -> Readings:
    return Readings(dict.fromkeys(_GROUPS, values), ~np.isnan(values))


def _typed(sheet: Sheet, name: str) -> Readings:
    numbers = pc.struct_field(sheet.column(name), "cell_number")
    is_text, known = numbers.is_null().to_numpy(), _known(numbers.to_numpy())
    if not is_text.any():
        return known
    written = _written(sheet, pc.if_else(is_text, sheet.texts(name), ""))
    values = {mark: np.where(is_text, own, known.values[mark]) for mark, own in written.values.items()}
    return Readings(values, known.is_filled | written.is_filled)


def _written(sheet: Sheet, texts: pa.ChunkedArray) -> Readings:
    with suppress(pa.ArrowInvalid):
        texts[:16].cast(pa.float64())  # A cast that fails is slow, so a few cells go first.
        return _plain(texts)
    is_missing = pc.is_in(pc.utf8_lower(texts), pa.array(sheet.reading.missing_keys))
    with suppress(pa.ArrowInvalid):
        present = pc.if_else(is_missing, None, texts)
        present[:16].cast(pa.float64())
        return _plain(present)
    return _formatted(sheet, texts)


def _plain(texts: pa.ChunkedArray) -> Readings:
    """The quick way, for cells that pyarrow can read by itself."""
    values = texts.cast(pa.float64()).to_numpy()
    point = pc.find_substring(texts, ".").fill_null(-1).to_numpy()
    with_comma = values
    if (has_point := point >= 0).any():
        digits = pc.binary_length(texts).fill_null(0).to_numpy() - point - 1
        is_grouped = has_point & (digits == 3) & (np.abs(values) >= 1) & (np.abs(values) < 1000)
        if is_grouped.any() and _may_have_exponents(texts):
            is_grouped &= ~pc.match_substring(texts, "e", ignore_case=True).fill_null(False).to_numpy()
        with_comma = np.where(has_point, np.nan, values)
        np.multiply(values, 1000, out=with_comma, where=is_grouped)
        np.rint(with_comma, out=with_comma, where=is_grouped)
    return Readings({".": values, ",": with_comma}, ~np.isnan(values), is_plain=True)


def _may_have_exponents(texts: pa.ChunkedArray) -> bool:
    characters = (chunk.buffers()[2].to_pybytes() for chunk in texts.chunks if len(chunk))
    return any(b"e" in text or b"E" in text for text in characters)


def _formatted(sheet: Sheet, texts: pa.ChunkedArray) -> Readings:
    encoded = texts.dictionary_encode().combine_chunks()
    written = cells = pc.utf8_trim_whitespace(encoded.dictionary)
    for pattern, replacement in _REWRITES:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    values = {mark: _parsed(cells, mark) for mark in _GROUPS}
    # No one writes dollars or pounds with three decimals after a comma.
    is_amount = pc.match_substring_regex(written, r"^[-+(]?[$£] *[-(]?\d+,\d{3}\)?$").to_numpy(zero_copy_only=False)
    values[","] = np.where(is_amount & np.isfinite(values["."]), np.nan, values[","])
    is_filled = ~pc.is_in(pc.utf8_lower(written), pa.array(sheet.reading.missing_keys)).to_numpy(zero_copy_only=False)
    if sheet.reading.missing:
        unread = np.flatnonzero(np.isnan(values["."]) & np.isnan(values[","]))
        is_filled[unread] = [not sheet.reading.is_missing(cell) for cell in written.take(unread).to_pylist()]
    codes = encoded.indices.to_numpy()
    return Readings({mark: np.where(is_filled, own, np.nan)[codes] for mark, own in values.items()}, is_filled[codes])


def _parsed(cells: pa.Array, mark: str) -> np.ndarray:
    fits = pc.match_substring_regex(cells, _NUMBER.format(mark=re.escape(mark), group=re.escape(_GROUPS[mark])))
    digits = pc.replace_substring(pc.replace_substring(pc.if_else(fits, cells, None), _GROUPS[mark], ""), ",", ".")
    values: np.ndarray = digits.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return values


def _presumed(sheet: Sheet, readings: Readings) -> str:
    """`1.234` has a decimal point, except between semicolons. `1,234` could be either anywhere."""
    has_commas = (np.abs(readings.values["."]) > np.abs(readings.values[","])).any()
    return UNSETTLED if has_commas or sheet.delimiter == ";" else "."


DECIMAL_MARK = Convention("decimal", "number", "may have a decimal mark or a thousands separator", _readings, _presumed)
