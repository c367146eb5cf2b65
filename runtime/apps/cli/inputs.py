"""Reads the inputs of `apply`, a block of rows at a time: pictures, tables, sentences, arrays and typed values."""

import json
import math
import os
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.graph.diagram import Box, Kind
from lossloom.compiler.types import UNIT_GAUSSIAN, Type, gaussian
from lossloom.runtime.data.arrays import array_tensor, reading_array
from lossloom.runtime.data.formats import TABLE_SUFFIXES, format_of
from lossloom.runtime.data.images.pixels import MODES
from lossloom.runtime.data.images.source import picture_batches
from lossloom.runtime.data.streams import in_blocks
from lossloom.runtime.runs.units import Units
from lossloom.runtime.step.batches import Placement, as_wires
from lossloom.runtime.types import RuntimeType, runtime_type


class Block(NamedTuple):
    """Some rows of some wires. `files` name the rows, if they came from a folder."""

    rows: int
    wires: Sequence[Tensor] = ()
    files: Sequence[PurePosixPath] = ()

    @staticmethod
    def of(*wires: Tensor, files: Sequence[PurePosixPath] = ()) -> "Block":
        return Block(len(wires[0]), wires, files)


def is_table(text: str, units: Units) -> bool:
    """Whether an input names a table.

    For a wire that was trained on a table, any file counts, unless it is an array or holds sentences.
    """
    if format_of(Path(text)) in TABLE_SUFFIXES:
        return True
    other_suffixes = (".npy", ".txt") if runtime_type(units.type).takes_sentences else (".npy",)
    if units.table is None or text.lower().endswith(other_suffixes):
        return False
    return "." in text and os.path.isfile(text)  # noqa: PTH113


def read_inputs(texts: Sequence[str], units: Sequence[Units], rows: int) -> list[Iterator[Block]]:
    """A stream of blocks of `rows` rows for each input. A table that feeds several wires in a row is one input."""
    streams = []
    for (text, _, from_table), group in groupby(zip(texts, units, strict=True), _origin):
        group_units = [wire_units for _, wire_units in group]
        if from_table:
            streams.append(_table(Path(text), group_units, rows))
        else:
            streams += (_blocks(text, wire_units, rows) for wire_units in group_units)
    return streams


def _origin(given: tuple[str, Units]) -> tuple[str, object, bool]:
    """The key that groups neighbouring inputs which are read from the same table."""
    text, units = given
    return text, units.table, is_table(text, units)


def _blocks(text: str, units: Units, rows: int) -> Iterator[Block]:
    """One wire's blocks, from an input that is not a table."""
    wire, kind = units.type, runtime_type(units.type)
    if kind.takes_sentences:
        return _sentences(text, kind, rows)
    if text.lower().endswith(".npy"):
        return _array(Path(text), wire, rows)
    if units.table and kind.is_standardised and units.columns:
        from lossloom.runtime.data.columns import typed_row

        return iter([Block.of(typed_row(text, wire, units.columns))])
    value = _constant(text, units.labelled)
    if not isinstance(value, str) or wire.discrete or value == UNIT_GAUSSIAN:
        return iter([Block.of(_one_row(value, units.labelled))])
    if len(wire.shape) == 3 and wire.shape[0] in MODES:
        batches = picture_batches(Path(text), wire, rows, units.columns or ())
        return (Block.of(pixels, files=files) for pixels, files in batches)
    hint = "give a table" if wire.fields else 'give a number, a list such as "[0.5, 1]", or a .npy file'
    raise user_error("bad-input", f"`{text}` can't be read as `{wire}`", hint=hint)


def _table(path: Path, units: Sequence[Units], rows: int) -> Iterator[Block]:
    from lossloom.runtime.data.columns import read_batches

    types, columns = [wire.type for wire in units], [wire.table_columns for wire in units]
    batches = read_batches(path, units[0].table, types, columns, rows)
    return (Block.of(*wires) for wires in in_blocks(batches, rows))


def _sentences(text: str, kind: RuntimeType, rows: int) -> Iterator[Block]:
    """One sentence, or a .txt file with one on each line."""
    sentences = iter([text.strip()])
    if text.lower().endswith(".txt") and (" " not in text or os.path.isfile(text)):  # noqa: PTH113
        from lossloom.runtime.data.tables.lines import read_lines

        sentences = read_lines(Path(text))
    while block := list(islice(sentences, rows)):
        yield Block.of(kind.from_python(block, "the input"))


def _one_row(value: Any, wire: Type) -> Tensor:
    value = runtime_type(wire).label_value(value) if value in wire.labels else value
    values = torch.tensor(wire.kind.constant(value, wire), dtype=torch.float32)
    return values.reshape(1, *wire.shape) if len(values) > 1 else values.expand(1, *wire.shape)


def _constant(text: str, wire: Type) -> Any:
    """What was typed, as a label, a number, true or false, or a tuple. Anything else stays text."""
    text = text.strip()
    label = text if text in wire.labels else text.removeprefix(f"{wire}.").removeprefix(f"{wire}(").removesuffix(")")
    if label in wire.labels:
        return label
    matches = [name for name in wire.labels if name.casefold() == label.casefold()]
    if len(matches) == 1:
        return matches[0]
    try:
        value = _tuples(json.loads(label.lower(), parse_constant=str)) if label[:1] in "[tTfF" else float(label)
    except (ValueError, RecursionError):
        return label if wire.discrete else text
    if isinstance(value, float) and not math.isfinite(value):
        return text
    return int(value) if isinstance(value, bool | float) and value == int(value) else value


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _array(path: Path, wire: Type, rows: int) -> Iterator[Block]:
    def mapped() -> Any:
        """Memory-maps the file. Doing so again for each block frees the pages that have been read."""
        with reading_array(path):
            return np.load(path, mmap_mode="r", allow_pickle=False)

    array = mapped()
    if not isinstance(array, np.ndarray) or not array.size:
        raise user_error("bad-input", f"{path} is empty, or is not one array")
    if (sample := runtime_type(wire).single_sample(array)) is not None:
        yield Block.of(_checked(path, sample, wire))
        return
    if runtime_type(wire).is_standardised and array.shape[1:] == gaussian(wire).shape:
        message = f"{path} has shape {list(array.shape)}, which fits `{gaussian(wire)}`, but the input is `{wire}`"
        hint = f"to take the means, write the gaussian to a .csv or .parquet file, or keep `array[:, :{wire.shape[0]}]`"
        raise user_error("bad-input", message, hint=hint)
    for start in range(0, len(np.atleast_1d(array)), rows):
        yield Block.of(_checked(path, np.atleast_1d(mapped())[start : start + rows], wire))


def _checked(path: Path, array: np.ndarray, wire: Type) -> Tensor:
    """Converts an array to a wire's tensor, and refuses values that its type can't hold."""
    with reading_array(path):
        tensor = array_tensor(np.array(array))
    box = Box(Kind.SOURCE, str(path), (), (wire,))
    place = Placement(torch.device("cpu"), torch.float32)
    (rows,) = as_wires([tensor], box, place)
    kind = runtime_type(wire)
    is_out_of_range = kind.holds_fractions(rows) and not 0 <= rows.min() <= rows.max() <= 1
    if is_out_of_range or not rows.isfinite().all():
        message = f"{path} has values from {rows.min():g} to {rows.max():g}, which `{wire}` can't hold"
        raise user_error("bad-input", message, hint=kind.range_hint)
    return rows
