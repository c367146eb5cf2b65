"""Settles the range of values of the deep PIL images in a data set from Python."""

from collections.abc import Callable, Iterator
from typing import Any

from PIL import Image

from lossloom.compiler.graph.diagram import Box
from lossloom.runtime.data.images.pixel_ranges import learned_columns
from lossloom.runtime.data.images.pixels import Picture, from_pillow
from lossloom.runtime.data.python.samples import wire_values
from lossloom.runtime.data.splits import rows_in
from lossloom.runtime.data.streams import Split
from lossloom.runtime.types import runtime_type
from lossloom.runtime.types.schema import Schemas

# Only a data set that starts with a deep picture is read further.
_FIRST_SEEN, _MAX_SEEN = 4, 2000


def learn_pixel_ranges(box: Box, size: int, sample_at: Callable[[int], Any], schemas: Schemas) -> None:
    """Gives the source its entry of `schemas`, from samples that are for training however the data set is split."""
    wires = [position for position, wire in enumerate(box.cod) if runtime_type(wire).is_picture]
    if box.name in schemas or not wires:
        return
    training = rows_in(Split.TRAIN, size).tolist()

    def pictures(wire: int, count: int) -> Iterator[Picture | None]:
        for index in training[:count]:
            value = wire_values(sample_at(index), box)[wire]
            picture = from_pillow(value) if isinstance(value, Image.Image) else None
            yield None if isinstance(picture, Image.Image) else picture

    deep = [wire for wire in wires if any(picture is not None for picture in pictures(wire, _FIRST_SEEN))]
    if deep:
        schemas[box.name] = [
            learned_columns(pictures(wire, _MAX_SEEN)) if wire in deep else [] for wire in range(len(box.cod))
        ]
