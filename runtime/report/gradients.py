"""How much of each learner's gradient comes from each law."""

from collections import defaultdict

import torch

from lossloom.compiler.schedule.setting import PASSES, Goal, Setting
from lossloom.runtime.data.streams import Split
from lossloom.runtime.execute.machine import Feed, Values
from lossloom.runtime.store.run import Run

BATCHES = 4
_KEY = ("gradients",)


def gradient_shares(run: Run) -> dict[str, dict[str, float]]:
    """By law and learner: the norm of that law's weighted gradient, over the sum of all the laws' norms."""
    stage, planner = run.stage, run.model.planner
    phased = {name for phase in stage.phases or [run.learners] for name in phase}
    learners = {name: list(run.learners[name].parameters()) for name in run.learners}
    frozen = frozenset(stage.freeze) | {name for name in learners if name not in phased}
    # With no grouping, each law has a backward pass of its own, scaled as the objective scales it.
    setting = Setting(Goal.LOSS, frozen, passes=PASSES - {"group", "stack"})
    machine = planner.for_task(stage.task, setting, Feed({}, _KEY))
    norms: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for number in range(BATCHES):
        batch = run.model.data[Split.TRAIN].batch(machine.draws, _KEY, number, stage.batch)
        values: Values = {}
        with torch.enable_grad():
            machine.run(0, values, Feed(batch, (*_KEY, number), run.saved.steps - 1, stage.batch))
        for backward in machine.schedule.phases[0].backwards:
            loss, tensors = values[backward.loss], machine.tensors(backward.weights)
            if tensors and loss.requires_grad:
                found = torch.autograd.grad(loss, tensors, retain_graph=True, allow_unused=True)
                squares = {
                    tensor: float(each.square().sum())
                    for tensor, each in zip(tensors, found, strict=True)
                    if each is not None
                }
                for name, weights in learners.items():
                    if own := [squares[weight] for weight in weights if weight in squares]:
                        norms[backward.laws[0]][name] += sum(own) ** 0.5
    totals = {name: sum(law.get(name, 0.0) for law in norms.values()) for name in learners}
    return {
        law: {name: norm / (totals[name] or 1) for name, norm in norms[law].items()}
        for law in stage.task.laws
        if law in norms
    }
