"""Finds the column of a data set that a wire stands for, so that results can be given in its units and names."""

from collections.abc import Collection, Hashable

import networkx as nx

from lossloom.compiler.graph.diagram import Diagram, Kind, Selection
from lossloom.compiler.graph.program import Program
from lossloom.compiler.graph.substitute import expand
from lossloom.compiler.graph.types import REAL, Type

# A source, the position of one of its wires, and that of a field if it is only a part of that wire.
Column = tuple[str, int, int | None]
_KEEPING_UNITS = ("convert", "stop_gradient", "argmax", "batch_mean", "temper", "mix", "add", "subtract")


def columns_of(program: Program, diagram: Diagram, sources: Collection[str]) -> tuple[list[Column | None], ...]:
    """For its inputs and for its outputs: the one column of that type, else the one that the laws tie it to."""
    alike: nx.utils.UnionFind[Hashable] = nx.utils.UnionFind()
    columns: dict[Column, Type] = {}

    def join(owner: Hashable, flat: Diagram) -> None:
        for node in flat.nodes:
            box = node.box
            if box.kind is Kind.BUILTIN:
                for wire in node.inputs if box.name in _KEEPING_UNITS else ():
                    alike.union((owner, wire), (owner, node.outputs[0]))
                if box.name == "field":
                    alike.union((owner, node.outputs[0]), (box.dom[0], dict(box.params)["name"]))
                elif box.name == "record":
                    for wire, name in zip(node.inputs, box.cod[0].fields, strict=True):
                        alike.union((owner, wire), (box.cod[0], name))
                continue
            for side, wires in (("in", node.inputs), ("out", node.outputs)):
                for position, wire in enumerate(wires):
                    alike.union((owner, wire), (box.name, side, position))
            if box.name in sources:
                for position, given in enumerate(box.cod):
                    columns[box.name, position, None] = given
                    alike.union((box.name, position, None), (box.name, "out", position))
                    for at, name in enumerate(given.fields):
                        columns[box.name, position, at] = given.parts[at]
                        alike.union((box.name, position, at), (given, name))
            elif isinstance(box.recipe, Selection):
                join(box.name, inner := expand(box.recipe.candidates))
                for position, wire in enumerate(inner.outputs[: len(box.cod)]):
                    alike.union((box.name, wire), (box.name, "out", position))

    for task in {stage.task.name: stage.task for stage in program.stages}.values():
        for path, body in task.bodies.items():
            join(owner := (task.name, path), flat := expand(body.diagram))
            for law in (law for law in task.laws.values() if law.path == path and law.sign != "minimize"):
                sides = (body.positions[side, law.label] for side in ("left", "right"))
                for left, right in zip(*sides, strict=True):
                    alike.union((owner, flat.outputs[left]), (owner, flat.outputs[right]))
    join(None, flat := expand(diagram))

    def column(wire: int) -> Column | None:
        typed = [found for found, kind in columns.items() if kind == flat.types[wire]]
        typed.sort(key=lambda found: found[2] is not None)
        tied = [found for found in typed if alike[found] == alike[None, wire]]
        return next(iter(tied or (typed if flat.types[wire] != REAL else ())), None)

    return [column(wire) for wire in range(len(flat.dom))], [column(wire) for wire in flat.outputs]
