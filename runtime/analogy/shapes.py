"""The shapes that stand on the analogy grid: read from a folder, or drawn."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lossloom.compiler.diagnostics import user_error
from lossloom.runtime.analogy.grid import SIDE
from lossloom.runtime.data.images.pixels import fitted, is_picture_file, open_picture

_STROKE = 1.6
_CHARACTERS = 16


def _outlines() -> dict[str, Tensor]:
    """The four outline shapes, each filling its cell but for a pixel.

    `depth` is the distance inside the outline, at eight samples a pixel.
    """
    axis = (torch.arange(8 * SIDE) + 0.5) / 8 - SIDE / 2
    y, x = axis[:, None], axis[None].abs()
    half = SIDE / 2 - 1
    triangle = torch.minimum(half - y, (y + half - 2 * x) / 5**0.5)
    depths = {
        "circle": half - torch.hypot(x, y),
        "delta": triangle.flip(0),
        "square": half - torch.maximum(x, y.abs()),
        "triangle": triangle,
    }
    return {name: F.avg_pool2d(((depth > 0) & (depth < _STROKE))[None].float(), 8)[0] for name, depth in depths.items()}


def drawn(curves: Tensor) -> Tensor:
    """Glyphs from quadratic Bezier curves in the unit square, given as (glyph, curve, control point, y and x)."""
    t = torch.linspace(0, 1, 24)[:, None]
    points = torch.einsum("tc,gkca->gkta", torch.cat([(1 - t) ** 2, 2 * t * (1 - t), t**2], 1), curves).flatten(1, 2)
    low, high = points.amin(1, keepdim=True), points.amax(1, keepdim=True)
    points = (points - (low + high) / 2) / (high - low).amax(2, keepdim=True) * (SIDE - 4) + (SIDE - 1) / 2
    pixels = torch.cartesian_prod(*[torch.arange(float(SIDE))] * 2)
    distances = torch.cat([torch.cdist(pixels[None], chunk).amin(2) for chunk in points.split(256)])
    return (_STROKE / 2 + 0.45 - distances).clamp(0, 1).view(-1, SIDE, SIDE)


@lru_cache(4)
def characters(count: int, seed: int) -> Tensor:
    """Made-up characters of one to four strokes: sweeping ones, gentle ones, and upright or level lines."""
    rng = np.random.default_rng(seed)
    curves = rng.uniform(size=(count, 4, 3, 2))
    is_ruled = rng.uniform(size=(count, 4)) < rng.uniform(size=(count, 1))
    is_level = rng.uniform(size=(count, 4)) < 0.5
    for axis, rows in enumerate((is_ruled & is_level, is_ruled & ~is_level)):
        curves[rows, 2, axis] = curves[rows, 0, axis] + rng.normal(0, 0.04, rows.sum())
    bend = np.where(is_ruled, 0.1, rng.uniform(0.3, 2, (count, 4)))[..., None]
    curves[:, :, 1] = (curves[:, :, 0] + curves[:, :, 2]) / 2 + bend * (curves[:, :, 1] - 0.5)
    for extra, chance in ((1, 0.1), (2, 0.3), (3, 0.5)):
        unused = rng.uniform(size=count) < chance
        curves[unused, extra] = curves[unused, 0]
    return drawn(torch.from_numpy(curves).float())


def question_mark() -> Tensor:
    hook = [[(0.2, 0.2), (-0.15, 0.5), (0.2, 0.8)], [(0.2, 0.8), (0.45, 0.75), (0.5, 0.5)]]
    return drawn(torch.tensor([[*hook, [(0.5, 0.5), (0.6, 0.5), (0.7, 0.5)], [(0.95, 0.5), (1, 0.5), (1, 0.5)]]]))[0]


def shapes_in(folder: Path | None) -> dict[str, Tensor]:
    """A folder's shapes by name, light on dark and in alphabetical order.

    With no folder, they are four outlines and sixteen made-up characters.
    """
    if folder is None:
        boldest = sorted(characters(8 * _CHARACTERS, 0), key=lambda glyph: -float(glyph.sum()))[:_CHARACTERS]
        return {f"character_{number:02}": glyph for number, glyph in enumerate(boldest)} | _outlines()
    paths = sorted(path for path in folder.glob("*") if is_picture_file(Path(path.name)))
    if not paths:
        raise user_error(
            "missing-file", f"there are no pictures in {folder}", hint="name a folder with one for each shape"
        )
    shapes = {}
    for path in paths:
        glyph = fitted(open_picture(path, path, 1), SIDE, SIDE)[0] / 255
        glyph = 1 - glyph if glyph.median() > 0.5 else glyph
        if glyph.max() < 0.5:
            raise user_error("bad-data", f"{path} is blank")
        shapes[path.stem.lower()] = glyph * (glyph > 0.03)
    return dict(sorted(shapes.items()))


def outline(name: str, folder: Path | None) -> Tensor:
    """What a conversion gives: the folder's own picture of that name, if it has one."""
    return (_outlines() | (shapes_in(folder) if folder else {}))[name]
