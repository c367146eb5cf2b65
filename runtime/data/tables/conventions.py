"""Settles which of two conventions a table follows, where a cell such as `1,234` or `01/02/2024` could be either."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lossloom.compiler.diagnostics import user_error
from lossloom.runtime.data.tables.sheets import Sheet

UNSETTLED = "auto"
# How much of the rest of a table is asked, when a column's own cells don't say.
_WITNESS_ROWS, _WITNESS_COLUMNS = 2000, 200


@dataclass(frozen=True)
class Readings:
    """A column's `values` under each of the two conventions, with NaN where a cell is missing or doesn't fit.

    `is_plain` says that a program wrote it: every number is as Python or C would print it. `is_percent` marks the
    cells that have a `%`, and `currencies` are the signs that any have.
    """

    values: dict[str, np.ndarray]
    is_filled: np.ndarray
    is_plain: bool = False
    is_percent: np.ndarray | bool = False
    currencies: frozenset[str] = frozenset()

    @cached_property
    def fits(self) -> dict[str, np.ndarray]:
        return {choice: np.isfinite(values) for choice, values in self.values.items()}

    @cached_property
    def is_readable(self) -> np.ndarray:
        first, second = self.fits.values()
        return np.asarray(first | second)

    @cached_property
    def is_ambiguous(self) -> np.ndarray:
        first, second = self.values.values()
        fits_first, fits_second = self.fits.values()
        return np.asarray(fits_first & fits_second & (first != second))

    @property
    def is_stray(self) -> np.ndarray:
        return np.asarray(self.is_filled & ~self.is_readable)

    @cached_property
    def evidence(self) -> str:
        """The convention that more cells fit, if one has more."""
        counts = {choice: np.count_nonzero(fits) for choice, fits in self.fits.items()}
        return max(counts, key=counts.__getitem__) if len(set(counts.values())) > 1 else UNSETTLED

    def under(self, choice: str) -> np.ndarray:
        """The values under one convention. A cell that only fits the other is read by the other."""
        first, second = self.values
        choice, other = (second, first) if choice == second else (first, second)
        return np.where(np.isnan(self.values[choice]), self.values[other], self.values[choice])


@dataclass(frozen=True)
class Convention:
    """A choice between two ways to write a cell: the decimal mark, or the order of day and month.

    `option` names it in `table(...)`. `presumed` may choose for a column that nothing in its table settles.
    """

    option: str
    noun: str
    caveat: str
    parse: Callable[[Sheet, str], Readings]
    presumed: Callable[[Sheet, Readings], str]

    def readings(self, sheet: Sheet, name: str) -> Readings:
        key = (self.option, sheet.name(name))
        if key not in sheet.cache:
            sheet.cache[key] = self.parse(sheet, name)
        readings: Readings = sheet.cache[key]
        return readings

    def settle(self, sheet: Sheet, name: str) -> str:
        """Chooses a column's convention: by the option, else by its cells, else by the other columns.

        It stays `UNSETTLED` if it makes no difference.
        """
        given: str = getattr(sheet.reading, self.option)
        if given != UNSETTLED:
            return given
        readings = self.readings(sheet, name)
        choice = readings.evidence if readings.evidence != UNSETTLED else self.of_table(sheet)
        if choice != UNSETTLED or not readings.is_ambiguous.any():
            return choice
        if (choice := self.presumed(sheet, readings)) != UNSETTLED:
            return choice
        options = " or ".join(f'`{self.option} = "{choice}"`' for choice in readings.values)
        hint = f"say which it is with {options}, or rewrite the column so that it is clear"
        if sheet.reading.is_fixed:
            hint = "the training table didn't settle which, so rewrite the column so that it is clear"
        raise sheet.wrong(name, int(readings.is_ambiguous.argmax()), self.caveat, hint)

    def of_table(self, sheet: Sheet) -> str:
        """The convention that the table's columns agree on, if they do."""
        if self.option not in sheet.cache:
            first_rows = sheet.rows(slice(_WITNESS_ROWS))
            choices = set()
            for name in filter(first_rows.has_single_values, sheet.header.names[:_WITNESS_COLUMNS]):
                readings = self.readings(first_rows, name)
                if readings.is_stray.sum() <= readings.is_readable.sum() // 10:
                    choices.add(readings.evidence)
            choices.discard(UNSETTLED)
            sheet.cache[self.option] = choices.pop() if len(choices) == 1 else UNSETTLED
        choice: str = sheet.cache[self.option]
        return choice


class ConventionReader:
    """Reads one table's columns by settled conventions, batch after batch.

    A cell that can only be read the other way is read that way. But a table that has both such a cell and an ambiguous
    one may have been saved under other settings, and is refused.
    """

    def __init__(self, convention: Convention) -> None:
        self._convention = convention
        self._settled: dict[str, str] = {}
        # The first cell of each kind, by the group of columns that must agree.
        self._contrary: dict[str, str] = {}
        self._ambiguous: dict[str, tuple[Sheet, str]] = {}

    def values(self, sheet: Sheet, name: str, choice: str) -> np.ndarray:
        """A column's values under `choice`, with NaN for a missing cell."""
        convention = self._convention
        readings = convention.readings(sheet, name)
        require_readable(sheet, name, readings, convention.noun)
        if choice == UNSETTLED and self._settled.get(name, UNSETTLED) == UNSETTLED:
            self._settled[name] = convention.settle(sheet, name)
        choice = self._settled.get(name, choice)
        self.require_agreement(sheet, name, choice)
        return readings.under(choice)

    def require_agreement(self, sheet: Sheet, name: str, choice: str) -> None:
        """Refuses a table that has both an ambiguous cell and one that contradicts `choice`."""
        if choice == UNSETTLED:
            return
        option = self._convention.option
        readings = self._convention.readings(sheet, name)
        group = choice if getattr(sheet.reading, option) == UNSETTLED else name
        if group not in self._contrary:
            is_contrary = readings.is_readable & ~readings.fits[choice]
            if is_contrary.any():
                self._contrary[group] = sheet.texts(name)[int(is_contrary.argmax())].as_py()
        if group not in self._ambiguous and readings.is_ambiguous.any():
            index = int(readings.is_ambiguous.argmax())
            self._ambiguous[group] = sheet.rows(slice(index, index + 1)), name
        if group in self._contrary and group in self._ambiguous:
            row, name = self._ambiguous[group]
            message = f"{row.describe(name, 0)} {self._convention.caveat}"
            hint = (
                f"its {option.replace('_', ' ')} was settled as `{choice}`, but it also has {self._contrary[group]!r}: "
                f"rewrite every {self._convention.noun} in the first way"
            )
            raise user_error("bad-data", message, hint=hint)


def require_readable(sheet: Sheet, name: str, readings: Readings, noun: str) -> None:
    is_stray = readings.is_stray
    if is_stray.any():
        index = int(is_stray.argmax())
        is_infinite = any(np.isinf(values[index]) for values in readings.values.values())
        hint = "correct or empty the cell"
        if not sheet.reading.is_fixed:
            hint += '. In a `table(...)`, `missing = "..."` names more spellings of a missing one'
        raise sheet.wrong(name, index, "is not finite" if is_infinite else f"is not a {noun}", hint)
