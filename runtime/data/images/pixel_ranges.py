"""A data set's range of pixel values, as the columns that a run stores for its picture wire."""

from collections.abc import Iterable, Sequence

import numpy as np

from lossloom.runtime.data.images.depths import PixelRange, extremes, settled_range
from lossloom.runtime.data.images.pixels import Picture, Ranges, kind_of
from lossloom.runtime.types.schema import Column

# It marks a data set with no deeper picture. A run of format 1 has no column at all.
_EIGHT_BITS = "8 bits"


def learned_columns(pictures: Iterable[Picture | None]) -> list[Column]:
    """Learns a range from the training pictures, for integers and for floats. None stands for an 8-bit picture."""
    values: dict[str, list[set[float]]] = {}
    has_bytes = False
    for picture in pictures:
        if isinstance(picture, np.ndarray):
            values.setdefault(kind_of(picture), []).append(extremes(picture[..., :3]))
        else:
            has_bytes = True
    columns = []
    for kind, outermost in values.items():
        # Zero is black in a picture of 8 bits, so beside one it is black in all.
        black, white = settled_range(outermost, is_whole=kind == "integer", keeps_zero=has_bytes)
        columns.append(Column(kind, mean=black, scale=white - black))
    return columns or [Column(_EIGHT_BITS)]


def ranges_in(columns: Sequence[Column]) -> Ranges:
    deep = (column for column in columns if column.name in ("integer", "float"))
    return {column.name: PixelRange(column.mean, column.mean + column.scale) for column in deep}
