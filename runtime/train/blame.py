"""Names the law behind a loss or a gradient that is not finite."""

from dataclasses import replace

import torch

from lossloom.compiler.diagnostics import LossloomError, fault, listed
from lossloom.compiler.schedule.setting import Goal, Setting
from lossloom.runtime.execute.machine import Feed, Values
from lossloom.runtime.execute.objective import Objective


def blame(objective: Objective, setting: Setting, feed: Feed) -> LossloomError:
    """Runs the step's laws again, unstacked so that one's NaN can't reach another, and tries each alone."""
    feed, task = replace(feed, check_labels=True), objective.task
    alone = replace(setting, goal=Goal.LOSS, passes=setting.passes - {"stack"}, phases=None)
    machine = objective.planner.for_task(task, alone, feed)
    values: Values = {}
    machine.run(0, values, feed)
    trains = machine.schedule.trains
    losses = {name: values[machine.schedule.laws[name]] for name in trains}

    def has_bad_gradient(name: str) -> bool:
        tensors = machine.tensors(trains[name])
        if not (tensors and losses[name].requires_grad):
            return False
        found = torch.autograd.grad(losses[name], tensors, retain_graph=True, allow_unused=True)
        return any(gradient is not None and not gradient.norm().isfinite() for gradient in found)

    if guilty := [name for name, loss in losses.items() if not loss.isfinite()]:
        problem = f"the loss of {listed(guilty)} is {float(losses[guilty[0]].detach())}"
    elif guilty := list(filter(has_bad_gradient, losses)):
        problem = f"the gradient of {listed(guilty)} is not finite"
    else:
        guilty = list(losses)
        problem = f"the objective over {listed(guilty)}, or its gradient, is not finite"
    bad_draws = dict.fromkeys(
        name for (name, _), wires in feed.batch.items() if not all(w.isfinite().all() for w in wires)
    )
    hint = "lower the learning rate, add `clip`, or look for a division by zero or a root of zero"
    hint = f"the batch of {listed(bad_draws)} holds values that are not finite" if bad_draws else hint
    message = f"at step {feed.step}, {problem}, so training stopped before that update"
    return fault("not-finite", message, task.laws[guilty[0]].span, hint)
