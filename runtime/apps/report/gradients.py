"""How much of each learner's gradient comes from each law."""

from collections import defaultdict

import torch
from torch import Tensor

from lossloom.compiler.graph.program import Stage
from lossloom.compiler.schedule.setting import PASSES, Goal, Setting
from lossloom.runtime.data.streams import Split
from lossloom.runtime.runs.run import Run
from lossloom.runtime.step.compiled import CompiledSchedule
from lossloom.runtime.step.inputs import StepInputs
from lossloom.runtime.step.planner import Planner
from lossloom.runtime.step.routing import Route, backpropagate

BATCHES = 4
_KEY = ("gradients",)


def _with_laws_apart(stage: Stage, planner: Planner, inputs: StepInputs) -> CompiledSchedule:
    """A schedule in which each law has a backward pass of its own, scaled as the objective scales it."""
    phased = {name for phase in stage.phases or [planner.modules] for name in phase}
    frozen = frozenset(stage.freeze) | {name for name in planner.modules if name not in phased}
    setting = Setting(Goal.LOSS, frozen, passes=PASSES - {"group", "stack"}, balanced=stage.balance)
    return planner.for_task(stage.task, setting, inputs)


def _squared_gradients(stage: Stage, planner: Planner, inputs: StepInputs) -> dict[str, dict[Tensor, float]]:
    """The squared norm of each law's gradient, by law and parameter."""
    compiled = _with_laws_apart(stage, planner, inputs)
    with torch.enable_grad():
        values = compiled.forward(inputs)
    squares = {}
    for backward in compiled.schedule.phases[0].backwards:
        (law,) = backward.laws
        gradients = backpropagate([Route(values[backward.loss], compiled.tensors(backward.weights))])
        squares[law] = {weight: float(gradient.square().sum()) for weight, gradient in gradients.items()}
    return squares


def gradient_shares(run: Run) -> dict[str, dict[str, float]]:
    """By law and learner: the norm of that law's weighted gradient, over the sum of all the laws' norms."""
    stage, planner = run.stage, run.model.planner
    learners = {name: list(run.learners[name].parameters()) for name in run.learners}
    draws = _with_laws_apart(stage, planner, StepInputs({}, _KEY)).draws
    scales = {f"scale {law}": scale for law, scale in run.saved.scales.items()}
    norms: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for number in range(BATCHES):
        batch = run.model.data[Split.TRAIN].batch(draws, _KEY, number, stage.batch // stage.accumulate)
        inputs = StepInputs(batch, (*_KEY, number), run.saved.steps - 1, stage.batch // stage.accumulate, scales=scales)
        for law, squares in _squared_gradients(stage, planner, inputs).items():
            for name, weights in learners.items():
                if reached := [squares[weight] for weight in weights if weight in squares]:
                    norms[law][name] += sum(reached) ** 0.5
    totals = {name: sum(law.get(name, 0.0) for law in norms.values()) for name in learners}
    return {
        law: {name: norm / (totals[name] or 1) for name, norm in norms[law].items()}
        for law in stage.task.laws
        if law in norms
    }
