"""Works out which batch size each wire has, when a step's draws differ in size."""

from collections.abc import Iterable, Mapping, Sequence

import networkx as nx

from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.graph.diagram import Diagram, Wires
from lossloom.compiler.schedule.ir import Draw
from lossloom.compiler.words import record_of


def batch_of_wires(
    diagram: Diagram, draws: Mapping[Wires, Draw], batches: Mapping[Draw, int], paired: Iterable[Sequence[int]]
) -> dict[int, int]:
    """Each wire's batch size, numbered as in `batches`.

    Wires that meet row by row, in a box or in one of the `paired` laws, have one size. Constants follow them.
    """
    meeting = meeting_wires(diagram, paired)
    first_draws: dict[int, Draw] = {}
    for wires, draw in draws.items():
        other = first_draws.setdefault(meeting[wires[0]], draw)
        if batches.get(other, 0) != batches.get(draw, 0):
            message = f"draws of `{other[0]}` and `{draw[0]}` meet row by row, but their batches differ in size"
            raise user_error(
                "bad-batch", message, diagram.producers[wires[0]].span, "give them the same number of rows"
            )
    return {
        wire: batches.get(first_draws[meeting[wire]], 0)
        for wire in range(len(diagram.types))
        if meeting[wire] in first_draws
    }


def meeting_wires(diagram: Diagram, paired: Iterable[Sequence[int]]) -> "nx.utils.UnionFind[int]":
    """The sets of wires that meet row by row."""
    meeting: nx.utils.UnionFind[int] = nx.utils.UnionFind()
    for node in diagram.nodes:
        inputs = node.inputs
        if record_of(node.box).mixes_samples:  # Only its first side lines up with its outputs.
            inputs = inputs[: max(len(inputs) // 2, 1)]
        meeting.union(*inputs, *node.outputs)
    for wires in paired:
        meeting.union(*wires)
    return meeting
