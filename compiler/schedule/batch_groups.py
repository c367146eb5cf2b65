"""Finds which draws must have one batch size, for code that is written before any batch is seen."""

from dataclasses import replace

import networkx as nx

from lossloom.compiler.graph.substitute import expand
from lossloom.compiler.graph.task import Task
from lossloom.compiler.schedule.ir import Draw
from lossloom.compiler.schedule.lower import numbered_draws
from lossloom.compiler.schedule.rows import meeting_wires


def batch_groups(task: Task) -> list[list[Draw]]:
    """The task's draws, in groups that meet row by row. Any two groups may differ in size."""
    bodies = {path: replace(body, diagram=expand(body.diagram)) for path, body in task.bodies.items()}
    paired: dict[str, list[list[int]]] = {path: [] for path in bodies}
    for law in task.laws.values():
        if law.sign != "~~":
            ports = (bodies[law.path].wires(port, law.label) for port in ("left", "right", "weight"))
            paired[law.path].append([wire for wires in ports for wire in wires])
    groups: nx.utils.UnionFind[Draw] = nx.utils.UnionFind()
    for path, body in bodies.items():
        meeting = meeting_wires(body.diagram, paired[path])
        first_draws: dict[int, Draw] = {}
        for wires, draw in numbered_draws(body.diagram).items():
            groups.union(draw, first_draws.setdefault(meeting[wires[0]], draw))
    return sorted(sorted(group) for group in groups.to_sets())
