"""A block of results as the cells of a table, or as lines of text, in the data's own units and labels."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

from torch import Tensor

from lossloom.runtime.apps.cli.inputs import Block
from lossloom.runtime.runs.units import Units
from lossloom.runtime.types import runtime_type

# A spreadsheet would run a cell that starts like a formula. A signed number is none.
_FORMULA = re.compile(r"(?![+-]\d*\.?\d+(e[+-]\d+)?$)[=+\-@\t\r]")


def has_cells(units: Units) -> bool:
    """Whether a wire is printed as the cells of columns, and not as its numbers or its label."""
    return bool(units.table_columns) or runtime_type(units.type).is_always_cells


def wire_columns(wire: Tensor, units: Units, as_text: bool = False) -> list[tuple[str, list[Any]]]:
    """Each column's name and cells. `as_text` is for a format in which numbers are text."""
    from lossloom.runtime.data.columns import decoded

    columns = units.written_columns
    return list(zip((column.name for column in columns), decoded(wire, units.type, columns, as_text), strict=True))


def table_columns(block: Block, units: Sequence[Units], as_text: bool = False) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {"file": list(map(str, block.files))} if block.files else {}
    for wire, wire_units in zip(block.wires, units, strict=True):
        for name, cells in wire_columns(wire, wire_units, as_text):
            while name in columns:
                name = f"{name}_{len(columns) + 1}"
            columns[name] = cells
    return columns


def delimited(rows: Iterable[Iterable[Any]], delimiter: str) -> str:
    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(map(as_text, row) for row in rows)
    return text.getvalue()


def labels(wire: Tensor, units: Units) -> list[str | int] | None:
    return runtime_type(units.labelled).printed_labels(wire)


def lines(block: Block, units: Sequence[Units]) -> str:
    """A line for each row, with a tab between wires. A class is its likeliest label."""
    columns: list[Sequence[Any]] = [block.files] if block.files else []
    for wire, wire_units in zip(block.wires, units, strict=True):
        if has_cells(wire_units):
            for _, cells in wire_columns(wire, wire_units, as_text=True):
                columns.append(["" if cell is None else " ".join(str(cell).split()) for cell in cells])
        elif names := labels(wire, wire_units):
            columns.append(names)
        else:
            columns.append([" ".join(f"{number:.6g}" for number in row) for row in wire.flatten(1).tolist()])
    return "".join("\t".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))
