"""Reads and draws a picture of one object on a centred grid, as what it looks like and where it is."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lossloom.runtime.nets.layers import Port, Style, hidden_layers, linear_head
from lossloom.runtime.nets.networks import Funnel


class Grid(nn.Module):
    """The geometry of a centred grid of square cells, each `side` pixels wide."""

    def __init__(self, port: Port, side: int) -> None:
        super().__init__()
        self.side = side
        self.channels, height, width = port.shape
        self.rows, self.columns = height // side, width // side
        self.top, self.left = height % side // 2, width % side // 2
        self.margins = self.left, width % side - self.left, self.top, height % side - self.top
        self.patch_size = self.channels * side * side
        self.count = self.rows * self.columns


class CellReader(Grid):
    """Gives the cells laid on top of one another, then each cell's share of the ink."""

    def forward(self, pictures: Tensor) -> Tensor:
        inner = pictures[:, :, self.top : self.top + self.rows * self.side]
        inner = inner[..., self.left : self.left + self.columns * self.side]
        by_row = inner.unflatten(2, (self.rows, self.side))
        what = by_row.sum(2).unflatten(3, (self.columns, self.side)).sum(3)
        ink = by_row.sum((1, 3)).unflatten(2, (self.columns, self.side)).sum(3).flatten(1)
        return torch.cat([what.flatten(1), ink / ink.sum(1, keepdim=True).clamp(min=1e-3)], 1)


class CellPainter(Grid):
    """Draws one patch, and chooses its cell by a softmax."""

    def __init__(self, width: int, port: Port, side: int) -> None:
        super().__init__(port, side)
        self.what, self.where = nn.Linear(width, self.patch_size), nn.Linear(width, self.count)
        self.is_image = port.is_image
        self.sharpness = math.sqrt(self.count)

    def forward(self, code: Tensor) -> Tensor:
        patch = self.what(code)
        if self.is_image:
            # Unlike a sigmoid, this reaches 0 and 1 exactly. The gradient passes as if it weren't there.
            patch = patch + (patch.clamp(0, 1) - patch).detach()
        where = (self.sharpness * self.where(code)).softmax(1).view(-1, 1, self.rows, 1, self.columns, 1)
        cells = where * patch.view(-1, self.channels, 1, self.side, 1, self.side)
        return F.pad(cells.flatten(4).flatten(2, 3), self.margins)


def cells(inputs: Sequence[Port], outputs: Sequence[Port], side: int, hidden: Sequence[int]) -> nn.Module:
    """The `cells` architecture."""
    readers = [CellReader(port, side) if port.is_picture else nn.Flatten() for port in inputs]
    width = 0
    for reader, port in zip(readers, inputs, strict=True):
        width += reader.patch_size + reader.count if isinstance(reader, CellReader) else port.size
    widths = [width, *hidden]
    heads = [
        CellPainter(widths[-1], port, side) if port.is_picture else linear_head(widths[-1], port) for port in outputs
    ]
    for layer in nn.ModuleList(heads).modules():
        if isinstance(layer, nn.Linear):
            nn.init.orthogonal_(layer.weight)  # So that a linear code starts with nothing lost.
    return Funnel(readers, hidden_layers(widths, Style()), heads)
