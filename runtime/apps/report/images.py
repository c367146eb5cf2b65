"""Draws batches of image tensors as a grid, in a Pillow image."""

from collections.abc import Iterator, Sequence

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from lossloom.compiler.types import Type
from lossloom.runtime.types import runtime_type

_LINE_GREY = 0.5
_CHUNK_ROWS = 256


def is_picture(wire: Type) -> bool:
    return runtime_type(wire).is_picture


def _strips(pictures: Sequence[Tensor]) -> Tensor:
    """Each row's pictures side by side as bytes, with channels last, and a grey line below."""
    channels, height, width = (max(picture.shape[axis] for picture in pictures) for axis in (1, 2, 3))
    cells = []
    for picture in pictures:
        coloured = picture.expand(-1, min(3, channels), -1, -1) if picture.shape[1] == 1 else picture
        opaque = F.pad(coloured, (0, 0, 0, 0, 0, channels - coloured.shape[1]), value=1)
        right, below = width + 1 - picture.shape[3], height + 1 - picture.shape[2]
        cells.append(F.pad(opaque, (0, right, 0, below), value=_LINE_GREY))
    strips = torch.cat(cells, dim=3)[..., :-1]  # No line follows the last column.
    pixels = strips.nan_to_num().clamp_(0, 1).mul_(255).round_().byte()
    return pixels.permute(0, 2, 3, 1)


def _to_image(pixels: Tensor, zoom: int) -> Image.Image:
    """A Pillow image of one or more strips, without the last line, enlarged `zoom` times."""
    grid = Image.fromarray(pixels[:-1].squeeze(2).numpy())
    return grid.resize((grid.width * zoom, grid.height * zoom), Image.Resampling.NEAREST)


def grid_of(pictures: Sequence[Tensor], zoom: int) -> Image.Image:
    """A grid with a row for each sample and a column for each wire, and grey lines between them."""
    return _to_image(_strips(pictures).flatten(0, 1), zoom)


def rows_of_grid(pictures: Sequence[Tensor], zoom: int) -> Iterator[Image.Image]:
    """Each row of `grid_of` as an image of its own."""
    for chunk in zip(*(picture.split(_CHUNK_ROWS) for picture in pictures), strict=True):
        yield from (_to_image(strip, zoom) for strip in _strips(chunk).contiguous())
