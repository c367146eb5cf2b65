"""The words of the analogy paper, done exactly on pictures of a 3 by 3 grid. They only make training data."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

SIDE, MARGIN = 20, 2
_SHEAR = 0.25


def placed(glyphs: Tensor, cells: Tensor) -> Tensor:
    """A picture of each glyph in its cell, which are numbered row by row."""
    pictures = glyphs.new_zeros(len(glyphs), 1, 3 * SIDE + 2 * MARGIN, 3 * SIDE + 2 * MARGIN)
    _cells(pictures)[torch.arange(len(glyphs), device=glyphs.device), cells // 3, :, cells % 3] = glyphs
    return pictures


def _cells(pictures: Tensor) -> Tensor:
    """A view, by picture, cell row, pixel row, cell column and pixel column."""
    return pictures[:, 0, MARGIN:-MARGIN, MARGIN:-MARGIN].view(-1, 3, SIDE, 3, SIDE)


def sheared(glyphs: Tensor, times: Tensor | int) -> Tensor:
    """Leans the last two axes right, by whole pixels. What leaves the cell is lost."""
    rows = torch.arange(SIDE, device=glyphs.device)
    origins = rows - (_SHEAR * ((SIDE - 1) / 2 - rows[:, None])).round().long() * times
    return F.pad(glyphs, (1, 1)).gather(-1, (origins.clamp(-1, SIDE) + 1).expand(glyphs.shape))


class GridWord(nn.Module):
    """A conversion needs the `outline` that it gives. A shift stops at the edge of the grid."""

    def __init__(self, word: str, outline: Tensor | None = None) -> None:
        super().__init__()
        self.kind, _, self.way = word.partition("_")
        self.outline: Tensor | None
        self.register_buffer("outline", outline, persistent=False)

    def forward(self, pictures: Tensor) -> Tensor:
        result = torch.zeros_like(pictures)
        old, new = _cells(pictures), _cells(result)
        if self.outline is not None:
            new.copy_((old.amax((2, 4), keepdim=True) > 0) * self.outline[:, None])
        elif self.kind == "affine":
            new.copy_(sheared(old.transpose(2, 3), 1 if self.way == "right" else -1).transpose(2, 3))
        else:
            axis, (first, last) = (
                3 if self.way in ("left", "right") else 1,
                (0, 2) if self.way in ("right", "down") else (2, 0),
            )
            new.select(axis, 1).copy_(old.select(axis, first))
            new.select(axis, last).copy_(torch.maximum(old.select(axis, 1), old.select(axis, last)))
        return result
