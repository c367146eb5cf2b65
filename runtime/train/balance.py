"""Measures each law's own gradient, and turns down the laws that would drown the others."""

from collections.abc import Mapping
from statistics import median_low

import torch
from torch import Tensor

from lossloom.compiler.graph.program import Stage
from lossloom.compiler.schedule.setting import PASSES, Goal, Setting
from lossloom.runtime.execute.machine import Feed, Machine, Values
from lossloom.runtime.execute.planner import Planner

STEPS_BETWEEN_MEASURES = 50


def separate_machine(stage: Stage, planner: Planner, feed: Feed) -> Machine:
    """With no grouping, each law has a backward pass of its own, scaled as the objective scales it."""
    phased = {name for phase in stage.phases or [planner.modules] for name in phase}
    frozen = frozenset(stage.freeze) | {name for name in planner.modules if name not in phased}
    setting = Setting(Goal.LOSS, frozen, passes=PASSES - {"group", "stack"}, balanced=stage.balance)
    return planner.for_task(stage.task, setting, feed)


def squared_gradients(stage: Stage, planner: Planner, feed: Feed) -> dict[str, dict[Tensor, float]]:
    """By law and parameter."""
    machine, values, squares = separate_machine(stage, planner, feed), Values(), {}
    with torch.enable_grad():
        machine.run(0, values, feed)
    for backward in machine.schedule.phases[0].backwards:
        loss, tensors = values[backward.loss], machine.tensors(backward.weights)
        if tensors and loss.requires_grad:
            found = zip(tensors, torch.autograd.grad(loss, tensors, retain_graph=True, allow_unused=True), strict=True)
            squares[backward.laws[0]] = {key: float(each.square().sum()) for key, each in found if each is not None}
    return squares


def scales_of(norms: Mapping[str, float]) -> dict[str, float]:
    """From each law's gradient norms, summed over the stage so far.

    None is turned up, since a law that is already met has a gradient near zero. The sum keeps the early measures, so a
    law that was loud doesn't come back as it is met.
    """
    usual = median_low([norm for norm in norms.values() if norm > 0] or [1.0])
    return {law: usual / norm if norm > usual else 1.0 for law, norm in norms.items()}
