"""The `grid` process: an exact edit of the shape in a grid of cells."""

from collections.abc import Sequence
from pathlib import Path

from torch import nn

from lossloom.runtime.data.images.shapes import outline
from lossloom.runtime.nets.grid import GridWord
from lossloom.runtime.nets.layers import Port


def grid(inputs: Sequence[Port], outputs: Sequence[Port], word: str, dir: Path | None) -> nn.Module:
    return GridWord(word, outline(word.removeprefix("to_"), dir) if word.startswith("to_") else None)
