"""Weighs each law by how closely the data can be matched, as a Gaussian likelihood with a fitted variance would."""

from collections.abc import Mapping
from statistics import fmean

from lossloom.compiler.graph.diagram import Kind, Wires
from lossloom.compiler.graph.task import Law, Task, trainable
from lossloom.compiler.types import IMAGE_KIND, REAL_KIND, RECORD_KIND, Types

_MEMORY = 0.98
# Without a floor, data that can be fitted exactly would silence every other law.
_LEAST_ERROR = 1e-3


class Balance:
    """The laws' scales. `errors` has the running value of each law that compares numbers or images with data."""

    def __init__(self, task: Task) -> None:
        self.errors: dict[str, float] = {}
        self._types = {law.name: _distance_types(task, law) for law in task.minimised}
        self._fitting = [
            law.name
            for law in task.minimised
            if self._types[law.name] and any(_is_data(task, law, side) for side in task.sides(law))
        ]

    def note(self, values: Mapping[str, float]) -> None:
        """Adds a step's losses to the running errors."""
        for law in self._fitting:
            self.errors[law] = _MEMORY * self.errors.get(law, values[law]) + (1 - _MEMORY) * values[law]

    def scales(self) -> dict[str, float]:
        """Each law's scale. Laws on one type share it, or one that is easily met, as by collapse, would run away."""
        by_type: dict[Types, list[float]] = {}
        for law, error in self.errors.items():
            by_type.setdefault(self._types[law], []).append(error)
        variances = {types: max(fmean(errors), _LEAST_ERROR) for types, errors in by_type.items()}
        by_law = {law: variances.get(types, 1.0) for law, types in self._types.items()}
        least = min(by_law.values(), default=1.0)
        return {law: least / variance for law, variance in by_law.items()}


def _distance_types(task: Task, law: Law) -> Types:
    """The types that a law measures a distance on.

    It has none if it compares labels or Gaussians, which is in nats already, or is a prior such as `code ~ 0`.
    """
    diagram, sides = task.bodies[law.path].diagram, task.sides(law)
    types = tuple(diagram.types[wire] for wire in sides[0])
    is_distance = law.sign == "~" and all(wire.kind in (REAL_KIND, IMAGE_KIND, RECORD_KIND) for wire in types)
    return types if is_distance and all(diagram.cone(side).mentions for side in sides) else ()


def _is_data(task: Task, law: Law, side: Wires) -> bool:
    """Whether a side of the law comes from a source, through nothing that the law trains."""
    mentions = task.bodies[law.path].diagram.cone(side).mentions
    moved = trainable(mentions) if law.trains is None else law.trains.intersection(mentions)
    return not moved and any(kind is Kind.SOURCE for kind, _ in mentions)
