"""Splits a picture into its objects."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from lossloom.compiler.graph.program import Analogy

_INK, _FAINT = 0.3, 0.02
_TOUCHING = np.ones((3, 3), bool)


def objects_in(picture: Tensor, analogy: Analogy) -> Tensor:
    """Splits a picture into a batch of pictures with one object each.

    Strokes are connected components, and those in one cell or within `gap` pixels are one object.
    """
    pixels = picture[0].numpy()
    ink = pixels > _INK
    if analogy.cell:
        # Cutting at the cells' borders parts neighbours that touch.
        rows, columns = (
            ((np.arange(side) - side % analogy.cell // 2) // analogy.cell).clip(0, side // analogy.cell - 1)
            for side in ink.shape
        )
        regions = 1 + rows[:, None] * len(columns) + columns
    else:
        regions = ndimage.label(ndimage.maximum_filter(ink, 2 * analogy.gap + 1), _TOUCHING)[0]
    # A stroke's soft edge stays, and the specks that JPEG leaves elsewhere go.
    strokes, _ = ndimage.label(pixels > _FAINT, _TOUCHING)
    kept = pixels * (np.isin(strokes, strokes[ink]) & ndimage.maximum_filter(ink, 3))
    objects = [kept * (regions == region) for region in np.unique(regions[ink])]
    return torch.from_numpy(np.array(objects, np.float32).reshape(-1, *picture.shape))
