"""Reads a picture file as 8-bit pixels, upright."""

import warnings
from functools import cache
from pathlib import Path, PurePath
from typing import IO

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from lossloom.compiler import limits
from lossloom.compiler.diagnostics import fault

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "AVIF")


@cache
def _suffixes() -> frozenset[str]:
    return frozenset(suffix for suffix, name in Image.registered_extensions().items() if name in _FORMATS)


def is_picture_file(name: PurePath) -> bool:
    """Hidden files and the copies that macOS adds to a zip are not."""
    is_hidden = any(part.startswith((".", "__MACOSX")) for part in name.parts)
    return name.suffix.lower() in _suffixes() and not is_hidden


def open_picture(file: Path | IO[bytes], name: object, channels: int) -> Image.Image:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file, formats=_FORMATS) as opened:
            if opened.width * opened.height > limits.PICTURE_PIXELS:
                raise fault("limit", f"{name} has more than {limits.PICTURE_PIXELS:,} pixels")
            picture = ImageOps.exif_transpose(opened)
    except FileNotFoundError:
        raise fault("missing-file", f"there is no picture {name}") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = "it is damaged, or of another format" if isinstance(error, UnidentifiedImageError) else error
        raise fault("bad-input", f"{name} can't be read as a picture: {reason}") from None
    if picture.mode.startswith(("I", "F")):
        # Pillow's own conversion would clip these, rather than scale them.
        pixels = np.asarray(picture, np.float32)
        top = next((top for top in ((1, 255) if picture.mode == "F" else ()) if pixels.max() <= top), 65535)
        picture = Image.fromarray((pixels.clip(0, top) * (255 / top)).round().astype(np.uint8))
    if picture.has_transparency_data and channels != 4:
        picture = _flattened(picture.convert("RGBA"))
    return picture.convert(MODES[channels])


def _flattened(picture: Image.Image) -> Image.Image:
    """On black, unless the drawing is black itself and would vanish."""
    on_black, on_white = (
        Image.alpha_composite(Image.new("RGBA", picture.size, ground), picture) for ground in ("black", "white")
    )
    return on_black if np.asarray(on_black)[..., :3].max() > 32 else on_white


def fitted(picture: Image.Image, height: int, width: int) -> Tensor:
    """Its middle at this size, with nothing stretched, as bytes with the channels first."""
    if picture.size != (width, height):
        method = Image.Resampling.BOX if picture.width > width else Image.Resampling.BILINEAR
        picture = ImageOps.fit(picture, (width, height), method)
    return torch.from_numpy(np.array(picture)).reshape(height, width, -1).permute(2, 0, 1)


def is_on_white(pixels: Tensor) -> bool:
    """Whether most of the border of a picture in [0, 1] is light."""
    border = (pixels[..., 0, :], pixels[..., -1, :], pixels[..., 0], pixels[..., -1])
    return bool(torch.cat(border, -1).median() > 0.5)


def wire_pixels(picture: Image.Image, shape: tuple[int, ...]) -> Tensor:
    """A picture from Python as one row of a wire of this shape: bytes, or floats in [0, 1]."""
    return fitted(picture.convert(MODES[shape[0]]), *shape[1:])
