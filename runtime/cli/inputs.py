"""Reads an input of `apply`: a picture, an array, a label, a number or a list."""

import json
import math
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from lossloom.compiler.diagnostics import fault
from lossloom.compiler.graph.diagram import Box, Kind
from lossloom.compiler.graph.types import Type
from lossloom.compiler.vocabulary.constants import UNIT_GAUSSIAN, constant_values
from lossloom.runtime.execute.batches import Placement, as_wires
from lossloom.runtime.files.pictures import MODES


def read_input(text: str, wire: Type) -> Tensor:
    """A batch of the wire, with one row unless an array has more."""
    path, value = Path(text), _constant(text, wire)
    if text.lower().endswith(".npy"):
        return _array(path, wire)
    if isinstance(value, str) and not wire.discrete and value != UNIT_GAUSSIAN:
        if len(wire.shape) == 3 and wire.shape[0] in MODES:
            return _picture(path, wire)[None]
        hint = 'give a number, a list such as "[0.5, 1]", or a .npy file'
        raise fault("bad-input", f"`{text}` can't be read as `{wire}`", hint=hint)
    values = torch.tensor(constant_values(value, wire))
    return values.reshape(1, *wire.shape) if len(values) > 1 else values.expand(1, *wire.shape)


def _constant(text: str, wire: Type) -> Any:
    text = text.strip()
    label = text if text in wire.labels else text.removeprefix(f"{wire}.").removeprefix(f"{wire}(").removesuffix(")")
    if label in wire.labels:
        return label
    if len(alike := [name for name in wire.labels if name.casefold() == label.casefold()]) == 1:
        return alike[0]
    try:
        value = _tuples(json.loads(label.lower(), parse_constant=str)) if label[:1] in "[tTfF" else float(label)
    except (ValueError, RecursionError):
        return label if wire.discrete else text
    if isinstance(value, float) and not math.isfinite(value):
        return text
    return int(value) if isinstance(value, bool | float) and value == int(value) else value


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _array(path: Path, wire: Type) -> Tensor:
    try:
        array = np.load(path, allow_pickle=False)
        tensor = torch.from_numpy(array.astype(array.dtype.newbyteorder("=")))
    except (OSError, ValueError, TypeError, EOFError, AttributeError) as error:
        raise fault("bad-input", f"{path} can't be read as an array of numbers: {error}") from None
    is_labels = wire.kind == "class" and tensor.dim() < 2 and not tensor.is_floating_point()
    one_row = tensor.dim() == 0 if is_labels else tensor.shape in (wire.shape, wire.shape[1:] * (wire.shape[0] == 1))
    if not tensor.numel():
        raise fault("bad-input", f"{path} is empty")
    box, place = Box(Kind.SOURCE, str(path), (), (wire,)), Placement(torch.device("cpu"), torch.float32)
    if one_row:
        tensor = tensor.reshape(1) if is_labels else tensor.reshape(1, *wire.shape)
    (rows,) = as_wires([tensor], box, place)
    if not rows.isfinite().all() or (wire.kind == "image" and not 0 <= rows.min() <= rows.max() <= 1):
        hint = "an image is floats from 0 to 1, or uint8" * (wire.kind == "image")
        raise fault(
            "bad-input",
            f"{path} has values from {rows.min():g} to {rows.max():g}, which `{wire}` can't hold",
            hint=hint,
        )
    return rows


def _picture(path: Path, wire: Type) -> Tensor:
    channels, height, width = wire.shape
    try:
        with Image.open(path) as opened:
            picture = ImageOps.exif_transpose(opened)
    except FileNotFoundError:
        raise fault("missing-file", f"there is no picture {path}") from None
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise fault("bad-input", f"{path} can't be read as a picture: {error}") from None
    if picture.mode.startswith(("I", "F")):
        # Pillow's own conversion would clip these, rather than scale them.
        pixels = np.asarray(picture, np.float32)
        top = next((top for top in ((1, 255) if picture.mode == "F" else ()) if pixels.max() <= top), 65535)
        picture = Image.fromarray((pixels.clip(0, top) * (255 / top)).round().astype(np.uint8))
    if picture.has_transparency_data and channels != 4:
        picture = _flattened(picture.convert("RGBA"))
    picture = picture.convert(MODES[channels])
    if picture.size != (width, height):
        click.echo(f"resized {path} from {picture.width}x{picture.height} to {width}x{height}", err=True)
        picture = picture.resize(
            (width, height), Image.Resampling.BOX if picture.width > width else Image.Resampling.BILINEAR
        )
    return torch.from_numpy(np.array(picture)).reshape(height, width, channels).permute(2, 0, 1) / 255


def _flattened(picture: Image.Image) -> Image.Image:
    """On black, unless the drawing is black itself and would vanish."""
    on_black, on_white = (
        Image.alpha_composite(Image.new("RGBA", picture.size, ground), picture) for ground in ("black", "white")
    )
    return on_black if np.asarray(on_black)[..., :3].max() > 32 else on_white
