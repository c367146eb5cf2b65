"""Edits of sentences and records, side by side."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from lossloom.runtime.runs.units import Units
from lossloom.runtime.types.schema import Column

_SHOWN = 8
# If this share of rows come back unchanged whatever the target, `put` has collapsed to copying.
COLLAPSED = 0.5


def rewrites(originals: Tensor, edits: Sequence[Tensor], targets: Sequence[str], units: Units) -> dict[str, Any]:
    """A table of original rows and their edits. Each cell comes with whether it differs from the original."""
    from lossloom.runtime.data.columns import decoded

    columns = units.written_columns
    before, *after = (list(zip(*decoded(wire, units.type, columns), strict=True)) for wire in (originals, *edits))

    def marked(row: Sequence[Any], original: Sequence[Any]) -> list[tuple[str, bool]]:
        cells = zip(original, row, columns, strict=True)
        return [(_shown(new), _differs(old, new, column)) for old, new, column in cells]

    groups = []
    for place, original in enumerate(before):
        edited = [(target, marked(rows[place], original)) for target, rows in zip(targets, after, strict=True)]
        groups.append([("original", marked(original, original)), *edited])
    copied = sum(not any(changed for _, row in group for _, changed in row) for group in groups) / len(groups)
    return {
        "header": [column.name for column in columns],
        "groups": groups[:_SHOWN],
        "copied": copied,
        "collapsed": copied >= COLLAPSED,
    }


def _shown(cell: Any) -> str:
    if cell is None:
        return ""
    return f"{cell:.4g}" if isinstance(cell, float) else str(cell)


def _differs(old: Any, new: Any, column: Column) -> bool:
    """Numbers and dates differ if they are more than a tenth of their column's spread apart."""
    if isinstance(old, int | float) and isinstance(new, int | float) and not column.labels:
        return bool(np.ptp(column.standardised(np.array([old, new], float))) > 0.1)
    if column.is_date and old and new:
        days = abs(np.datetime64(old) - np.datetime64(new)) / np.timedelta64(1, "D")
        return bool(days > 0.1 * column.scale)
    return old != new and old is not None
