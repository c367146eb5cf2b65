"""A table's column names, and how a written name finds its column."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from lossloom.compiler.diagnostics import unknown, user_error


def tidy_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").split())


def column_key(name: str) -> str:
    """The form in which names are compared: no letter case, and `_` for any run of spaces and punctuation."""
    folded = tidy_name(name).casefold()
    if folded.isascii():
        return re.sub(r"[\W_]+", "_", folded).strip("_") or folded
    # In many scripts the vowels are marks, which `\w` leaves out.
    kept = "".join(character if unicodedata.category(character)[0] in "LMN" else " " for character in folded)
    return "_".join(kept.split()) or folded


def placeholder_name(position: int) -> str:
    """The name of a column that has none."""
    return f"column_{position + 1}"


class Header:
    """A table's column names. `is_written` says whether the file has a header row at all.

    `names` are all different: a column with no name is `column_3`, and two called `x` are `x (1)` and `x (2)`.
    """

    def __init__(self, cells: Sequence[str], is_written: bool = True) -> None:
        self.cells, self.is_written = cells, is_written
        self._filled_in = [tidy_name(cell) or placeholder_name(position) for position, cell in enumerate(cells)]
        counts, seen = Counter(self._filled_in), Counter[str]()
        self.names: list[str] = []
        for name in self._filled_in:
            seen[name] += 1
            self.names.append(name if counts[name] == 1 else f"{name} ({seen[name]})")

    @cached_property
    def _positions(self) -> list[dict[str, list[int]]]:
        """Three indexes of the columns' positions: by exact name, by case-folded name, and by `column_key`."""
        indexes: list[dict[str, list[int]]] = [defaultdict(list) for _ in range(3)]
        for position, (name, written) in enumerate(zip(self.names, self._filled_in, strict=True)):
            for index, key in zip(indexes, (name, written.casefold(), column_key(written)), strict=True):
                index[key].append(position)
        return indexes

    def candidates(self, name: str) -> list[int]:
        """The columns that match a name most closely: exactly, in another letter case, or by `column_key`."""
        exact, folded, keyed = self._positions
        name = tidy_name(name)
        return exact.get(name) or folded.get(name.casefold()) or keyed.get(column_key(name), [])

    def position(self, name: str, owner: object) -> int:
        positions = self.candidates(name)
        if not positions:
            raise unknown(f"column in {owner} called", name, self.names)
        if len(positions) > 1:
            first, second = positions[:2]
            hint = f"write `{self.names[first]}` or `{self.names[second]}`"
            message = f"columns {first + 1} and {second + 1} of {owner} are both called `{name}`"
            raise user_error("bad-data", message, hint=hint)
        return positions[0]
