"""The colour of each type."""

import zlib
from collections.abc import Iterable

from lossloom.compiler.graph.program import Program
from lossloom.compiler.types import Type

INK, PAPER, GREY, PALE = "#1a1a1a", "#ffffff", "#666666", "#dcdcdc"
HIGHLIGHT = "#ffd54a"
# Dark enough for small text on white, and far apart in hue.
_COLOURS = ("#0072b2", "#c44e00", "#00805e", "#a03c96", "#8a6d00")
_SPARE = ("#c2183c", "#4b4bc8", "#557a1e", "#6d4c41", "#00838f")


class Palette:
    """Gives each type a colour. Its name picks one, unless an earlier one of `types` has taken that."""

    def __init__(self, types: Iterable[Type]) -> None:
        self._colours = {"real": GREY}
        for wire in types:
            self.of(wire)

    def of(self, wire: Type) -> str:
        if wire.name not in self._colours:
            first = zlib.crc32(wire.name.encode()) % len(_COLOURS)
            choices = _COLOURS[first:] + _COLOURS[:first] + _SPARE
            taken = list(self._colours.values())[: len(choices) + 1]
            self._colours[wire.name] = next((colour for colour in choices if colour not in taken), choices[0])
        return self._colours[wire.name]


def palette_of(program: Program) -> Palette:
    """One palette for a whole file, so that a type has the same colour in every picture of it."""
    return Palette(wire for box in program.boxes.values() for wire in box.dom + box.cod)
