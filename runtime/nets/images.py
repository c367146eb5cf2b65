"""Fixed and random changes to pictures."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lossloom.runtime.nets.layers import Port


def resampled(pictures: Tensor, matrix: Sequence[Tensor], shift: Sequence[Tensor]) -> Tensor:
    """The images under an affine map.

    Each row's 2 by 2 `matrix`, then its `shift`, take a pixel to the one that it shows, counting from the middle.
    """
    a, b, c, d = matrix
    across, down = shift
    height, width = pictures.shape[2:]
    theta = [a, b * (height / width), 2 * across / width, c * (width / height), d, 2 * down / height]
    grid = F.affine_grid(torch.stack(theta, 1).view(-1, 2, 3), list(pictures.shape), align_corners=False)
    return F.grid_sample(pictures, grid, align_corners=False)


class Warp(nn.Module):
    """Turns anticlockwise by degrees, then moves right and down by pixels."""

    def __init__(self, rotate: float, shift: Sequence[float]) -> None:
        super().__init__()
        self.rotate, self.shift = rotate, shift

    def forward(self, pictures: Tensor) -> Tensor:
        is_quarter_turn = self.rotate % 90 == 0 and not any(self.shift)
        if is_quarter_turn and pictures.shape[2] == pictures.shape[3]:
            return pictures.rot90(int(self.rotate // 90), (2, 3))
        angle = math.radians(self.rotate)
        cos, sin = math.cos(angle), math.sin(angle)
        across, down = self.shift
        numbers = cos, -sin, sin, cos, sin * down - cos * across, -sin * across - cos * down
        columns = [pictures.new_full(pictures.shape[:1], number) for number in numbers]
        return resampled(pictures, columns[:4], columns[4:])


class Resize(nn.Module):
    def __init__(self, size: Sequence[int]) -> None:
        super().__init__()
        self.size = tuple(size)

    def forward(self, pictures: Tensor) -> Tensor:
        if self.size[0] <= pictures.shape[2] and self.size[1] <= pictures.shape[3]:
            return F.interpolate(pictures, self.size, mode="area")
        return F.interpolate(pictures, self.size, mode="bilinear")


def greyed(pictures: Tensor) -> Tensor:
    red, green, blue = pictures[:, :3].split(1, 1) if pictures.shape[1] > 2 else [pictures[:, :1]] * 3
    return 0.299 * red + 0.587 * green + 0.114 * blue


def equalised(pictures: Tensor) -> Tensor:
    """Equalises the histogram of each channel."""
    levels = (pictures.detach().clamp(0, 1) * 255).round().long().flatten(2)
    counts = pictures.new_zeros(*levels.shape[:2], 256).scatter_add_(2, levels, pictures.new_ones(levels.shape))
    below = counts.cumsum(2) - counts
    new_levels = below / below.gather(2, levels.amax(2, keepdim=True)).clamp(min=1)
    return new_levels.gather(2, levels).view(pictures.shape)


def recoloured(pictures: Tensor, choice: int, signed: Tensor) -> Tensor:
    """One of the eight colour changes of TrivialAugment, with a strength from -1 to 1 for each row."""
    strength, factor = signed.abs(), 1 + 0.99 * signed
    match choice:
        case 0:  # Brightness
            return pictures * factor
        case 1:  # Saturation
            return torch.lerp(greyed(pictures), pictures, factor)
        case 2:  # Contrast
            return torch.lerp(greyed(pictures).mean((2, 3), keepdim=True), pictures, factor)
        case 3:  # Sharpness
            return torch.lerp(F.avg_pool2d(pictures, 3, 1, 1, count_include_pad=False), pictures, factor)
        case 4:  # Posterise
            step = 2 ** (6 * strength).round()
            return (pictures * 255 / step).floor() * step / 255
        case 5:  # Solarise
            return torch.where(pictures > 1 - strength, 1 - pictures, pictures)
        case 6:  # Autocontrast
            low, high = pictures.amin((2, 3), keepdim=True), pictures.amax((2, 3), keepdim=True)
            return torch.where(high > low, (pictures - low) / (high - low).clamp(min=1e-6), pictures)
    return equalised(pictures)


def trivially_augmented(pictures: Tensor, which: Tensor, signed: Tensor) -> Tensor:
    """One of 14 changes for each row, as TrivialAugment makes: 8 of colour, 5 of geometry, or none."""
    choices = (14 * which).long()
    result = pictures.clone()
    for choice in range(8):
        rows = (choices == choice).nonzero()[:, 0]
        if len(rows):
            result[rows] = recoloured(pictures[rows], choice, signed[rows].view(-1, 1, 1, 1)).clamp(0, 1)
    rows = ((choices >= 8) & (choices < 13)).nonzero()[:, 0]
    if len(rows):
        shear_x, shear_y, across, down, turn = (signed[rows] * (choices[rows] == choice) for choice in range(8, 13))
        cos, sin = (turn * math.pi / 6).cos(), (turn * math.pi / 6).sin()
        shift = across * pictures.shape[3] * 10 / 32, down * pictures.shape[2] * 10 / 32
        result[rows] = resampled(pictures[rows], (cos, 0.3 * shear_x - sin, 0.3 * shear_y + sin, cos), shift)
    return result


class Augment(nn.Module):
    """A random view of each image.

    It is given its random numbers, uniform in [0, 1), so that a view depends only on the seed and the row.
    """

    def __init__(self, crop: float, shift: float, rotate: float, mirror: bool, policy: str, always: bool) -> None:
        super().__init__()
        self.crop, self.shift, self.rotate, self.mirror = crop, shift, rotate, mirror
        self.policy, self.always = policy, always

    def forward(self, pictures: Tensor, noise: Tensor) -> Tensor:
        if not (self.training or self.always):
            return pictures
        area, crop_x, crop_y, across, down, turn, mirror, which, strength = (2 * noise - 1).T
        if self.crop < 1 or self.shift or self.rotate or self.mirror:
            scale = (self.crop + (1 - self.crop) * (area + 1) / 2).sqrt()
            angle = turn * math.radians(self.rotate)
            cos, sin = scale * angle.cos(), scale * angle.sin()
            flip = torch.where(mirror < 0, -1, 1) if self.mirror else 1
            height, width = pictures.shape[2:]
            shift = [
                (1 - scale) * width / 2 * crop_x + self.shift * across,
                (1 - scale) * height / 2 * crop_y + self.shift * down,
            ]
            pictures = resampled(pictures, (flip * cos, -sin, flip * sin, cos), shift)
        return trivially_augmented(pictures, (which + 1) / 2, strength) if self.policy == "trivial" else pictures


def augment(inputs: Sequence[Port], outputs: Sequence[Port], **options: Any) -> nn.Module:
    return Augment(**options)


def warp(inputs: Sequence[Port], outputs: Sequence[Port], **options: Any) -> nn.Module:
    return Warp(**options)


def resize(inputs: Sequence[Port], outputs: Sequence[Port]) -> nn.Module:
    return Resize(outputs[0].shape[1:])
