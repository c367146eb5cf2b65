"""Writes the result of `apply`: a picture, arrays, JSON or text."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
from PIL import Image
from torch import Tensor

from lossloom.compiler.diagnostics import fault
from lossloom.compiler.graph.types import Type, Types, show
from lossloom.runtime.report.pictures import grid_of, is_picture
from lossloom.runtime.store.folder import to_json


def write_outputs(wires: Sequence[Tensor], types: Types, out: Path | None, zoom: int) -> None:
    pairs = list(zip(wires, types, strict=True))
    pictures = [wire for wire, found in pairs if is_picture(found)]
    if out is None:
        if pictures:
            raise fault("bad-input", "the result is a picture, so it needs a file", hint="add `-o result.png`")
        click.echo(_text(pairs), nl=False)
        return
    suffix = out.suffix.lower()
    as_picture = Image.registered_extensions().get(suffix) in Image.SAVE
    fits = {".npy": len(wires) == 1, ".npz": True, ".json": True, ".txt": True}
    if not fits.get(suffix, as_picture and bool(pictures)):
        choices = [".png"] * bool(pictures) + [name for name, fit in fits.items() if fit]
        raise fault(
            "bad-input",
            f"`{show(types)}` can't be written to {out.name}",
            hint=f"end its name in {' or '.join(choices)}",
        )
    out.parent.mkdir(parents=True, exist_ok=True)
    if as_picture:
        grid_of(pictures, zoom).save(out)
        click.echo(_text([pair for pair in pairs if not is_picture(pair[1])]), nl=False)
    elif suffix in (".npy", ".npz"):
        with out.open("wb") as file:
            save: Callable[..., None] = np.save if suffix == ".npy" else np.savez
            save(file, *(wire.numpy() for wire in wires))
    else:
        document = {"outputs": [_described(*pair) for pair in pairs]} if suffix == ".json" else None
        out.write_text(to_json(document) + "\n" if document else _text(pairs), encoding="utf-8")
    click.echo(f"wrote {out}", err=True)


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
