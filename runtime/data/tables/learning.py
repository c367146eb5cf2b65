"""Learns a column's entry of the schema from the training rows of a table."""

from collections.abc import Sequence

import numpy as np

from lossloom.compiler.diagnostics import LossloomError, listed, user_error
from lossloom.runtime.data.tables.cells import distinct_cells, labels_by_count
from lossloom.runtime.data.tables.conventions import Convention, require_readable
from lossloom.runtime.data.tables.dates import DATE_ORDER
from lossloom.runtime.data.tables.numbers import DECIMAL_MARK
from lossloom.runtime.data.tables.sheets import TYPED_CELL, Sheet
from lossloom.runtime.types import RuntimeType
from lossloom.runtime.types.schema import Column, Notation, cell_key

_TRUTHS = (("0", "1"), ("false", "true"), ("no", "yes"), ("n", "y"))
# A spread below this share of the mean is only rounding.
_ROUNDING = 1e-14


def learned(sheet: Sheet, name: str, part: RuntimeType, training: np.ndarray, is_date: bool, is_log: bool) -> Column:
    """Learns one column's labels or scale, and its notation.

    `training` says which rows to learn from. How cells are written is settled on all of them.
    """
    unnamed_columns = 0 if sheet.header.is_written else len(sheet.header.names)
    notation = Notation(missing=list(sheet.reading.missing), unnamed_columns=unnamed_columns)
    column = Column(sheet.name(name), labels=list(part.labels), is_date=is_date, notation=notation)
    if part.is_standardised:
        if is_date:
            notation.date_order, values = _settled(sheet, name, DATE_ORDER)
        else:
            notation.decimal, values = _settled(sheet, name, DECIMAL_MARK)
        known = values[training & ~np.isnan(values)]
        if not len(known):
            raise _empty_column_error(sheet, name)
        _learn_scale(column, known, is_log)
    elif part.label_count:
        labels = labels_by_count(sheet, name, training)
        if not labels and not set(part.labels) & set(distinct_cells(sheet, name)[0]):
            raise _empty_column_error(sheet, name)
        column.labels = column.labels or _label_names(sheet, name, part, labels)
    return column


def _settled(sheet: Sheet, name: str, convention: Convention) -> tuple[str, np.ndarray]:
    readings = convention.readings(sheet, name)
    require_readable(sheet, name, readings, convention.noun)
    choice = convention.settle(sheet, name)
    return choice, readings.under(choice)


def _empty_column_error(sheet: Sheet, name: str) -> LossloomError:
    is_workbook = sheet.column(name).type == TYPED_CELL and ".xls" in sheet.path.name.lower()
    hint = "a formula has no value until a spreadsheet program has saved the file" if is_workbook else ""
    message = f"the column `{sheet.name(name)}` of {sheet.path} has no value in the training rows"
    return user_error("bad-data", message, hint=hint)


def _learn_scale(column: Column, known: np.ndarray, is_log: bool) -> None:
    column.is_whole = bool((known == np.rint(known)).all())
    if is_constant(known):
        column.mean, column.is_constant = float(known[0]), True
        return
    if is_log:
        column.log_centre, column.log_width = _log_scale(known)
        known = column.standardised(known)
    # Dividing by a power of two is exact, and keeps the squares of huge or tiny numbers in range.
    unit = np.ldexp(1.0, np.frexp(np.abs(known).max())[1] - 1)
    column.mean = float((known / unit).mean() * unit)
    column.scale = float((known / unit).std() * unit)


def is_constant(known: np.ndarray) -> bool:
    return bool(np.ptp(known) <= _ROUNDING * abs(known[0]))


def skew_and_kurtosis(values: np.ndarray) -> tuple[float, float]:
    """The skew and the excess kurtosis, which grows with the weight of the tails. Both are 0 for a Gaussian."""
    deviations = values - values.mean()
    deviations /= np.abs(deviations).max() or 1
    deviations /= deviations.std() or 1
    squares = np.square(deviations)
    return float((squares * deviations).mean()), float(np.square(squares).mean() - 3)


def _log_scale(known: np.ndarray) -> tuple[float, float]:
    """The centre and the width of the log scale that makes the values most Gaussian.

    The centre is zero, as for prices, or the median, as for outliers.
    """
    scales = []
    for centre, share in ((0.0, 0.01), (0.0, 0.25), (float(np.median(known)), 0.5)):
        distances = np.abs(known - centre)
        scales.append((centre, float(np.quantile(distances[distances > 0], share))))

    def jarque_bera(scale: tuple[float, float]) -> float:
        centre, width = scale
        skew, kurtosis = skew_and_kurtosis(np.arcsinh((known - centre) / width))
        return skew**2 + kurtosis**2 / 4

    return min(scales, key=jarque_bera)


def _label_names(sheet: Sheet, name: str, part: RuntimeType, labels: Sequence[str]) -> list[str]:
    """The labels of a class that declares none.

    `labels` come rarest first, so the commonest spelling of each wins.
    """
    size = part.label_count
    spellings = {cell_key(cell): cell for cell in labels}
    if len(spellings) > size:  # With no place for it, `NA` is not a label after all.
        labels = [cell for cell in labels if not sheet.reading.is_missing(cell)]
        spellings = {cell_key(cell): cell for cell in labels}
    for standard in (tuple(map(str, range(size))), *(_TRUTHS if size == 2 else ())):
        if set(spellings) <= set(standard):
            return [key if key.isdecimal() else spellings.get(key, key) for key in standard]
    if len(spellings) > size:
        cells, codes = distinct_cells(sheet, name)
        problem = f"is the rarest of {len(spellings)} labels, but `{part}` has {size}"
        hint = f"they are {listed(sorted(spellings.values()))}: correct it, list it in `missing`, or widen the class"
        raise sheet.wrong(name, int(np.argmax(codes == cells.index(labels[0]))), problem, hint)
    return [spellings[key] for key in sorted(spellings, key=lambda key: (int(key) if key.isdecimal() else -1, key))]
