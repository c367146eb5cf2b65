"""Runs a step's laws again for inspection, keeping every value and leaving the model as it was."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node

from lossloom.compiler.schedule.ir import Op
from lossloom.compiler.schedule.setting import Setting
from lossloom.runtime.rng import seeded
from lossloom.runtime.step.compiled import CompiledSchedule, Values
from lossloom.runtime.step.inputs import StepInputs
from lossloom.runtime.step.objective import Objective


@dataclass(frozen=True)
class Rerun:
    """A step's forward pass, with the value of every slot."""

    compiled: CompiledSchedule
    values: Values

    @property
    def losses(self) -> dict[str, Tensor]:
        """The value of each law that is minimised."""
        schedule = self.compiled.schedule
        return {name: self.values[schedule.laws[name]] for name in schedule.trains}

    def nodes_by_op(self) -> dict[Node, Op]:
        """Each node of the autograd graph, with the operation that made it."""
        owners: dict[Node, Op] = {}
        for op in self.compiled.schedule.ops:
            stack = [getattr(self.values[slot], "grad_fn", None) for slot in op.outputs]
            while stack:
                node = stack.pop()
                if node is not None and node not in owners:
                    owners[node] = op
                    stack += earlier_nodes(node)
        return owners


def earlier_nodes(node: Node) -> list[Node]:
    """The autograd nodes that made this node's inputs."""
    return [earlier for earlier, _ in node.next_functions if earlier is not None]


def leaves_among(nodes: Iterable[Node]) -> set[Tensor]:
    """The leaf tensors of the `AccumulateGrad` nodes among these."""
    return {node.variable for node in nodes if hasattr(node, "variable")}


@contextmanager
def rerunning(objective: Objective, setting: Setting, inputs: StepInputs) -> Iterator[Rerun]:
    """Reruns the step on these inputs. Calls are not stacked, so a NaN in one call can't reach another."""
    inputs = replace(inputs, check_labels=True)
    unstacked = replace(setting, passes=setting.passes - {"stack"}, only=None, measures_all=True)
    compiled = objective.planner.for_task(objective.task, unstacked, inputs)
    saved = {name: buffer.clone() for name, buffer in objective.named_buffers() if not nn.parameter.is_lazy(buffer)}
    rng_key = (*inputs.key, inputs.step, inputs.shard.rank)
    try:
        with seeded(rng_key, compiled.place.device), torch.enable_grad():
            yield Rerun(compiled, compiled.forward_keeping_all(inputs))
    finally:
        for name, buffer in objective.named_buffers():
            if name in saved and saved[name].shape == buffer.shape:
                buffer.data.copy_(saved[name])
