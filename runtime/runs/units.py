"""Gives a trained box's wires the units and names of the data that it was trained on."""

from dataclasses import dataclass, replace

from lossloom.compiler.diagnostics import listed
from lossloom.compiler.graph.diagram import Diagram, Spec
from lossloom.compiler.graph.program import specs_of
from lossloom.compiler.types import REAL, Type
from lossloom.compiler.units.forms import Data
from lossloom.compiler.units.ties import Tie, Ties
from lossloom.runtime.data.datasets import sources_of
from lossloom.runtime.runs.run import Run
from lossloom.runtime.types import runtime_type
from lossloom.runtime.types.schema import Column, label_key


@dataclass(frozen=True)
class Units:
    """How to read and write a wire's values: its type, and the columns of data that it stands for, if any.

    `table` is the `table(...)` source of those columns.
    `caveat` says why the wire has no columns, or why these may be the wrong ones.
    """

    type: Type
    columns: list[Column] | None = None
    table: Spec | None = None
    caveat: str = ""

    @property
    def labelled(self) -> Type:
        """Its type, with any names that its labels learned from the data."""
        labels = self.columns[0].labels if self.columns and runtime_type(self.type).is_one_label else ()
        return replace(self.type, labels=tuple(labels)) if labels else self.type

    @property
    def table_columns(self) -> list[Column]:
        """Its `columns`, if those are a table's."""
        return self.columns if self.columns and runtime_type(self.type).has_table_columns else []

    @property
    def written_columns(self) -> list[Column]:
        """The columns that its values are written in."""
        return self.table_columns or runtime_type(self.type).default_columns()


def units_of(run: Run, diagram: Diagram) -> tuple[list[Units], list[Units]]:
    """The units of a diagram's inputs, and those of its outputs."""
    if not run.model.schemas:
        return list(map(Units, diagram.dom)), list(map(Units, diagram.cod))
    columns = _ColumnIndex(run)
    # The weights are as the last stage left them, so its laws count first.
    stages = run.program.stages[: run.program.stages.index(run.stage) + 1]
    tasks = {stage.task.name: stage.task for stage in reversed(stages)}
    ties = Ties(tasks.values(), columns.numbers)
    inputs = list(map(columns.choose, diagram.dom, ties.of_inputs(diagram)))
    output_ties = ties.of_outputs(diagram, [data for data, _ in inputs])
    outputs = map(columns.choose, diagram.cod, output_ties)
    return [units for _, units in inputs], [units for _, units in outputs]


def _as_difference(units: Units) -> Units:
    """The units of a difference between two such values: the same scale, with no mean."""
    columns = units.columns or []
    if any(column.log_width or column.labels for column in columns):
        return Units(units.type, caveat="is in standardised units, since it is a difference of logarithms or labels")
    columns = [replace(column, mean=0.0, is_date=False, is_whole=False) for column in columns]
    return replace(units, columns=columns)


def _is_unnamed(wire: Type) -> bool:
    """Whether it is a bare `real` or `real[n]`, whose type says nothing of its units."""
    return wire == REAL or wire.name.startswith("real[")


class _ColumnIndex:
    """Numbers the columns of a run's data. Columns that two sources encode alike get one number."""

    def __init__(self, run: Run) -> None:
        self._columns: list[tuple[Column, Spec | None]] = []
        self._number_of: dict[str, int] = {}
        self._by_type: dict[Type, list[Data]] = {}
        # The numbers of each wire's columns, by source.
        self.numbers: dict[str, list[tuple[int, ...]]] = {}
        specs = specs_of(run.program)
        for box in sources_of(run.program.stages):
            if box.name in run.model.schemas:
                table = specs[box.name] if box.provider == "table" else None
                wires = zip(box.cod, run.model.schemas[box.name], strict=False)
                self.numbers[box.name] = [self._add_wire(wire, columns, table) for wire, columns in wires]

    def _add_wire(self, wire: Type, columns: list[Column], table: Spec | None) -> tuple[int, ...]:
        numbers = tuple(self._number(column, table) for column in columns)
        if numbers:
            self._by_type.setdefault(wire, []).append(Data(numbers))
        if wire.fields:
            for part, number in zip(wire.parts, numbers, strict=False):
                self._by_type.setdefault(part, []).append(Data((number,)))
        return numbers

    def _number(self, column: Column, table: Spec | None) -> int:
        key = repr(replace(column, name=label_key(column.name), notation=None))
        if key not in self._number_of:
            self._number_of[key] = len(self._columns)
            self._columns.append((column, table))
        return self._number_of[key]

    def choose(self, wire: Type, tie: Tie) -> tuple[Data | None, Units]:
        """A wire's columns and units: those that the laws equate it with, or else those of its named type."""
        kind = runtime_type(wire)
        same_type = list(dict.fromkeys(self._by_type.get(wire, ())))
        candidates = [data for data in tie.candidates if data in same_type or self._can_hold(wire, data)]
        if not candidates and tie.is_derived and kind.has_units:
            return None, Units(wire, caveat="is in standardised units, since no law equates it with one column")
        if not candidates and not _is_unnamed(wire):
            candidates = same_type
        if not candidates:
            is_over_data = wire.kind.is_distribution and self._is_named_data(wire.parts[0])
            return None, Units(wire, caveat="is in standardised units, as every gaussian is" if is_over_data else "")
        columns, tables = zip(*(self._columns[number] for number in candidates[0].columns), strict=True)
        units = Units(wire, list(columns), tables[0])
        if tie.is_difference:
            return None, _as_difference(units)
        if tie.literals and tables[0] and kind.is_standardised:
            numbers = ", ".join(f"{number:g}" for number in tie.literals)
            units = replace(units, caveat=f"is computed with {numbers}, and numbers in a .diag file are standardised")
        if len(candidates) == 1 or not kind.has_table_columns:
            return candidates[0], units
        names = listed(", ".join(self._columns[number][0].name for number in data.columns[:3]) for data in candidates)
        if kind.is_standardised:
            return None, Units(wire, caveat=f"is in standardised units, since it could stand for any of {names}")
        return candidates[0], replace(units, caveat=f"could stand for any of {names}, and is taken for the first")

    def _is_named_data(self, wire: Type) -> bool:
        return wire in self._by_type and runtime_type(wire).has_units and not _is_unnamed(wire)

    def _can_hold(self, wire: Type, data: Data) -> bool:
        """Whether a real wire of another name can hold these columns."""
        columns = [self._columns[number] for number in data.columns]
        are_numbers = all(table and not column.labels for column, table in columns)
        same_shape = (other for other in self._by_type if (other.kind, other.shape) == (wire.kind, wire.shape))
        has_its_shape = len(columns) == wire.size or any(data in self._by_type[other] for other in same_shape)
        return runtime_type(wire).is_standardised and are_numbers and has_its_shape
