"""Image wires as pictures."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from lossloom.compiler.graph.types import Type
from lossloom.runtime.files.pictures import MODES

_GUTTER = 0.5


def is_picture(wire: Type) -> bool:
    return wire.kind == "image" and wire.shape[0] in MODES


def grid_of(pictures: Sequence[Tensor], zoom: int) -> Image.Image:
    """A row for each row of the batch and a column for each wire, with grey lines between them."""
    channels, height, width = (max(picture.shape[axis] for picture in pictures) for axis in (1, 2, 3))
    columns = []
    for picture in pictures:
        coloured = picture.expand(-1, min(3, channels), -1, -1) if picture.shape[1] == 1 else picture
        opaque = F.pad(coloured, (0, 0, 0, 0, 0, channels - coloured.shape[1]), value=1)
        cell = F.pad(opaque, (0, width + 1 - picture.shape[3], 0, height + 1 - picture.shape[2]), value=_GUTTER)
        columns.append(torch.cat(list(cell), 1))
    pixels = torch.cat(columns, 2)[:, :-1, :-1].nan_to_num().clamp(0, 1).mul(255).round().byte().permute(1, 2, 0)
    grid = Image.fromarray(pixels.squeeze(2).numpy())
    return grid.resize((grid.width * zoom, grid.height * zoom), Image.Resampling.NEAREST)
