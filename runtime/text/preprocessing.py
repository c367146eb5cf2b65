"""An image model's own preprocessing, as tensor operations that a gradient passes through."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

Size = tuple[int, int]
_INTERPOLATIONS = {Image.Resampling.NEAREST: "nearest-exact", Image.Resampling.BILINEAR: "bilinear"}
# From this size on, ConvNeXt's processor, which ResNets share, no longer crops.
_UNCROPPED_SIDE = 384


class Resizing(NamedTuple):
    """A resize to `scaled`, and then a centre crop to `cropped`."""

    scaled: Size
    cropped: Size
    interpolation: str = "bilinear"
    # Where an odd number of pixels is cut, transformers rounds the offset down, and torchvision to even.
    round_offset: Callable[[float], int] = math.floor

    def matrix(self, axis: int, length: int) -> Tensor:
        """The resize and crop along one axis, as a matrix. Unlike `interpolate`, it has a backward on every device."""
        identity = torch.eye(length, device="cpu")[None, None]
        antialias = self.interpolation != "nearest-exact"
        weights = F.interpolate(identity, (self.scaled[axis], length), mode=self.interpolation, antialias=antialias)
        excess = self.scaled[axis] - self.cropped[axis]
        offset = self.round_offset(excess / 2)
        return F.pad(weights[0, 0], (0, 0, -offset, offset - excess)).to(torch.get_default_device())


class Preprocessing(nn.Module):
    """From an image in [0, 1] to a model's `pixel_values`. A colour becomes `mixing @ colour + black`."""

    mixing: Tensor
    black: Tensor
    height_matrix: Tensor | None
    width_matrix: Tensor | None

    def __init__(self, mixing: Tensor, black: Tensor, resizing: Resizing | None, size: Size) -> None:
        super().__init__()
        self.register_buffer("mixing", mixing, persistent=False)
        self.register_buffer("black", black.view(-1, 1, 1), persistent=False)
        if resizing and resizing.scaled == resizing.cropped == size:
            resizing = None
        self.register_buffer("height_matrix", resizing.matrix(0, size[0]) if resizing else None, persistent=False)
        self.register_buffer("width_matrix", resizing.matrix(1, size[1]).T if resizing else None, persistent=False)
        self._overshoots = resizing is not None and resizing.interpolation == "bicubic"

    def forward(self, images: Tensor) -> Tensor:
        if self.height_matrix is not None and self.width_matrix is not None:
            images = self._clamp(images @ self.width_matrix)
            images = self._clamp(self.height_matrix @ images)
        pixels = torch.einsum("oc,bchw->bohw", self.mixing, images.expand(-1, 3, -1, -1)) + self.black
        return pixels.contiguous(memory_format=torch.channels_last)

    def _clamp(self, images: Tensor) -> Tensor:
        """Clamps the overshoot of bicubic resizing, as Pillow does after each axis."""
        return images.clamp(0, 1) if self._overshoots else images


def from_processor(processor: Any, size: Size, resize: bool) -> Preprocessing:
    """The preprocessing of a transformers image processor.

    It is measured on flat colours, so that the processor's own defaults, offsets and channel order hold.
    """

    def processed(colour: str, **options: bool) -> Tensor:
        pixels = processor(Image.new("RGB", size[::-1], colour), return_tensors="np", **options)["pixel_values"][0]
        return torch.tensor(pixels, dtype=torch.float32)

    black, *primaries = map(processed, ("#000", "#f00", "#0f0", "#00f"))
    cropped = scaled = (black.shape[1], black.shape[2])
    middle = (slice(None), cropped[0] // 2, cropped[1] // 2)
    mixing = torch.stack([primary[middle] - black[middle] for primary in primaries], 1)
    if getattr(processor, "do_center_crop", False):
        _, height, width = processed("#000", do_center_crop=False).shape
        scaled = (height, width)
    elif getattr(processor, "crop_pct", None) and processor.do_resize and cropped[0] < _UNCROPPED_SIDE:
        scaled = _with_shorter_side(size, int(cropped[0] / processor.crop_pct))
    interpolation = _INTERPOLATIONS.get(getattr(processor, "resample", Image.Resampling.BILINEAR), "bicubic")
    resizing = Resizing(scaled, cropped, interpolation) if resize else None
    return Preprocessing(mixing, black[middle], resizing, size)


def from_timm_config(settings: Mapping[str, Any], size: Size, resize: bool) -> Preprocessing:
    """From the `pretrained_cfg` of a model of the timm library."""
    _, height, width = settings["input_size"]
    crop_fraction = settings.get("crop_pct") or 0.875
    scaled = (int(height / crop_fraction), int(width / crop_fraction))
    if settings.get("crop_mode") != "squash":
        scaled = _with_shorter_side(size, min(scaled))
    interpolation = "bilinear" if settings.get("interpolation") == "bilinear" else "bicubic"
    resizing = Resizing(scaled, (height, width), interpolation, round) if resize else None
    return Preprocessing(*_normalising(settings["mean"], settings["std"]), resizing, size)


def from_saved_settings(settings: Mapping[str, Any], size: Size, resize: bool) -> Preprocessing:
    """From a processor's saved settings alone: its normalisation, and its size with no crop."""
    mean, std = 0.0, 1.0
    if settings.get("do_normalize", True):
        mean = settings.get("image_mean", settings.get("mean", mean))
        std = settings.get("image_std", settings.get("std", std))
    saved_size = settings.get("crop_size") or settings.get("size") or settings.get("input_size", [224])[-1]
    sides = saved_size if isinstance(saved_size, dict) else {"shortest_edge": saved_size}
    scaled: Any = tuple(sides.get(axis, sides.get("shortest_edge")) for axis in ("height", "width"))
    return Preprocessing(*_normalising(mean, std), Resizing(scaled, scaled) if resize else None, size)


def _normalising(mean: Any, std: Any) -> tuple[Tensor, Tensor]:
    """The `mixing` and the `black` of (colour - mean) / std."""
    means, deviations = (torch.tensor(values, dtype=torch.float32).expand(3) for values in (mean, std))
    return torch.diag(1 / deviations), -means / deviations


def _with_shorter_side(size: Size, side: int) -> Size:
    return side * size[0] // min(size), side * size[1] // min(size)
