"""Writes the results of `apply` as they come, a block at a time: pictures, a table, arrays, JSON or text."""

import os
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import click
import numpy as np
import torch
from PIL import Image

from lossloom.compiler import limits
from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.types import show
from lossloom.runtime.apps.cli import cells
from lossloom.runtime.apps.cli.inputs import Block
from lossloom.runtime.apps.cli.json_output import json_text
from lossloom.runtime.apps.cli.writing import replacing_output
from lossloom.runtime.apps.report.images import grid_of, is_picture, rows_of_grid
from lossloom.runtime.runs.folder import to_json
from lossloom.runtime.runs.units import Units

Blocks = Iterator[Block]
Writer = Callable[[Blocks, Sequence[Units], Path], None]


def write_outputs(blocks: Blocks, units: Sequence[Units], out: Path | None, zoom: int) -> None:
    """Writes the blocks to `out`, or prints them.

    A file appears only when it is whole, so a bad row late in the input leaves any old one as it was.
    """
    blocks = chain([next(blocks)], blocks)  # An error in the inputs is raised before one in the output's name.
    has_pictures = any(is_picture(output.type) for output in units)
    if out is None:
        if has_pictures:
            raise user_error("bad-input", "the result is a picture, so it needs a file", hint="add `-o result.png`")
        has_header = any(output.type.fields for output in units)
        texts = _delimited(blocks, units, ",") if has_header else _lines(blocks, units)
        for text in texts:
            click.echo(text, nl=False)
        return
    write = _writer_for(out, units, has_pictures, zoom)
    destination = replacing_output(out) if out.suffix else _filling_folder(out)
    with destination as path:
        write(blocks, units, path)
    click.echo(f"wrote {out}", err=True)


@contextmanager
def _filling_folder(out: Path) -> Iterator[Path]:
    """A temporary folder whose contents move to `out` on success. A failure leaves `out` empty, for another try."""
    out.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=out, prefix=".") as folder:
        yield Path(folder)
        for entry in list(Path(folder).iterdir()):
            entry.replace(out / entry.name)


def _writer_for(out: Path, units: Sequence[Units], has_pictures: bool, zoom: int) -> Writer:
    suffix = out.suffix.lower()
    if has_pictures and not suffix:
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            message = f"{out} already exists, and a folder is never overwritten"
            raise user_error("bad-input", message, hint="choose another `-o`")
        return partial(_write_folder, zoom=zoom)
    if has_pictures and Image.registered_extensions().get(suffix) in Image.SAVE:
        return partial(_write_grid, zoom=zoom)
    writers: dict[str, Writer] = {".npy": _write_npy} if len(units) == 1 else {}
    writers.update(_GENERAL_WRITERS)
    if not has_pictures:
        writers.update(_TABLE_WRITERS)
    if suffix not in writers:
        choices = [".png", *writers] if has_pictures else list(writers)
        message = f"`{show(output.type for output in units)}` can't be written to {out.name}"
        raise user_error("bad-input", message, hint=f"end its name in {' or '.join(choices)}")
    return writers[suffix]


def _pictures(blocks: Blocks, units: Sequence[Units]) -> Blocks:
    """The picture wires of each block. The other wires are printed."""
    other_units = [output for output in units if not is_picture(output.type)]
    for block in blocks:
        picture_wires, other_wires = [], []
        for wire, output in zip(block.wires, units, strict=True):
            if is_picture(output.type):
                picture_wires.append(wire)
            else:
                other_wires.append(wire)
        if other_wires:
            click.echo(cells.lines(block._replace(wires=other_wires), other_units), nl=False)
        yield block._replace(wires=picture_wires)


def _write_grid(blocks: Blocks, units: Sequence[Units], path: Path, zoom: int) -> None:
    batches, pixels = [], 0
    for block in _pictures(blocks, units):
        batches.append(block.wires)
        pixels += sum(wire[:, 0].numel() for wire in block.wires) * zoom**2
        if pixels > limits.PICTURE_PIXELS:
            message = f"a grid of these pictures would have more than {limits.PICTURE_PIXELS:,} pixels"
            raise user_error(
                "limit", message, hint="give `-o` a name with no suffix, for a folder with a picture for each row"
            )
    wires = [torch.cat(pieces) for pieces in zip(*batches, strict=True)]
    grid_of(wires, zoom).save(path)


def _write_folder(blocks: Blocks, units: Sequence[Units], folder: Path, zoom: int) -> None:
    """Writes a .png for each row, named after its input file, or else numbered."""
    rows_written = 0
    for block in _pictures(blocks, units):
        for row, picture in enumerate(rows_of_grid(block.wires, zoom)):
            input_file = block.files[row] if block.files else PurePosixPath(str(rows_written + row))
            safe_parts = [part for part in input_file.parts if part not in ("..", "/")]
            name = Path(folder, *safe_parts)
            path = name.with_suffix(".png")
            while path.exists():  # Inputs may differ only in their suffix.
                name = name.with_name(f"{name.name}.png")
                path = name
            path.parent.mkdir(parents=True, exist_ok=True)
            picture.save(path, compress_level=1)
        rows_written += block.rows


def _lines(blocks: Blocks, units: Sequence[Units]) -> Iterator[str]:
    return (cells.lines(block, units) for block in blocks)


def _delimited(blocks: Blocks, units: Sequence[Units], delimiter: str) -> Iterator[str]:
    for number, block in enumerate(blocks):
        columns = cells.table_columns(block, units, as_text=True)
        if number == 0:
            yield cells.delimited([columns], delimiter)
        yield cells.delimited(zip(*columns.values(), strict=True), delimiter)


def _json_lines(blocks: Blocks, units: Sequence[Units]) -> Iterator[str]:
    for block in blocks:
        columns = cells.table_columns(block, units)
        for row in zip(*columns.values(), strict=True):
            yield to_json(dict(zip(columns, row, strict=True))) + "\n"


def _text_writer(texts: Callable[[Blocks, Sequence[Units]], Iterator[str]]) -> Writer:
    def write(blocks: Blocks, units: Sequence[Units], path: Path) -> None:
        with path.open("w", encoding="utf-8") as file:
            file.writelines(texts(blocks, units))

    return write


def _write_delimited(blocks: Blocks, units: Sequence[Units], path: Path, delimiter: str) -> None:
    # Without a byte-order mark, a run whose table names an encoding would read this file back in that encoding.
    needs_bom = any(output.table and output.table.options["encoding"] for output in units)
    with path.open("w", encoding="utf-8-sig" if needs_bom else "utf-8") as file:
        file.writelines(_delimited(blocks, units, delimiter))


def _write_parquet(blocks: Blocks, units: Sequence[Units], path: Path) -> None:
    import pyarrow
    from pyarrow import parquet

    first = next(blocks)
    # A column's first cells may all be missing, so its type is taken from a row in which none is.
    full_row = Block(1, [torch.ones_like(wire[:1]) for wire in first.wires], first.files[:1])
    schema = pyarrow.table(cells.table_columns(full_row, units)).schema
    with parquet.ParquetWriter(path, schema) as writer:
        for block in chain([first], blocks):
            writer.write_table(pyarrow.table(cells.table_columns(block, units), schema))


def _write_arrays(blocks: Blocks, paths: Sequence[Path]) -> None:
    """Writes a .npy file for each wire. Its header is padded, so each block can rewrite the row count in place."""
    rows = 0
    with ExitStack() as stack:
        files = [stack.enter_context(path.open("wb")) for path in paths]
        for block in blocks:
            rows += block.rows
            for file, wire in zip(files, block.wires, strict=True):
                array = wire.contiguous().numpy()
                header = np.lib.format.header_data_from_array_1_0(array) | {"shape": (rows, *array.shape[1:])}
                file.seek(0)
                np.lib.format.write_array_header_1_0(file, header)
                file.seek(0, os.SEEK_END)
                file.write(array.tobytes())


def _write_npy(blocks: Blocks, units: Sequence[Units], path: Path) -> None:
    _write_arrays(blocks, [path])


def _write_npz(blocks: Blocks, units: Sequence[Units], path: Path) -> None:
    with TemporaryDirectory(dir=path.parent, prefix=".") as folder, zipfile.ZipFile(path, "w") as archive:
        paths = [Path(folder, f"arr_{number}.npy") for number in range(len(units))]
        _write_arrays(blocks, paths)
        for npy_path in paths:
            archive.write(npy_path, npy_path.name)


_GENERAL_WRITERS: Mapping[str, Writer] = {
    ".npz": _write_npz,
    ".json": _text_writer(json_text),
    ".txt": _text_writer(_lines),
}
_TABLE_WRITERS: Mapping[str, Writer] = {
    ".csv": partial(_write_delimited, delimiter=","),
    ".tsv": partial(_write_delimited, delimiter="\t"),
    ".jsonl": _text_writer(_json_lines),
    ".parquet": _write_parquet,
}
