"""What a source learns from its training split, and a run keeps: each column's scale or names."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass
class Notation:
    """How the training table wrote a column's cells. Later tables are read in the same way.

    A field is `auto` if the training table didn't decide it.
    A table with no header has its number of columns in `unnamed_columns`.
    """

    decimal: str = "auto"
    date_order: str = "auto"
    missing: list[str] = field(default_factory=list)
    unnamed_columns: int = 0


@dataclass
class Column:
    """How one column of data is encoded on a wire.

    A class or a bit has `labels`. A number is stored as (value - `mean`) / `scale`.
    With a `log_width`, that value is first asinh((cell - `log_centre`) / `log_width`), a logarithm that also takes zero
    and negative numbers. A date's value is in days since 1970. A run of format 1 has no `notation`.
    """

    name: str
    mean: float = 0.0
    scale: float = 1.0
    labels: list[str] = field(default_factory=list)
    is_whole: bool = False
    is_constant: bool = False
    is_date: bool = False
    log_centre: float = 0.0
    log_width: float = 0.0
    notation: Notation | None = None

    def standardised(self, numbers: np.ndarray) -> np.ndarray:
        """Numbers in the column's units, as a wire carries them."""
        if self.log_width:
            numbers = np.arcsinh((numbers - self.log_centre) / self.log_width)
        return np.asarray((numbers - self.mean) / self.scale)

    def in_units(self, standardised: np.ndarray | float) -> np.ndarray:
        """The inverse of `standardised`."""
        numbers = np.asarray(standardised, np.float64) * self.scale + self.mean
        with np.errstate(over="ignore"):
            return np.sinh(numbers) * self.log_width + self.log_centre if self.log_width else numbers


# By source and wire. A wire has several columns if it is a record or a vector.
Schemas = dict[str, list[list[Column]]]


def read_schemas(stored: Mapping[str, Any]) -> Schemas:
    """The schemas in a run's JSON, of any format version."""
    return {name: [list(map(_read_column, wire)) for wire in wires] for name, wires in stored.items()}


def _read_column(stored: dict[str, Any]) -> Column:
    if notation := stored.get("notation"):
        stored = stored | {"notation": Notation(**notation)}
    return Column(**stored)


def label_key(text: str) -> str:
    """The form in which labels are compared: in any letter case, and with `_`, `-` and a space alike."""
    folded = unicodedata.normalize("NFC", text).strip().casefold()
    # `_` and `-` are separators only between letters or digits, so -1 keeps its sign.
    return re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])|\s+", " ", folded)


def cell_key(cell: str) -> str:
    """As `label_key`, for a table's cell: a spreadsheet may have written the label 1 as 1.0."""
    is_integer_as_float = cell[-2:] in (".0", ",0") and cell[:-2].lstrip("-").isdecimal()
    return label_key(cell[:-2] if is_integer_as_float else cell)
