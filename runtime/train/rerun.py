"""Runs a step's laws again for inspection, keeping every value and leaving the model as it was."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node

from lossloom.compiler.schedule.ir import Op
from lossloom.compiler.schedule.setting import Setting
from lossloom.runtime.rng import seeded
from lossloom.runtime.step.machine import Machine, StepInputs, Values
from lossloom.runtime.step.objective import Objective


class _Keeping(dict[int, Any]):
    """Values that the interpreter can't drop after their last use."""

    def __delitem__(self, slot: int) -> None:
        pass


@dataclass(frozen=True)
class Rerun:
    machine: Machine
    values: Values

    @property
    def losses(self) -> dict[str, Tensor]:
        """The value of each law that is minimised."""
        schedule = self.machine.schedule
        return {name: self.values[schedule.laws[name]] for name in schedule.trains}

    def nodes_by_op(self) -> dict[Node, Op]:
        """Each node of the autograd graph, with the operation that made it."""
        owners: dict[Node, Op] = {}
        for op in self.machine.schedule.ops:
            stack = [getattr(self.values[slot], "grad_fn", None) for slot in op.outputs]
            while stack:
                node = stack.pop()
                if node is not None and node not in owners:
                    owners[node] = op
                    stack += earlier_nodes(node)
        return owners


def earlier_nodes(node: Node) -> list[Node]:
    return [earlier for earlier, _ in node.next_functions if earlier is not None]


def leaves_among(nodes: Iterable[Node]) -> set[Tensor]:
    """The parameters whose gradients these nodes add up."""
    return {node.variable for node in nodes if hasattr(node, "variable")}


@contextmanager
def rerunning(objective: Objective, setting: Setting, feed: StepInputs) -> Iterator[Rerun]:
    """Calls are not stacked, so that one's NaN can't reach another."""
    feed = replace(feed, check_labels=True)
    alone = replace(setting, passes=setting.passes - {"stack"}, only=None, measures_all=True)
    machine = objective.planner.for_task(objective.task, alone, feed)
    buffers = {name: buffer.clone() for name, buffer in objective.named_buffers() if not nn.parameter.is_lazy(buffer)}
    values = _Keeping()
    try:
        with seeded((*feed.key, feed.step, feed.shard.rank), machine.place.device), torch.enable_grad():
            for phase in range(len(machine.schedule.phases)):
                machine.run(phase, values, feed)
            yield Rerun(machine, values)
    finally:
        for name, buffer in objective.named_buffers():
            if name in buffers and buffers[name].shape == buffer.shape:
                buffer.data.copy_(buffers[name])
