"""Reads a picture of any mode and depth as pixels, upright."""

import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path, PurePath
from typing import IO, Any

import numpy as np
import torch
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError
from torch import Tensor

from lossloom.compiler import limits
from lossloom.compiler.diagnostics import user_error
from lossloom.runtime.data.images.depths import PixelRange, own_range

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")
_DEEP_FORMATS = ("PNG", "TIFF", "PPM")
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_DARK = 32
# Pillow keeps only the high byte of 16-bit colour. Told that the bytes are in the other order, it gives the low one.
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_LOW_BYTES = {
    f"{mode};16{order}": f"{mode};16{other}" for mode in ("RGB", "RGBA") for order, other in _OTHER_ORDER.items()
}
# Grey and alpha are four bytes, so they can be read as four channels.
_GREY_AND_ALPHA = "LA;16B"

File = Path | IO[bytes]
# A picture of more than 8 bits is an array of (height, width, channels), in its file's own type of number.
Picture = Image.Image | np.ndarray
# By `kind_of` a picture's numbers.
Ranges = Mapping[str, PixelRange]


@cache
def _suffixes(formats: tuple[str, ...]) -> frozenset[str]:
    return frozenset(suffix for suffix, name in Image.registered_extensions().items() if name in formats)


def is_hidden(name: PurePath) -> bool:
    """Whether a file is hidden, or is one of the copies that macOS adds to a zip."""
    return any(part.startswith((".", "__MACOSX")) for part in name.parts)


def is_picture_file(name: PurePath) -> bool:
    return name.suffix.lower() in _suffixes(_FORMATS) and not is_hidden(name)


def can_be_deep(name: PurePath) -> bool:
    """Whether a file's format allows more than 8 bits a channel."""
    return name.suffix.lower() in _suffixes(_DEEP_FORMATS)


def kind_of(samples: np.ndarray) -> str:
    return "float" if samples.dtype.kind == "f" else "integer"


@contextmanager
def _opened(file: File, name: object) -> Iterator[ImageFile.ImageFile]:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=_FORMATS) as opened:
            if opened.width * opened.height > limits.PICTURE_PIXELS:
                raise user_error("limit", f"{name} has more than {limits.PICTURE_PIXELS:,} pixels")
            yield opened
    except FileNotFoundError:
        raise user_error("missing-file", f"there is no picture {name}") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = "it is damaged, or of another format" if isinstance(error, UnidentifiedImageError) else error
        raise user_error("bad-input", f"{name} can't be read as a picture: {reason}") from None


def _raw_mode(opened: ImageFile.ImageFile) -> Any:
    arguments = opened.tile[0].args if opened.tile else None
    return arguments[0] if isinstance(arguments, tuple) else arguments


def _is_deep_grey(picture: Image.Image) -> bool:
    return picture.mode.startswith(("I", "F"))


def is_deep(file: File, name: object) -> bool:
    """Whether a picture has more than 8 bits a channel. Only its header is read."""
    with _opened(file, name) as opened:
        return _is_deep_grey(opened) or _raw_mode(opened) in (*_LOW_BYTES, _GREY_AND_ALPHA)


def _bytes_as(raw_mode: str, file: File, name: object) -> np.ndarray:
    """Decodes a picture as if its bytes were laid out in `raw_mode`."""
    with _opened(file, name) as opened:
        opened.tile = [
            tile._replace(args=(raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode)
            for tile in opened.tile
        ]
        return np.asarray(ImageOps.exif_transpose(opened))


def _join_bytes(high_bytes: np.ndarray, low_bytes: np.ndarray) -> np.ndarray:
    samples: np.ndarray = high_bytes.astype(np.uint16) * 256 + low_bytes
    return samples


def read_picture(file: File, name: object) -> Picture:
    """Reads a picture upright, at its full bit depth."""
    with _opened(file, name) as opened:
        raw_mode = _raw_mode(opened)
        picture = ImageOps.exif_transpose(opened)
    if raw_mode in _LOW_BYTES:
        return _join_bytes(np.asarray(picture), _bytes_as(_LOW_BYTES[raw_mode], file, name))
    if raw_mode == _GREY_AND_ALPHA:
        halves = _bytes_as("RGBA", file, name)
        return _join_bytes(halves[..., [0, 0, 0, 2]], halves[..., [1, 1, 1, 3]])
    return from_pillow(picture)


def from_pillow(picture: Image.Image) -> Picture:
    return np.asarray(picture)[..., None] if _is_deep_grey(picture) else picture


def size_of(picture: Picture) -> tuple[int, ...]:
    """A picture's height and width."""
    return (picture.height, picture.width) if isinstance(picture, Image.Image) else picture.shape[:2]


def open_picture(file: File, name: object, channels: int) -> Image.Image:
    """Reads a picture in 8 bits.

    White is 65535 for deeper integers, and for floats the first of 1, 255 and 65535 that holds them.
    """
    with _opened(file, name) as opened:
        picture = ImageOps.exif_transpose(opened)
    if _is_deep_grey(picture):
        # Pillow's own conversion would clip these, rather than scale them.
        samples = np.asarray(picture, np.float32)
        whites = (1, 255) if picture.mode == "F" else ()
        white = next((white for white in whites if samples.max() <= white), 65535)
        levels = np.nan_to_num(samples).clip(0, white) * (255 / white)
        picture = Image.fromarray(levels.round().astype(np.uint8))
    return _converted(picture, channels)


def _converted(picture: Image.Image, channels: int) -> Image.Image:
    # Pillow converts these two modes only to one other.
    if picture.mode in ("LAB", "La"):
        picture = picture.convert("RGB" if picture.mode == "LAB" else "LA")
    if picture.has_transparency_data:
        picture = picture.convert("RGBA")
        if channels != 4:
            picture = _without_alpha(picture)
    return picture.convert(MODES[channels])


def _without_alpha(picture: Image.Image) -> Image.Image:
    """Lays a picture on black, or on white if the drawing is black itself and would vanish."""
    on_black, on_white = (
        Image.alpha_composite(Image.new("RGBA", picture.size, ground), picture) for ground in ("black", "white")
    )
    return on_black if np.asarray(on_black)[..., :3].max() > _DARK else on_white


def _deep_planes(samples: np.ndarray, channels: int, ranges: Ranges) -> list[np.ndarray]:
    """A float array for each channel: what `_converted` does, but Pillow has no colour modes for floats."""
    pixel_range = ranges.get(kind_of(samples)) or next(iter(ranges.values()), None) or own_range(samples)
    colour = pixel_range.scaled(samples[..., :3])
    alpha = np.ones_like(colour[..., :1])
    if samples.shape[2] == 4:
        alpha = samples[..., 3:].astype(np.float32) / 65535
        if channels != 4:
            on_black = colour * alpha
            colour = on_black if on_black.max() > _DARK / 255 else on_black + (1 - alpha)
    if channels == 1:
        return [colour @ _LUMA if colour.shape[2] == 3 else colour[..., 0]]
    colour = np.broadcast_to(colour, (*colour.shape[:2], 3))
    return [*np.moveaxis(colour, 2, 0), alpha[..., 0]][:channels]


def pixels_of(picture: Picture, shape: tuple[int, ...], ranges: Ranges) -> Tensor:
    """A picture as one row of an image wire: bytes if it has 8 bits, and floats in [0, 1] if it has more."""
    channels, height, width = shape
    if isinstance(picture, Image.Image):
        return fitted(_converted(picture, channels), height, width)
    planes = _deep_planes(picture, channels, ranges)
    return torch.cat([fitted(Image.fromarray(plane), height, width) for plane in planes]).clamp(0, 1)


def as_fractions(pixels: Tensor) -> Tensor:
    return pixels / 255 if pixels.dtype == torch.uint8 else pixels


def wire_pixels(picture: Image.Image, shape: tuple[int, ...], ranges: Ranges | None = None) -> Tensor:
    """A picture from Python as one row of a wire of this shape, in floats from 0 to 1 whatever its mode."""
    return as_fractions(pixels_of(from_pillow(picture), shape, ranges or {}))


def fitted(picture: Image.Image, height: int, width: int) -> Tensor:
    """Crops a picture about its centre and resizes it, with nothing stretched. The channels come first."""
    if picture.size != (width, height):
        method = Image.Resampling.BOX if picture.width > width else Image.Resampling.BILINEAR
        picture = ImageOps.fit(picture, (width, height), method)
    return torch.from_numpy(np.array(picture)).reshape(height, width, -1).permute(2, 0, 1)


def is_on_white(pixels: Tensor) -> bool:
    """Whether most of the border of a picture in [0, 1] is light."""
    border = (pixels[..., 0, :], pixels[..., -1, :], pixels[..., 0], pixels[..., -1])
    return bool(torch.cat(border, -1).median() > 0.5)
