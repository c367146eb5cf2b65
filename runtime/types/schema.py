"""What a source learns from its training split, and a run keeps: each column's scale or names."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass
class Notation:
    """How the training table wrote a column, which holds for every later table. `auto` is where it made no difference.

    A table with no header has its number of columns in `unnamed_columns`.
    """

    decimal: str = "auto"
    date_order: str = "auto"
    missing: list[str] = field(default_factory=list)
    unnamed_columns: int = 0


@dataclass
class Column:
    """A class or a bit has `labels`. A number is stored as (value - `mean`) / `scale`.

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
    """From the JSON of a run, of any format."""
    return {name: [list(map(_read_column, wire)) for wire in wires] for name, wires in stored.items()}


def _read_column(stored: dict[str, Any]) -> Column:
    if notation := stored.get("notation"):
        stored = stored | {"notation": Notation(**notation)}
    return Column(**stored)


def label_key(text: str) -> str:
    """Labels match in any letter case, and `_` matches `-` and a space."""
    return re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])|\s+", " ", unicodedata.normalize("NFC", text).strip().casefold())


def cell_key(cell: str) -> str:
    """As `label_key`, for a table's cell: a spreadsheet may have written the label 1 as 1.0."""
    return label_key(cell[:-2] if cell[-2:] in (".0", ",0") and cell[:-2].lstrip("-").isdecimal() else cell)
