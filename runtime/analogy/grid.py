"""Images of a 3 by 3 grid, each cell of which may hold a glyph."""

import torch
from torch import Tensor
from torch.nn import functional as F

SIDE, MARGIN = 20, 2
_SHEAR = 0.25


def placed(glyphs: Tensor, cells: Tensor) -> Tensor:
    """A picture of each glyph in its cell, which are numbered row by row."""
    pictures = glyphs.new_zeros(len(glyphs), 1, 3 * SIDE + 2 * MARGIN, 3 * SIDE + 2 * MARGIN)
    by_cell(pictures)[torch.arange(len(glyphs), device=glyphs.device), cells // 3, :, cells % 3] = glyphs
    return pictures


def by_cell(pictures: Tensor) -> Tensor:
    """A view, by picture, cell row, pixel row, cell column and pixel column."""
    return pictures[:, 0, MARGIN:-MARGIN, MARGIN:-MARGIN].view(-1, 3, SIDE, 3, SIDE)


def sheared(glyphs: Tensor, times: Tensor | int) -> Tensor:
    """Leans the last two axes right, by whole pixels. What leaves the cell is lost."""
    rows = torch.arange(SIDE, device=glyphs.device)
    origins = rows - (_SHEAR * ((SIDE - 1) / 2 - rows[:, None])).round().long() * times
    return F.pad(glyphs, (1, 1)).gather(-1, (origins.clamp(-1, SIDE) + 1).expand(glyphs.shape))
