"""Reads a column's cells as labels or sentences."""

import re
from collections.abc import Collection

import numpy as np

from lossloom.runtime.data.tables.sheets import Sheet, missing_key


def distinct_cells(sheet: Sheet, name: str) -> tuple[list[str], np.ndarray]:
    """Each different cell, trimmed, and which of them each row has."""
    key = ("distinct", sheet.name(name))
    if key not in sheet.cache:
        encoded = sheet.texts(name).dictionary_encode().combine_chunks()
        sheet.cache[key] = list(map(_trimmed, encoded.dictionary.to_pylist())), encoded.indices.to_numpy()
    cells, codes = sheet.cache[key]
    return cells, codes


def _trimmed(cell: str) -> str:
    """A cell without spare quotes, or the apostrophe that keeps a spreadsheet from running it."""
    cell = cell.strip()
    return re.sub(r"^\"(.*)\"$|^'([-=+@].*)", r"\1\2", cell) if cell.startswith(('"', "'")) else cell


def labels_by_count(sheet: Sheet, name: str, rows: np.ndarray | slice = slice(None)) -> list[str]:
    """The different cells of these rows that are not missing, rarest first."""
    cells, codes = distinct_cells(sheet, name)
    counts = np.bincount(codes[rows], minlength=len(cells))
    present = [cells[code] for code in np.argsort(counts, kind="stable") if counts[code]]
    labels = {cell for cell in present if not sheet.reading.is_missing(cell)}
    if "na" not in map(missing_key, sheet.reading.missing):
        labels |= _codes_like_missing(labels)
    return [cell for cell in present if cell in labels]


def _codes_like_missing(labels: Collection[str]) -> set[str]:
    """The spellings of a missing cell that are labels in this column.

    `NA` is a label among ones like `EU` and `AS`, and so is `Na` among `Cl` and `K`.
    """
    is_alone = len(labels) < 2 and "EU" not in labels
    if is_alone or {"NO", "YES"} <= set(labels):
        return set()
    for code, twin, relative in (("NA", "[A-Z]{2}", "[A-Z]{2,5}"), ("Na", "[A-Z][a-z]", "[A-Z][a-z]?")):
        has_twin = any(re.fullmatch(twin, label) for label in labels)
        if has_twin and all(re.fullmatch(relative, label) for label in labels):
            return {code}
    return set()


def sentences(sheet: Sheet, name: str) -> list[str]:
    return [cell.strip() for cell in sheet.texts(name).to_pylist()]
