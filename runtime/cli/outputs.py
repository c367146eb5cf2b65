"""Writes the result of `apply`: a picture, arrays, JSON or text."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from lossloom.compiler.diagnostics import fault
from lossloom.compiler.graph.types import Type, Types, show
from lossloom.runtime.cli.inputs import MODES
from lossloom.runtime.store.folder import to_json

_GUTTER = 0.5


def write_outputs(wires: Sequence[Tensor], types: Types, out: Path | None, zoom: int) -> None:
    pairs = list(zip(wires, types, strict=True))
    pictures = [wire for wire, found in pairs if _is_picture(found)]
    if out is None:
        if pictures:
            raise fault("bad-input", "the result is a picture, so it needs a file", hint="add `-o result.png`")
        click.echo(_text(pairs), nl=False)
        return
    suffix = out.suffix.lower()
    is_picture = Image.registered_extensions().get(suffix) in Image.SAVE
    fits = {".npy": len(wires) == 1, ".npz": True, ".json": True, ".txt": True}
    if not fits.get(suffix, is_picture and bool(pictures)):
        choices = [".png"] * bool(pictures) + [name for name, fit in fits.items() if fit]
        raise fault(
            "bad-input",
            f"`{show(types)}` can't be written to {out.name}",
            hint=f"end its name in {' or '.join(choices)}",
        )
    out.parent.mkdir(parents=True, exist_ok=True)
    if is_picture:
        _grid(pictures, zoom).save(out)
        click.echo(_text([pair for pair in pairs if not _is_picture(pair[1])]), nl=False)
    elif suffix in (".npy", ".npz"):
        with out.open("wb") as file:
            save: Callable[..., None] = np.save if suffix == ".npy" else np.savez
            save(file, *(wire.numpy() for wire in wires))
    else:
        document = {"outputs": [_described(*pair) for pair in pairs]} if suffix == ".json" else None
        out.write_text(to_json(document) + "\n" if document else _text(pairs), encoding="utf-8")
    click.echo(f"wrote {out}", err=True)


def _is_picture(wire: Type) -> bool:
    return wire.kind == "image" and wire.shape[0] in MODES


def _grid(pictures: Sequence[Tensor], zoom: int) -> Image.Image:
    """A row for each row of the batch and a column for each wire, with grey lines between them."""
    channels, height, width = (max(picture.shape[axis] for picture in pictures) for axis in (1, 2, 3))
    columns = []
    for picture in pictures:
        coloured = picture.expand(-1, min(3, channels), -1, -1) if picture.shape[1] == 1 else picture
        opaque = F.pad(coloured, (0, 0, 0, 0, 0, channels - coloured.shape[1]), value=1)
        cell = F.pad(opaque, (0, width + 1 - picture.shape[3], 0, height + 1 - picture.shape[2]), value=_GUTTER)
        columns.append(torch.cat(list(cell), 1))
    pixels = torch.cat(columns, 2)[:, :-1, :-1].nan_to_num().clamp(0, 1).mul(255).round().byte().permute(1, 2, 0)
    grid = Image.fromarray(pixels.squeeze(2).numpy())
    return grid.resize((grid.width * zoom, grid.height * zoom), Image.Resampling.NEAREST)


def _labels(wire: Tensor, found: Type) -> list[str | int]:
    return [found.labels[index] if found.labels else index for index in wire.argmax(1).tolist()]


def _described(wire: Tensor, found: Type) -> dict[str, Any]:
    described = {"type": found.name, "values": wire.tolist()}
    return described | {"labels": _labels(wire, found)} if found.kind == "class" else described


def _text(pairs: Sequence[tuple[Tensor, Type]]) -> str:
    """A line for each row, with a tab between wires. A class is its likeliest label."""
    columns = [
        list(map(str, _labels(wire, found)))
        if found.kind == "class"
        else [" ".join(f"{number:.6g}" for number in row) for row in wire.flatten(1).tolist()]
        for wire, found in pairs
    ]
    return "".join("\t".join(row) + "\n" for row in zip(*columns, strict=True))
