"""Writes the result of `apply`: pictures, a table, arrays, JSON or text."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import click
import numpy as np
from PIL import Image
from torch import Tensor

from lossloom.compiler.diagnostics import fault
from lossloom.compiler.graph.types import show
from lossloom.runtime.report.pictures import grid_of, is_picture, rows_of_grid
from lossloom.runtime.store.folder import to_json
from lossloom.runtime.store.units import Units

Pairs = Sequence[tuple[Tensor, Units]]
_TABLES = (".csv", ".tsv", ".jsonl", ".parquet")


def write_outputs(
    wires: Sequence[Tensor], units: Sequence[Units], out: Path | None, zoom: int, files: Sequence[PurePosixPath]
) -> None:
    """`files` name the rows, if they came from a folder."""
    pairs = list(zip(wires, units, strict=True))
    pictures = [wire for wire, found in pairs if is_picture(found.type)]
    others = [pair for pair in pairs if not is_picture(pair[1].type)]
    if out is None:
        if pictures:
            raise fault("bad-input", "the result is a picture, so it needs a file", hint="add `-o result.png`")
        has_header = any(found.type.fields for found in units)
        click.echo(_delimited(_columns(pairs, files), ",") if has_header else _text(pairs, files), nl=False)
        return
    suffix = out.suffix.lower()
    as_picture = not suffix or Image.registered_extensions().get(suffix) in Image.SAVE
    fits = {".npy": len(wires) == 1, ".npz": True, ".json": True, ".txt": True, **dict.fromkeys(_TABLES, not pictures)}
    if not fits.get(suffix, as_picture and bool(pictures)):
        choices = [".png"] * bool(pictures) + [name for name, fit in fits.items() if fit]
        message = f"`{show(found.type for found in units)}` can't be written to {out.name}"
        raise fault("bad-input", message, hint=f"end its name in {' or '.join(choices)}")
    out.parent.mkdir(parents=True, exist_ok=True)
    if as_picture:
        _save_pictures(pictures, out, zoom, files)
        click.echo(_text(others, files if others else ()), nl=False)
    elif suffix in (".npy", ".npz"):
        with out.open("wb") as file:
            save: Callable[..., None] = np.save if suffix == ".npy" else np.savez
            save(file, *(wire.numpy() for wire in wires))
    elif suffix in _TABLES:
        _save_table(_columns(pairs, files), out)
    else:
        document = {"outputs": [_described(*pair) for pair in pairs]} if suffix == ".json" else None
        out.write_text(to_json(document) + "\n" if document else _text(pairs, files), encoding="utf-8")
    click.echo(f"wrote {out}", err=True)


def _save_pictures(pictures: Sequence[Tensor], out: Path, zoom: int, files: Sequence[PurePosixPath]) -> None:
    if out.suffix:
        grid_of(pictures, zoom).save(out)
        return
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise fault("bad-input", f"{out} already exists, and a folder is never overwritten", hint="choose another `-o`")
    names = [PurePosixPath(*(part for part in file.parts if part not in ("..", "/"))) for file in files]
    stems = Counter(name.with_suffix("") for name in names)
    for row, picture in enumerate(rows_of_grid(pictures, zoom)):
        stem = row if not names else names[row] if stems[names[row].with_suffix("")] > 1 else names[row].with_suffix("")
        (path := out / f"{stem}.png").parent.mkdir(parents=True, exist_ok=True)
        picture.save(path, compress_level=1)


def _own_columns(wire: Tensor, units: Units) -> list[tuple[str, list[Any]]]:
    from lossloom.runtime.data.columns import decoded, unknown_columns

    columns = units.columns or unknown_columns(units.type)
    return list(zip((column.name for column in columns), decoded(wire, units.type, columns), strict=True))


def _columns(pairs: Pairs, files: Sequence[PurePosixPath]) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {"file": list(map(str, files))} if files else {}
    for name, cells in (found for pair in pairs for found in _own_columns(*pair)):
        columns[name if name not in columns else f"{name}_{len(columns) + 1}"] = cells
    return columns


def _delimited(columns: dict[str, list[Any]], delimiter: str) -> str:
    def as_text(cell: Any) -> Any:
        """A spreadsheet would run a cell that starts like a formula."""
        is_risky = (
            isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) and not cell[1:].isdecimal()
        )
        return f"'{cell}" if is_risky else cell

    rows = (map(as_text, row) for row in (list(columns), *zip(*columns.values(), strict=True)))
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _save_table(columns: dict[str, list[Any]], out: Path) -> None:
    if (suffix := out.suffix.lower()) == ".parquet":
        import pyarrow
        from pyarrow import parquet

        parquet.write_table(pyarrow.table(columns), out)
    elif suffix == ".jsonl":
        rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        out.write_text("".join(to_json(row) + "\n" for row in rows), encoding="utf-8")
    else:
        out.write_text(_delimited(columns, "," if suffix == ".csv" else "\t"), encoding="utf-8")


def _has_cells(units: Units) -> bool:
    return bool(units.columns) or units.type.kind in ("record", "text")


def _labels(wire: Tensor, units: Units) -> list[str | int]:
    names = dict(enumerate(units.labelled.labels))
    return [names.get(index, index) for index in wire.argmax(1).tolist()]


def _described(wire: Tensor, units: Units) -> dict[str, Any]:
    described: dict[str, Any] = {"type": units.type.name, "values": wire.tolist()}
    described |= {"labels": _labels(wire, units)} if units.type.kind == "class" else {}
    return described | {"columns": dict(_own_columns(wire, units))} if _has_cells(units) else described


def _text(pairs: Pairs, files: Sequence[PurePosixPath]) -> str:
    """A line for each row, with a tab between wires. A class is its likeliest label."""
    columns: list[Sequence[Any]] = [files] if files else []
    for wire, units in pairs:
        if _has_cells(units):
            columns += [
                ["" if cell is None else " ".join(str(cell).split()) for cell in cells]
                for _, cells in _own_columns(wire, units)
            ]
        elif units.type.kind == "class":
            columns.append(_labels(wire, units))
        else:
            columns.append([" ".join(f"{number:.6g}" for number in row) for row in wire.flatten(1).tolist()])
    return "".join("\t".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))
