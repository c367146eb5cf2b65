"""Which boxes the gradient of each law can reach."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from lossloom.compiler.graph.diagram import Box, BoxKey, Diagram, Kind
from lossloom.compiler.graph.substitute import expand
from lossloom.compiler.graph.task import Task


@dataclass(frozen=True)
class Reach:
    """The boxes that a law's gradient can reach through each side, and through its divergence."""

    left: frozenset[BoxKey]
    right: frozenset[BoxKey]
    divergence: frozenset[BoxKey]

    @property
    def all(self) -> frozenset[BoxKey]:
        return self.left | self.right | self.divergence


def reach(task: Task, passes_gradient: Callable[[Box], bool]) -> Mapping[str, Reach]:
    """For each law, the boxes from which gradient can flow back along each of its parts."""
    keys = list(task.mentions)
    bits = {key: 1 << position for position, key in enumerate(keys)}

    def upstream(diagram: Diagram) -> list[int]:
        """For each output, a bit mask of the boxes that its gradient can reach."""
        flat = expand(diagram)
        masks = [0] * len(flat.dom)
        for node in flat.nodes:
            mask = 0 if node.box.kind is Kind.BUILTIN else bits[node.box.key]
            if passes_gradient(node.box):
                for wire in node.inputs:
                    mask |= masks[wire]
            masks += [mask] * len(node.outputs)
        return [masks[wire] for wire in flat.outputs]

    def members(masks: list[int]) -> frozenset[BoxKey]:
        boxes = []
        for mask in masks:
            while mask:
                boxes.append(keys[mask.bit_length() - 1])
                mask ^= bits[boxes[-1]]
        return frozenset(boxes)

    outputs = {path: upstream(body.diagram) for path, body in task.bodies.items()}
    by_law = {}
    for law in task.laws.values():
        positions = task.bodies[law.path].positions
        masks = outputs[law.path]
        left = members([masks[position] for position in positions.get(("left", law.label), ())])
        right = members([masks[position] for position in positions.get(("right", law.label), ())])
        divergence = members(upstream(law.divergence)) if law.divergence else frozenset()
        by_law[law.name] = Reach(left, right, divergence)
    return by_law
