"""Image wires as pictures."""

from collections.abc import Iterator, Sequence

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from lossloom.compiler.types import Type
from lossloom.runtime.types import runtime_type

_GUTTER = 0.5
_CHUNK = 256


def is_picture(wire: Type) -> bool:
    return runtime_type(wire).is_picture


def _strips(pictures: Sequence[Tensor]) -> Tensor:
    """Each row's pictures side by side as bytes, with channels last, and a grey line below."""
    channels, height, width = (max(picture.shape[axis] for picture in pictures) for axis in (1, 2, 3))
    cells = []
    for picture in pictures:
        coloured = picture.expand(-1, min(3, channels), -1, -1) if picture.shape[1] == 1 else picture
        opaque = F.pad(coloured, (0, 0, 0, 0, 0, channels - coloured.shape[1]), value=1)
        cells.append(F.pad(opaque, (0, width + 1 - picture.shape[3], 0, height + 1 - picture.shape[2]), value=_GUTTER))
    return torch.cat(cells, 3)[..., :-1].nan_to_num().clamp_(0, 1).mul_(255).round_().byte().permute(0, 2, 3, 1)


def _zoomed(pixels: Tensor, zoom: int) -> Image.Image:
    grid = Image.fromarray(pixels[:-1].squeeze(2).numpy())
    return grid.resize((grid.width * zoom, grid.height * zoom), Image.Resampling.NEAREST)


def grid_of(pictures: Sequence[Tensor], zoom: int) -> Image.Image:
    """A row for each row of the batch and a column for each wire, with grey lines between them."""
    return _zoomed(_strips(pictures).flatten(0, 1), zoom)


def rows_of_grid(pictures: Sequence[Tensor], zoom: int) -> Iterator[Image.Image]:
    for chunk in zip(*(picture.split(_CHUNK) for picture in pictures), strict=True):
        yield from (_zoomed(strip, zoom) for strip in _strips(chunk).contiguous())
