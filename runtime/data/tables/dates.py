"""Reads a column's cells as dates, in days since 1970, with the day or the month first."""

import re
from contextlib import suppress
from datetime import date

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from lossloom.runtime.data.tables.conventions import UNSETTLED, Convention, Readings
from lossloom.runtime.data.tables.sheets import Sheet

EPOCH = date(1970, 1, 1)
_ORDERS = ("dmy", "mdy")
# A time zone is dropped: the time of day is the one on the clock there.
_MOMENT = (
    r"(?i)^\"?(?P<date>.*?\d)(?:(?:T|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?)?\"?$"
)
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:end]: number for number, name in enumerate(_MONTHS.split(), 1) for end in (3, 4, None)}
_YEAR, _MONTH_NAME, _DAY = r"(?P<year>\d{4}|\d\d)", r"(?P<month>[a-z]{3,9})\.?", r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_UNAMBIGUOUS = (
    r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
    r"(?P<year>\d{4})[-/](?P<month>\d\d)",
    r"(?P<year>(?:19|20)\d\d)(?P<month>\d\d)(?P<day>\d\d)",
    r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
    r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
    rf"(?:[a-z]+,? )?{_DAY}[-/ ]{_MONTH_NAME}[-/, ]+{_YEAR}",
    rf"(?:[a-z]+,? )?{_MONTH_NAME} {_DAY},? {_YEAR}",
    rf"{_MONTH_NAME}[- ](?P<year>\d{{4}})",
)
_PATTERNS = {
    order: [
        re.compile(pattern) for pattern in (*_UNAMBIGUOUS, rf"(?P<{first}>\d\d?)[-/](?P<{second}>\d\d?)[-/]{_YEAR}")
    ]
    for order, first, second in (("dmy", "day", "month"), ("mdy", "month", "day"))
}


def _day(text: str, order: str) -> float:
    for pattern in _PATTERNS[order]:
        if match := pattern.fullmatch(text):
            parts = match.groupdict()
            year = int(parts["year"])
            if len(parts["year"]) == 2:
                year += 1900 if year >= 69 else 2000  # As POSIX has it.
            with suppress(ValueError):
                month = _MONTH_NUMBERS.get(parts["month"]) or int(parts["month"])
                return (date(year, month, int(parts.get("day", 1))) - EPOCH).days
    return np.nan


def days_of(texts: pa.Array) -> dict[str, np.ndarray]:
    """Parses texts as days since 1970, under each order. A text that is no date gives NaN."""
    texts = pc.replace_substring_regex(pc.utf8_trim_whitespace(texts), r"^(\d{8}T\d\d)(\d\d)(\d\d)", r"\1:\2:\3")
    parts = pc.extract_regex(texts, _MOMENT)

    def part(name: str) -> pa.Array:
        return pc.utf8_lower(pc.struct_field(parts, name).fill_null(""))

    hour, minute, second = (
        pc.utf8_lpad(part(name), 1, "0").cast(pa.float64()).to_numpy() for name in ("hour", "minute", "second")
    )
    half = part("half").to_numpy(zero_copy_only=False)
    hour = np.select([half == "am", half == "pm"], [hour % 12, hour % 12 + 12], hour)
    time = np.where((hour <= 24) & (minute < 60), (hour + minute / 60 + second / 3600) / 24, np.nan)
    dates = part("date").dictionary_encode()
    distinct, codes = dates.dictionary.to_pylist(), dates.indices.to_numpy()
    return {order: np.array([_day(text, order) for text in distinct])[codes] + time for order in _ORDERS}


def _is_missing(sheet: Sheet, cell: str) -> bool:
    """Whether a cell stands for no date. pandas writes `NaT`, and databases write zeros."""
    return sheet.reading.is_missing(cell) or cell == "NaT" or not cell.strip("0-/.: ")


def _readings(sheet: Sheet, name: str) -> Readings:
    encoded = sheet.texts(name).dictionary_encode().combine_chunks()
    values, codes = days_of(encoded.dictionary), encoded.indices.to_numpy()
    is_filled = np.array([not _is_missing(sheet, cell) for cell in encoded.dictionary.to_pylist()], bool)
    return Readings(
        {order: np.where(is_filled, days, np.nan)[codes] for order, days in values.items()}, is_filled[codes]
    )


def _presumed(sheet: Sheet, readings: Readings) -> str:
    """The order to assume if no cell settles it.

    Prefers the firsts of the months of several years to the first twelve days of each January.
    """
    for order, days in readings.values.items():
        moments = np.unique(days[readings.is_readable]).astype("datetime64[D]")
        if len(moments) > 12 and (moments == moments.astype("datetime64[M]")).all():
            return order
    return UNSETTLED


DATE_ORDER = Convention("date_order", "date", "may have the day or the month first", _readings, _presumed)
