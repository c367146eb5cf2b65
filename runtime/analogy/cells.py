"""The `cells` architecture, which treats a picture of one object as a patch of pixels and its cell on a grid."""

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
    """An input layer that gives the sum of all cells' patches, then each cell's share of the total intensity."""

    def forward(self, pictures: Tensor) -> Tensor:
        inner = pictures[:, :, self.top : self.top + self.rows * self.side]
        inner = inner[..., self.left : self.left + self.columns * self.side]
        by_row = inner.unflatten(2, (self.rows, self.side))  # [batch, channels, rows, side, width]
        patch = by_row.sum(2).unflatten(3, (self.columns, self.side)).sum(3)
        intensity = by_row.sum((1, 3)).unflatten(2, (self.columns, self.side)).sum(3).flatten(1)
        shares = intensity / intensity.sum(1, keepdim=True).clamp(min=1e-3)
        return torch.cat([patch.flatten(1), shares], 1)


class CellPainter(Grid):
    """An output head that draws one patch, and chooses its cell by a softmax."""

    def __init__(self, width: int, port: Port, side: int) -> None:
        super().__init__(port, side)
        self.what, self.where = nn.Linear(width, self.patch_size), nn.Linear(width, self.count)
        self.is_image = port.is_image
        self.sharpness = math.sqrt(self.count)

    def forward(self, code: Tensor) -> Tensor:
        patch = self.what(code)
        if self.is_image:
            # A clamp with a straight-through gradient. Unlike a sigmoid, it reaches 0 and 1 exactly.
            patch = patch + (patch.clamp(0, 1) - patch).detach()
        where = (self.sharpness * self.where(code)).softmax(1).view(-1, 1, self.rows, 1, self.columns, 1)
        cells = where * patch.view(-1, self.channels, 1, self.side, 1, self.side)
        return F.pad(cells.flatten(4).flatten(2, 3), self.margins)


def cells(inputs: Sequence[Port], outputs: Sequence[Port], side: int, hidden: Sequence[int]) -> nn.Module:
    """An MLP with a `CellReader` for each input picture and a `CellPainter` for each output picture."""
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
            nn.init.orthogonal_(layer.weight)  # Full rank, so a linear encoder starts by losing nothing.
    return Funnel(readers, hidden_layers(widths, Style()), heads)
