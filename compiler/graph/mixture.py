"""Mixtures of sources, as diagrams."""

from collections.abc import Sequence

from lossloom.compiler.graph.diagram import Box, Builder, Diagram, Kind, Wires, named
from lossloom.compiler.types import Types


def _choose(builder: Builder, name: str, cod: Types, parts: Sequence[Wires], weights: Sequence[float] | None) -> Wires:
    """The `mix` box takes every part's wires, and passes on one part's in each row."""
    if len(parts) == 1:
        return parts[0]
    params = (("source", name), ("weights", tuple(weights or [1.0] * len(parts))))
    box = Box(Kind.BUILTIN, "mix", cod * len(parts), cod, True, params)
    return builder.add(box, [wire for part in parts for wire in part])


def mixture(name: str, parts: Sequence[Diagram], weights: Sequence[float] | None = None) -> Diagram:
    builder = Builder(())
    return builder.finish(_choose(builder, name, parts[0].cod, [builder.splice(part, ()) for part in parts], weights))


def unrolled(itself: Box, starts: Sequence[Diagram], steps: Sequence[Diagram], depth: int) -> Diagram:
    """A mixture whose `steps` call `itself`, with each row at a depth uniform in 0 to `depth`.

    A row keeps only one depth, so each is built on the one before. A second call in a step is an independent sample.
    """

    def deeper(builder: Builder, previous: Wires, fresh: Box) -> Wires:
        parts = []
        for step in steps:
            moved: list[int] = []
            unused = [previous]
            for node in step.nodes:
                if node.box.key == itself.key:
                    moved += unused.pop() if unused else builder.add(fresh, (), node.span)
                else:
                    moved += builder.add(node.box, [moved[wire] for wire in node.inputs], node.span)
            parts.append(tuple(moved[wire] for wire in step.outputs))
        return _choose(builder, itself.name, itself.cod, parts, None)

    exact = named(itself.name, mixture(itself.name, starts))
    branches = any(sum(node.box.key == itself.key for node in step.nodes) > 1 for step in steps)
    chain = Builder(())
    levels = [chain.add(exact, ())]
    for _ in range(depth):
        levels.append(deeper(chain, levels[-1], exact))
        if branches:
            alone = Builder(())
            exact = named(itself.name, alone.finish(deeper(alone, alone.add(exact, ()), exact)))
    return chain.finish(_choose(chain, itself.name, itself.cod, levels, None))
