"""Finds a table's header among its first rows, and its columns by name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from lossloom.compiler.diagnostics import fault, unknown

# How far down a header may stand.
FIRST_ROWS = 100


@lru_cache(4096)
def column_key(name: str) -> str:
    """Letter case doesn't count, and `_` matches any run of spaces, hyphens and punctuation."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFC", name).casefold()).strip("_")


def matches(row: Sequence[str], wanted: Sequence[str]) -> int:
    return len({*map(column_key, row)} & {*map(column_key, wanted)})


def header_row(rows: Sequence[Sequence[str]], wanted: Sequence[str]) -> int:
    """Of the rows as wide as the table, the first with most of the `wanted` names. A title has too few cells."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    widths = Counter(count for count in filled if count)
    usual = max(widths, key=lambda count: (widths[count], count), default=0)
    wide = [at for at, count in enumerate(filled) if count and count >= min(usual, max(2, usual - 1))] or [0]
    return max(wide, key=lambda at: matches(rows[at], wanted) if rows else 0)


def position_of(name: str, header: Sequence[str], owner: object) -> int:
    exact = [at for at, found in enumerate(header) if found.strip() == name]
    places = exact or [at for at, found in enumerate(header) if column_key(found) == column_key(name)]
    if not places:
        raise unknown(f"column in {owner} called", name, [found.strip() for found in header if found.strip()])
    if places[1:]:
        raise fault("bad-data", f"columns {places[0] + 1} and {places[1] + 1} of {owner} are both called `{name}`")
    return places[0]
