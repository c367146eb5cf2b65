"""Runs one diagram on its own, in evaluation mode."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lossloom.compiler.graph.diagram import Diagram
from lossloom.compiler.schedule.ir import Op
from lossloom.compiler.schedule.lower import ARGUMENTS
from lossloom.compiler.schedule.plan import RESULT
from lossloom.runtime.rng import RngKey
from lossloom.runtime.step.batches import Batch
from lossloom.runtime.step.inputs import StepInputs
from lossloom.runtime.step.planner import Planner


def draws_of(planner: Planner, diagram: Diagram) -> list[Op]:
    """The draws that the diagram makes from sources."""
    return [op for op in planner.for_diagram(diagram, StepInputs({}, ())).draws if op.draw != ARGUMENTS]


def run_diagram(
    planner: Planner, diagram: Diagram, arguments: Sequence[Tensor], draws: Batch, key: RngKey, rows: int
) -> tuple[Tensor, ...]:
    """The diagram's outputs, without gradients. `draws` holds its sources' batches, and `key` seeds its noise."""
    inputs = StepInputs({ARGUMENTS: tuple(arguments), **draws}, key, rows=rows)
    compiled = planner.for_diagram(diagram, inputs)
    with torch.no_grad(), planner.kernels(compiled, rows):
        values = compiled.forward(inputs)
    return tuple(values[slot].contiguous() for slot in compiled.schedule.wires[RESULT])
