"""Reads a column's cells as numbers, with a point or a comma as the decimal mark."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from lossloom.compiler.diagnostics import listed, user_error
from lossloom.runtime.data.tables.conventions import UNSETTLED, Convention, Readings
from lossloom.runtime.data.tables.sheets import TYPED_CELL, Reading, Sheet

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
_GROUPED = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_THOUSANDS_SEPARATORS = {".": ",", ",": "."}


def _readings(sheet: Sheet, name: str) -> Readings:
    column = sheet.column(name)
    if _is_numeric(column.type):
        readings = _read_floats(column.cast(pa.float64(), safe=False).to_numpy())
    elif column.type == TYPED_CELL:
        readings = _read_typed_cells(sheet, name)
    else:
        readings = _read_texts(sheet.reading, sheet.texts(name))
    if not (codes := _missing_codes(sheet.reading.missing)):
        return readings
    is_code = np.isin(readings.under(sheet.reading.decimal), codes)
    values = {mark: np.where(is_code, np.nan, numbers) for mark, numbers in readings.values.items()}
    return replace(readings, values=values, is_filled=readings.is_filled & ~is_code)


def _is_numeric(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(kind) for test in tests)


@lru_cache(8)
def _missing_codes(missing: tuple[str, ...]) -> list[float]:
    """The spellings that are numbers, such as -999, which match however they are written."""
    return [float(spelling) for spelling in missing if _CODE.fullmatch(spelling)]


def _read_floats(values: np.ndarray) -> Readings:
    return Readings(dict.fromkeys(_THOUSANDS_SEPARATORS, values), ~np.isnan(values))


def _read_typed_cells(sheet: Sheet, name: str) -> Readings:
    numbers = pc.struct_field(sheet.column(name), "cell_number")
    is_text = numbers.is_null().to_numpy()
    known = _read_floats(numbers.to_numpy())
    if not is_text.any():
        return known
    written = _read_texts(sheet.reading, pc.if_else(is_text, sheet.texts(name), ""))
    values = {mark: np.where(is_text, parsed, known.values[mark]) for mark, parsed in written.values.items()}
    return replace(written, values=values, is_filled=known.is_filled | written.is_filled, is_plain=False)


def _read_texts(reading: Reading, texts: pa.ChunkedArray) -> Readings:
    with suppress(pa.ArrowInvalid):
        texts[:16].cast(pa.float64())  # A cast that fails is slow, so a few cells go first.
        return _read_plain(texts)
    is_missing = pc.is_in(pc.utf8_lower(texts), pa.array(reading.missing_keys))
    with suppress(pa.ArrowInvalid):
        present = pc.if_else(is_missing, None, texts)
        present[:16].cast(pa.float64())
        return _read_plain(present)
    return _read_formatted(reading, texts)


def _read_plain(texts: pa.ChunkedArray) -> Readings:
    """Reads cells that pyarrow can cast by itself. This is the fast path."""
    values = texts.cast(pa.float64()).to_numpy()
    point = pc.find_substring(texts, ".").fill_null(-1).to_numpy()
    with_comma = values
    has_point = point >= 0
    if has_point.any():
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


def _read_formatted(reading: Reading, texts: pa.ChunkedArray) -> Readings:
    """Reads cells with currency signs, percent signs, brackets or separators. Each distinct cell is parsed once."""
    encoded = texts.dictionary_encode().combine_chunks()
    written = cells = pc.utf8_trim_whitespace(encoded.dictionary)
    for pattern, replacement in _REWRITES:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    is_percent = pc.match_substring(written, "%").to_numpy(zero_copy_only=False)
    values = {mark: _parse_with_mark(cells, mark) / np.where(is_percent, 100, 1) for mark in _THOUSANDS_SEPARATORS}
    # No one writes dollars or pounds with three decimals after a comma.
    is_amount = pc.match_substring_regex(written, r"^[-+(]?[$£] *[-(]?\d+,\d{3}\)?$").to_numpy(zero_copy_only=False)
    values[","] = np.where(is_amount & np.isfinite(values["."]), np.nan, values[","])
    is_filled = ~pc.is_in(pc.utf8_lower(written), pa.array(reading.missing_keys)).to_numpy(zero_copy_only=False)
    if reading.missing:
        unread = np.flatnonzero(np.isnan(values["."]) & np.isnan(values[","]))
        is_filled[unread] = [not reading.is_missing(cell) for cell in written.take(unread).to_pylist()]
    amounts = written.filter(is_filled & (np.isfinite(values["."]) | np.isfinite(values[","])))
    signs = pc.struct_field(pc.extract_regex(amounts, f"(?P<sign>{_CURRENCY})"), "sign").drop_null().unique()
    currencies = frozenset(sign.removeprefix("US") for sign in signs.to_pylist())
    codes = encoded.indices.to_numpy()
    by_row = {mark: np.where(is_filled, numbers, np.nan)[codes] for mark, numbers in values.items()}
    return Readings(by_row, is_filled[codes], is_percent=is_percent[codes], currencies=currencies)


def require_one_currency(sheet: Sheet, name: str, currencies: Collection[str]) -> None:
    if len(currencies) > 1:
        message = f"the column `{sheet.name(name)}` of {sheet.path} mixes the currencies {listed(sorted(currencies))}"
        raise user_error(
            "bad-data", message, hint="convert the amounts to one, or put the currency in a column of its own"
        )


def typed_number(text: str, mark: str) -> float:
    """A number on the command line, for a column whose table had this decimal `mark`. It is NaN if it is none."""
    readings = _read_texts(Reading(), pa.chunked_array([[text.strip()]]))
    with_point, with_comma = float(readings.values["."][0]), float(readings.values[","][0])
    # People type a point out of habit, even where their tables have commas.
    may_be_either = (mark == "," and "." in text) or (mark == UNSETTLED and "," in text)
    if may_be_either and readings.is_ambiguous[0]:
        small, large = sorted([with_point, with_comma], key=abs)
        message = f"`{text}` may have a decimal mark or a thousands separator"
        raise user_error("bad-input", message, hint=f"write {large:.15g} or {unambiguous(f'{small:.15g}')}")
    return float(readings.under(mark)[0]) if mark == "," else with_point


def unambiguous(number: str) -> str:
    """A number with a decimal point, written so that no reader takes that for a separator: 1.234 is 1.2340."""
    return f"{number}0" if number[-4:-3] == "." and _GROUPED.fullmatch(number) else number


def _parse_with_mark(cells: pa.Array, mark: str) -> np.ndarray:
    fits = pc.match_substring_regex(
        cells, _NUMBER.format(mark=re.escape(mark), group=re.escape(_THOUSANDS_SEPARATORS[mark]))
    )
    digits = pc.replace_substring(
        pc.replace_substring(pc.if_else(fits, cells, None), _THOUSANDS_SEPARATORS[mark], ""), ",", "."
    )
    values: np.ndarray = digits.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return values


def _presumed(sheet: Sheet, readings: Readings) -> str:
    """The decimal mark to assume if no cell settles it.

    `1.234` has a decimal point, except between semicolons. `1,234` could be either anywhere.
    """
    has_commas = (np.abs(readings.values["."]) > np.abs(readings.values[","])).any()
    return UNSETTLED if has_commas or sheet.delimiter == ";" else "."


DECIMAL_MARK = Convention("decimal", "number", "may have a decimal mark or a thousands separator", _readings, _presumed)
