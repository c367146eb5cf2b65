"""Mixtures of sources, as diagrams."""

from collections.abc import Sequence

from lossloom.compiler.graph.diagram import Box, Builder, Diagram, Kind, Wires, named
from lossloom.compiler.types import Types


def _add_mix(builder: Builder, name: str, cod: Types, parts: Sequence[Wires], weights: Sequence[float] | None) -> Wires:
    """Adds a `mix` box, which passes on the wires of one random part in each row."""
    if len(parts) == 1:
        return parts[0]
    params = (("source", name), ("weights", tuple(weights or [1.0] * len(parts))))
    box = Box(Kind.BUILTIN, "mix", cod * len(parts), cod, True, params)
    return builder.add(box, [wire for part in parts for wire in part])


def mixture(name: str, parts: Sequence[Diagram], weights: Sequence[float] | None = None) -> Diagram:
    """A source that draws each row from one of `parts`, chosen by weight."""
    builder = Builder(())
    outputs = [builder.splice(part, ()) for part in parts]
    return builder.finish(_add_mix(builder, name, parts[0].cod, outputs, weights))


def unrolled(itself: Box, starts: Sequence[Diagram], steps: Sequence[Diagram], depth: int) -> Diagram:
    """Unrolls a recursive source, whose `steps` call `itself`. Each row's depth is uniform in 0 to `depth`.

    A row keeps only one depth, so each is built on the one before. A second call in a step is an independent sample.
    """

    def add_level(builder: Builder, previous: Wires, previous_source: Box) -> Wires:
        """Applies a random step. Its first recursive call reads `previous`, and others draw `previous_source`."""
        parts = []
        for step in steps:
            new_wires: list[int] = []
            unused = [previous]
            for node in step.nodes:
                if node.box.key == itself.key:
                    new_wires += unused.pop() if unused else builder.add(previous_source, (), node.span)
                else:
                    new_wires += builder.add(node.box, [new_wires[wire] for wire in node.inputs], node.span)
            parts.append(tuple(new_wires[wire] for wire in step.outputs))
        return _add_mix(builder, itself.name, itself.cod, parts, None)

    # Draws rows of exactly the last level's depth. Only a step with several recursive calls needs it past depth 0.
    level_source = named(itself.name, mixture(itself.name, starts))
    has_branches = any(sum(node.box.key == itself.key for node in step.nodes) > 1 for step in steps)
    chain = Builder(())
    levels = [chain.add(level_source, ())]
    for _ in range(depth):
        levels.append(add_level(chain, levels[-1], level_source))
        if has_branches:
            builder = Builder(())
            outputs = add_level(builder, builder.add(level_source, ()), level_source)
            level_source = named(itself.name, builder.finish(outputs))
    return chain.finish(_add_mix(chain, itself.name, itself.cod, levels, None))
