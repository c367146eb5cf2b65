"""Edits of sentences and records, side by side."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from lossloom.runtime.runs.units import Units

_SHOWN = 8
# If this share of rows come back unchanged whatever the target, `put` has collapsed to copying.
COLLAPSED = 0.5


def rewrites(originals: Tensor, edits: Sequence[Tensor], targets: Sequence[str], units: Units) -> dict[str, Any]:
    """Each shown row has its cells and those of each edit, with whether they differ from the original's."""
    from lossloom.runtime.data.columns import decoded

    columns = units.written_columns
    before, *after = (list(zip(*decoded(wire, units.type, columns), strict=True)) for wire in (originals, *edits))

    def differs(old: Any, new: Any, at: int) -> bool:
        is_number = isinstance(old, int | float) and isinstance(new, int | float) and not columns[at].labels
        if is_number:
            return bool(np.ptp(columns[at].standardised(np.array([old, new], float))) > 0.1)
        if columns[at].is_date and old and new:
            return bool(abs(np.datetime64(old) - np.datetime64(new)) / np.timedelta64(1, "D") > 0.1 * columns[at].scale)
        return old != new and old is not None

    def cells(row: Sequence[Any], original: Sequence[Any]) -> list[tuple[str, bool]]:
        shown = ("" if cell is None else f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row)
        return [(text, differs(original[at], row[at], at)) for at, text in enumerate(shown)]

    groups = [
        [
            ("original", cells(original, original)),
            *((name, cells(rows[at], original)) for name, rows in zip(targets, after, strict=True)),
        ]
        for at, original in enumerate(before)
    ]
    copied = sum(not any(changed for _, row in group for _, changed in row) for group in groups) / len(groups)
    return {
        "header": [column.name for column in columns],
        "groups": groups[:_SHOWN],
        "copied": copied,
        "collapsed": copied >= COLLAPSED,
    }
