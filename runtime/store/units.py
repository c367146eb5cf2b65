"""Gives a trained box's wires the units and names of the data that it was trained on."""

from dataclasses import dataclass, replace

from lossloom.compiler.graph.columns import Column as Place
from lossloom.compiler.graph.columns import columns_of
from lossloom.compiler.graph.diagram import Diagram, Recipe
from lossloom.compiler.graph.program import recipes_of
from lossloom.compiler.graph.types import Type
from lossloom.runtime.data.schema import Column
from lossloom.runtime.store.run import Run


@dataclass(frozen=True)
class Units:
    """`columns` describe the wire, if some data set does. `table` is how that one's cells were written."""

    type: Type
    columns: list[Column] | None = None
    table: Recipe | None = None

    @property
    def labelled(self) -> Type:
        """Its type, with any names that its labels learned from the data."""
        labels = self.columns[0].labels if self.columns and self.type.discrete else ()
        return replace(self.type, labels=tuple(labels)) if labels else self.type


def units_of(run: Run, diagram: Diagram) -> tuple[list[Units], ...]:
    """For its inputs, and for its outputs."""
    schemas, recipes = run.model.schemas, recipes_of(run.program)

    def units(wire: Type, place: Place | None) -> Units:
        if place is None or not (columns := schemas[place[0]][place[1]]):
            return Units(wire)
        if place[2] is not None:
            columns = [columns[place[2]]]
        return Units(wire, columns, recipes[place[0]] if recipes[place[0]].name == "table" else None)

    if not schemas:
        return tuple(list(map(Units, side)) for side in (diagram.dom, diagram.cod))
    places = zip((diagram.dom, diagram.cod), columns_of(run.program, diagram, schemas), strict=True)
    return tuple(list(map(units, side, found)) for side, found in places)
