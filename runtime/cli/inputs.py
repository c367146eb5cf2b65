"""Reads an input of `apply`: pictures, a table, sentences, an array, a label, a number or a list."""

import json
import math
import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import click
import torch
from torch import Tensor

from lossloom.compiler.diagnostics import fault
from lossloom.compiler.graph.diagram import Box, Kind
from lossloom.compiler.graph.types import Type
from lossloom.compiler.vocabulary.constants import UNIT_GAUSSIAN, constant_values
from lossloom.runtime.data.arrays import read_arrays
from lossloom.runtime.data.images import decoder
from lossloom.runtime.execute.batches import Placement, as_wires
from lossloom.runtime.files.albums import Album
from lossloom.runtime.files.formats import TABLE_SUFFIXES, format_of
from lossloom.runtime.files.pictures import MODES, fitted, is_picture_file, open_picture
from lossloom.runtime.store.units import Units
from lossloom.runtime.text.tokenizers import tokenizer_named


def is_table(text: str) -> bool:
    return format_of(Path(text)) in TABLE_SUFFIXES


def read_input(text: str, units: Units) -> tuple[Tensor, Sequence[PurePosixPath]]:
    """A batch of the wire, with the name of each row's file if it came from a folder."""
    path, wire = Path(text), units.type
    if len(wire.shape) == 3 and wire.shape[0] in MODES and (os.path.isdir(text) or text.lower().endswith(".zip")):  # noqa: PTH112
        album = Album(path)
        names = list(filter(is_picture_file, album.files))
        pixels = decoder(album, names, wire)(torch.arange(len(names)))
        return pixels if wire.kind == "image" else pixels / 255, names
    if is_table(text):
        return _table(path, units), ()
    if wire.kind == "text":
        return _sentences(text, wire), ()
    return _array(path, wire) if text.lower().endswith(".npy") else _one_row(text, units), ()


def _table(path: Path, units: Units) -> Tensor:
    from lossloom.runtime.data.columns import read_batches, unknown_columns

    columns = units.columns or unknown_columns(units.type)
    return torch.cat([wire for (wire,) in read_batches(path, units.table, [units.type], [columns], 2**16)])


def _sentences(text: str, wire: Type) -> Tensor:
    """One sentence, or a .txt file with one on each line."""
    sentences = [text.strip()]
    if text.lower().endswith(".txt") and (" " not in text or os.path.isfile(text)):  # noqa: PTH113
        from lossloom.runtime.files.lines import read_lines

        if not (sentences := list(read_lines(Path(text)))):
            raise fault("bad-input", f"{text} has no sentences")
    return tokenizer_named(wire.tokenizer).encode(sentences, wire.size, "the input")


def _one_row(text: str, units: Units) -> Tensor:
    wire = units.labelled
    value = _constant(text, wire)
    if isinstance(value, str) and not wire.discrete and value != UNIT_GAUSSIAN:
        if len(wire.shape) == 3 and wire.shape[0] in MODES:
            return _picture(Path(text), wire)[None]
        hint = "give a table" if wire.fields else 'give a number, a list such as "[0.5, 1]", or a .npy file'
        raise fault("bad-input", f"`{text}` can't be read as `{wire}`", hint=hint)
    value = wire.labels.index(value) if wire.kind == "bit" and value in wire.labels else value
    values = torch.tensor(constant_values(value, wire), dtype=torch.float64)
    row = values.reshape(1, *wire.shape) if len(values) > 1 else values.expand(1, *wire.shape)
    if units.columns and wire.kind == "real":
        means, scales = torch.tensor([(column.mean, column.scale) for column in units.columns], dtype=torch.float64).T
        row = ((row.flatten(1) - means) / scales).view(row.shape)
    return row.float()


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
    (tensor,) = read_arrays(path).values()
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
    picture = open_picture(path, path, channels)
    if picture.size != (width, height):
        click.echo(f"resized {path} from {picture.width}x{picture.height} to {width}x{height}", err=True)
    return fitted(picture, height, width) / 255
