"""Pictures of one coloured shape on black, after appendix C.1 of the pattern-language paper."""

import torch
from torch import Tensor

from lossloom.compiler.graph.diagram import Box, Spec
from lossloom.compiler.types import Type
from lossloom.compiler.words.sources import SPRITE_COLOURS, SPRITE_SHAPES
from lossloom.runtime.data.splits import Context, Splits
from lossloom.runtime.data.streams import Generated, Rows, block_rows
from lossloom.runtime.rng import RngKey, generator

# Lengths are in pixels of a 32 by 32 picture, and colours on a scale to 255.
_SIDE = 32
_LENGTHS = (5, 27)
_HUE_SPREAD = 8
_BRIGHTNESS = (64, 255)


def sprites(box: Box, spec: Spec, context: Context) -> Splits:
    picture, *classes = box.cod
    device = context.device
    labels = [
        _labels(wire, names).to(device) for wire, names in zip(classes, (SPRITE_SHAPES, SPRITE_COLOURS), strict=False)
    ]

    def make(key: RngKey, rows: int) -> Rows:
        rng = generator(key)
        shape, colour = torch.from_numpy(rng.integers(3, size=(2, rows))).to(device)
        ranges = [_LENGTHS] * 4 + [(-_HUE_SPREAD, _HUE_SPREAD)] + [_BRIGHTNESS] * 2
        lows, highs = zip(*ranges, strict=True)
        numbers = torch.from_numpy(rng.uniform(lows, highs, (rows, 7))).float().to(device)
        offset, saturation, value = numbers[:, 4:].T / 255
        paint = _rgb(colour / 3 + offset, saturation, value)
        pictures = paint[:, :, None, None] * _coverage(shape, numbers[:, :4], *picture.shape[1:])[:, None]
        return pictures, *(table[drawn] for table, drawn in zip(labels, (shape, colour), strict=False))

    source = Generated(make, block_rows(picture.size) * (1 if device.type == "cpu" else 16))
    return Splits(source, source)


def _labels(wire: Type, names: tuple[str, ...]) -> Tensor:
    """The wire's label number for each name.

    Labels go by name where the type uses these names, in any order, and else by position.
    """
    labels = [label.lower() for label in wire.labels]
    others = iter([position for position in range(3) if not labels or labels[position] not in names])
    return torch.tensor([labels.index(name) if name in labels else next(others) for name in names])


def _rgb(hue: Tensor, saturation: Tensor, value: Tensor) -> Tensor:
    sector = (torch.tensor([5.0, 3.0, 1.0], device=hue.device) + 6 * hue[:, None]) % 6
    return value[:, None] * (1 - saturation[:, None] * torch.minimum(sector, 4 - sector).clamp(0, 1))


def _coverage(shape: Tensor, geometry: Tensor, height: int, width: int) -> Tensor:
    """How much of each pixel the shape covers, from the distance to its outline."""
    centre_x, centre_y, across, down = geometry.T[:, :, None, None]
    a, b = across / 2, down / 2
    x = ((torch.arange(width, device=shape.device) + 0.5) * (_SIDE / width) - centre_x).abs()
    y = (torch.arange(height, device=shape.device)[:, None] + 0.5) * (_SIDE / height) - centre_y
    radius = torch.hypot(x / a, y / b).clamp(min=1e-3)
    ellipse = radius * (radius - 1) / torch.hypot(x / a**2, y / b**2).clamp(min=1e-6)
    rectangle = torch.maximum(x - a, y.abs() - b)
    triangle = torch.maximum((2 * b * x - a * (y + b)) / torch.hypot(2 * b, a), y.abs() - b)
    kind = shape[:, None, None]
    distance = torch.where(kind == 0, ellipse, torch.where(kind == 1, rectangle, triangle))
    return (0.5 - distance * (min(height, width) / _SIDE)).clamp(0, 1)
