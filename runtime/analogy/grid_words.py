"""The `grid` process: the words of the analogy paper, done exactly. They only make training data."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from lossloom.runtime.analogy.grid import by_cell, sheared
from lossloom.runtime.analogy.shapes import outline
from lossloom.runtime.nets.layers import Port


class GridWord(nn.Module):
    """One exact edit of a grid of shapes: a conversion to the shape `outline`, a shear, or a shift by one cell.

    A shift stops at the edge of the grid.
    """

    def __init__(self, word: str, outline: Tensor | None = None) -> None:
        super().__init__()
        self.kind, _, self.direction = word.partition("_")
        self.outline: Tensor | None
        self.register_buffer("outline", outline, persistent=False)

    def forward(self, pictures: Tensor) -> Tensor:
        result = torch.zeros_like(pictures)
        # Views with the axes (batch, grid row, y, grid column, x).
        old, new = by_cell(pictures), by_cell(result)
        if self.outline is not None:
            is_occupied = old.amax((2, 4), keepdim=True) > 0
            new.copy_(is_occupied * self.outline[:, None])
        elif self.kind == "affine":
            sign = 1 if self.direction == "right" else -1
            new.copy_(sheared(old.transpose(2, 3), sign).transpose(2, 3))
        else:
            axis = 3 if self.direction in ("left", "right") else 1
            first, last = (0, 2) if self.direction in ("right", "down") else (2, 0)
            new.select(axis, 1).copy_(old.select(axis, first))
            new.select(axis, last).copy_(torch.maximum(old.select(axis, 1), old.select(axis, last)))
        return result


def grid(inputs: Sequence[Port], outputs: Sequence[Port], word: str, dir: Path | None) -> nn.Module:
    return GridWord(word, outline(word.removeprefix("to_"), dir) if word.startswith("to_") else None)
