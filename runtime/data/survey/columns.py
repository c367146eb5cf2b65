"""Decides what `init` makes of each column of a table: a number, a date, a class, or nothing."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from lossloom.compiler.diagnostics import counted, listed
from lossloom.runtime.data.tables.cells import distinct_cells, labels_by_count
from lossloom.runtime.data.tables.conventions import Convention, Readings
from lossloom.runtime.data.tables.dates import DATE_ORDER, days_of
from lossloom.runtime.data.tables.headers import column_key, placeholder_name
from lossloom.runtime.data.tables.learning import is_constant, skew_and_kurtosis
from lossloom.runtime.data.tables.numbers import DECIMAL_MARK
from lossloom.runtime.data.tables.sheets import PLACEHOLDERS, Sheet
from lossloom.runtime.types.schema import cell_key

# An attribute of whole numbers with no more values than this is a class.
_FEW = 10
_MAX_LABELS, _MAX_TARGET_LABELS = 1000, 10_000
_MAX_STRAY_SPELLINGS = 50
# The excess kurtosis past which a column goes on a log scale. A target's is higher, since that changes its loss.
_HEAVY_INPUT, _HEAVY_TARGET = 3, 10
_INDEX_NAME = re.compile(r"unnamed_\d+.*|index_level_\d+|row_?(names?|id|num|number)|level_0")
_ID_NAME = re.compile(r"(.*_)?(id|uuid|guid)|id_.*")
_COUNTER_NAME = re.compile(r"(.*_)?(index|idx|key|no|nr|number|serial|row)|#|№")
_TIME_NAME = re.compile(r"(.*_)?(date|day|time|year|yr|month|week|hour|age|t)(_.*)?")
_LABEL_NAME = re.compile(r"(.*_)?(label|class|category|species|type|code|id)")


class Role(Enum):
    NUMBER = auto()
    DATE = auto()
    CLASS = auto()
    LEFT_OUT = auto()


@dataclass
class Finding:
    """What `init` decided about one column.

    `summary` tells the user. `strays` are cells to count as missing, and `size` is how many numbers a date makes.
    """

    name: str
    role: Role
    summary: str
    labels: list[str] = field(default_factory=list)
    strays: list[str] = field(default_factory=list)
    is_log: bool = False
    size: int = 1


@dataclass
class ColumnSurvey:
    """Examines one column of a table.

    `training` marks the rows that a run will learn from. `is_class` is the user's word that it holds labels.
    """

    sheet: Sheet
    name: str
    training: np.ndarray
    is_target: bool = False
    is_class: bool = False

    def finding(self, keeps_counters: bool = False) -> Finding:
        if not self.sheet.has_single_values(self.name):
            return self._left_out("its cells are lists, records or bytes")
        if self.is_class:
            return self._labels()
        if not self.is_target and self._is_index():
            return self._left_out("it numbers the rows")
        numbers = DECIMAL_MARK.readings(self.sheet, self.name)
        if self._are_dates(numbers):
            strays = self._strays(DATE_ORDER.readings(self.sheet, self.name))
            if strays is not None:
                return self._dates(self._values(DATE_ORDER), strays)
        if (strays := self._strays(numbers)) is not None:
            if len(numbers.currencies) > 1:
                return self._left_out(f"it mixes the currencies {listed(sorted(numbers.currencies))}")
            return self._numbers(self._values(DECIMAL_MARK), strays, keeps_counters)
        return self._labels()

    @property
    def _key(self) -> str:
        """The column's name in snake case, even if it is written like `PassengerId`."""
        return column_key(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", self.name))

    def _left_out(self, reason: str) -> Finding:
        return Finding(self.name, Role.LEFT_OUT, reason)

    def _is_index(self) -> bool:
        """Whether pandas or R wrote the column for their row names."""
        is_unnamed = self.sheet.header.is_written and self.name == placeholder_name(0) == self.sheet.header.names[0]
        is_unnamed &= placeholder_name(1) not in self.sheet.header.names[1:2]
        return is_unnamed or bool(_INDEX_NAME.fullmatch(self._key))

    def _are_dates(self, numbers: Readings) -> bool:
        """Whether a sample of the cells are dates. Digits alone, as in 20240131, need a name that says so."""
        if numbers.is_readable.sum() > numbers.is_stray.sum() and not _TIME_NAME.fullmatch(self._key):
            return False
        sample = self.sheet.texts(self.name).take(np.flatnonzero(numbers.is_filled)[:50]).combine_chunks()
        return len(sample) > 0 and any(np.isfinite(days).mean() > 0.5 for days in days_of(sample).values())

    def _strays(self, readings: Readings) -> list[str] | None:
        """The cells that are not values, if they are few enough for the column to be one of values."""
        readable = int(readings.is_readable.sum())
        if not readable:
            return None
        if not readings.is_stray.any():
            return []
        cells, codes = distinct_cells(self.sheet, self.name)
        stray_codes, counts = np.unique(codes[readings.is_stray], return_counts=True)
        words = [count for code, count in zip(stray_codes, counts, strict=True) if cells[code] not in PLACEHOLDERS]
        if len(np.unique(codes[readings.is_readable])) <= _FEW:
            is_values = sum(words) <= 1 < readable  # A word that comes again, as in 0, 1, 2, 3+, is one more label.
        else:
            is_values = len(words) <= 3 or (sum(words) <= readable / 10 and len(words) <= _MAX_STRAY_SPELLINGS)
        texts = self.sheet.texts(self.name).filter(readings.is_stray).unique().to_pylist()
        return [text.strip() for text in texts] if is_values else None

    def _values(self, convention: Convention) -> np.ndarray:
        """Each row's value, or NaN."""
        values = convention.readings(self.sheet, self.name).under(convention.settle(self.sheet, self.name))
        return np.where(np.isfinite(values), values, np.nan)

    def _is_constant(self, values: np.ndarray) -> bool:
        known = values[self.training & ~np.isnan(values)]
        return not len(known) or is_constant(known)

    def _numbers(self, values: np.ndarray, strays: list[str], keeps_counters: bool) -> Finding:
        if self._is_constant(values):
            if self._has_codes() and (finding := self._labels(strays)).role is Role.CLASS:
                return finding  # As with 1, 01 and 001.
            return self._left_out("it has one value or none in the training rows")
        known = values[~np.isnan(values)]
        distinct = len(np.unique(known))
        if (known == np.rint(known)).all():
            is_counter = not self.is_target and distinct == len(known) and self._is_counter(known)
            if is_counter and not keeps_counters:
                return self._left_out("it numbers the rows")
            if not self.is_target and _ID_NAME.fullmatch(self._key):
                return self._labels(strays)
            if self._are_labels(distinct, len(known)) and (finding := self._labels(strays)).role is Role.CLASS:
                return finding
        _, kurtosis = skew_and_kurtosis(known)
        is_log = distinct > _FEW and kurtosis > (_HEAVY_TARGET if self.is_target else _HEAVY_INPUT)
        summary = "a number, on a log scale" if is_log else "a number"
        return Finding(
            self.name, Role.NUMBER, summary + self._missing_note(values, strays), strays=strays, is_log=is_log
        )

    def _is_counter(self, known: np.ndarray) -> bool:
        """Whether whole numbers that all differ only number the rows."""
        if _ID_NAME.fullmatch(self._key) or _COUNTER_NAME.fullmatch(self._key):
            return True
        is_dense = np.ptp(known) < 2 * len(known)
        if self._key.endswith("id") and is_dense:
            return True
        is_first = self.name == self.sheet.header.names[0]
        counts_up = len(known) >= _FEW and bool((np.diff(known) == 1).all())
        return counts_up and (known[0] in (0, 1) or is_first) and not _TIME_NAME.fullmatch(self._key)

    def _are_labels(self, distinct: int, rows: int) -> bool:
        """Whether whole numbers are labels: an attribute's few values, codes such as 007, or true and false."""
        if self.is_target and (distinct <= min(_FEW, max(2, rows // 2)) or _LABEL_NAME.fullmatch(self._key)):
            return True
        return distinct <= _MAX_TARGET_LABELS and self._has_codes()

    def _has_codes(self) -> bool:
        return any(re.fullmatch(r"0\d+|true", cell, re.IGNORECASE) for cell in distinct_cells(self.sheet, self.name)[0])

    def _dates(self, days: np.ndarray, strays: list[str]) -> Finding:
        if self._is_constant(days):
            return self._left_out("it has one value or none in the training rows")
        if shared := [stray for stray in strays if self._is_a_number_elsewhere(stray)]:
            return self._left_out(f"its cell `{shared[0]}` is no date, and is a number in another column")
        known = days[~np.isnan(days)]
        if self.is_target:
            size, parts = 1, "time"
        elif len(np.unique(np.rint(known % 1 * 1440))) > 1:
            size, parts = 7, "time, season, weekday and time of day"
        elif np.diff(np.unique(known)).min() < 7:
            size, parts = 5, "time, season and weekday"
        else:
            size, parts = 3, "time and season"
        summary = f"a date, read as {parts}{self._missing_note(days, strays)}"
        return Finding(self.name, Role.DATE, summary, strays=strays, size=size)

    def _is_a_number_elsewhere(self, cell: str) -> bool:
        """Whether another column has this number. If so it can't be in `missing`, which holds for every column."""
        if not re.fullmatch(r"[+-]?[0-9]+\.?[0-9]*", cell):
            return False
        others = (name for name in self.sheet.header.names if name != self.name and self.sheet.has_single_values(name))
        return any(float(cell) in DECIMAL_MARK.readings(self.sheet, name).under(".") for name in others)

    def _missing_note(self, values: np.ndarray, strays: list[str]) -> str:
        count = int(np.isnan(values).sum())
        spellings = f", counting {listed((stray[:30] for stray in strays), 5)}" if strays else ""
        return f" ({counted(count, 'missing cell')}{spellings})" if count else ""

    def _labels(self, strays: list[str] | None = None) -> Finding:
        cells = labels_by_count(self.sheet, self.name)
        if strays is None:
            strays = [cell for cell in cells if cell in PLACEHOLDERS]
            # A dash is a label beside a plus, or where it is the only alternative.
            if "+" in cells or "++" in cells or len(cells) == 2:
                strays = [cell for cell in strays if cell == "?"]
        spellings = {cell_key(cell): " ".join(cell.split()) for cell in cells if cell not in strays}
        labels = [_plain_label(spellings[key], key) for key in sorted(spellings, key=_label_order)]
        variants = sorted(set(cells) - set(strays))
        if len(labels) == 1 and len(variants) > 1:
            reason = f"its cells {listed(variants, 4)} count as one label, since letter case and spacing are ignored"
            return self._left_out(f"{reason}. If they mean different things, rename one")
        if reason := self._why_no_class(labels):
            return self._left_out(reason)
        trained = {cell_key(cell) for cell in labels_by_count(self.sheet, self.name, self.training)}
        if not trained & spellings.keys():
            return self._left_out("it has no value in the training rows")
        distinct, codes = distinct_cells(self.sheet, self.name)
        values = np.array([0 if cell_key(cell) in spellings else np.nan for cell in distinct])[codes]
        summary = f"a class of {len(labels):,}: {listed((label[:30] for label in labels), 4)}"
        return Finding(self.name, Role.CLASS, summary + self._missing_note(values, strays), labels, strays)

    def _why_no_class(self, labels: list[str]) -> str:
        """Why these labels make no class, if they don't."""
        count, rows = len(labels), len(self.sheet)
        if count < 2:
            return "it has one value or none"
        if any(label.startswith(("[", "{")) and label.endswith(("]", "}")) for label in labels) and count > _FEW:
            return "its cells are lists or records"
        if self.is_class:
            most = _MAX_TARGET_LABELS
        elif self.is_target:
            most = min(_MAX_TARGET_LABELS, max(2, rows // 2))
        elif _ID_NAME.fullmatch(self._key):
            most = min(50, rows // 20)
            return f"it is an id, with {count:,} different values" if count > most else ""
        else:
            most = min(_MAX_LABELS, max(2, min(30, rows // 2), rows // 5))
        return f"it has {count:,} different values, such as `{labels[0][:40]}`" if count > most else ""


def _plain_label(label: str, key: str) -> str:
    """Writes a whole number without decimals: the label 1.0 is 1."""
    return key if re.fullmatch(r"-?\d+", key) else label


def _label_order(key: str) -> tuple[float, str]:
    return (float(key) if re.fullmatch(r"[-+]?[0-9]+", key) else np.inf), key
