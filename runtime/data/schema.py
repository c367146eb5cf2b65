"""What a source learns from its training split, and a run keeps: each column's scale or names."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Column:
    """A number is stored as (value - `mean`) / `scale`. A class or a bit has `labels`."""

    name: str
    mean: float = 0.0
    scale: float = 1.0
    labels: list[str] = field(default_factory=list)
    is_whole: bool = False


# By source and wire. A wire has several columns if it is a record or a vector.
Schemas = dict[str, list[list[Column]]]


def read_schemas(stored: Mapping[str, Any]) -> Schemas:
    """From the JSON of a run, of any format."""
    return {name: [[Column(**column) for column in wire] for wire in wires] for name, wires in stored.items()}


def label_key(text: str) -> str:
    """Labels match in any letter case, and `_` matches `-` and a space."""
    return re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])|\s+", " ", unicodedata.normalize("NFC", text).strip().casefold())
