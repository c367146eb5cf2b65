"""Names the law and the operation behind a loss or a gradient that is not finite."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from lossloom.compiler.diagnostics import Diagnostic, LossloomError, listed, user_error
from lossloom.compiler.schedule.ir import Role
from lossloom.compiler.schedule.setting import Setting
from lossloom.runtime.step.inputs import StepInputs
from lossloom.runtime.step.objective import Objective
from lossloom.runtime.train.backward import gradient_norm
from lossloom.runtime.train.causes import SLOW_DOWN, cause_of_gradient, cause_of_value
from lossloom.runtime.train.origins import GradientTracer, is_finite, origin_of_value
from lossloom.runtime.train.rerun import Rerun, rerunning


class _Finding(NamedTuple):
    """What was not finite, and why. `law` is None if the error lies in the objective that combines the laws."""

    problem: str
    law: str | None
    cause: Diagnostic | None


def blame(objective: Objective, setting: Setting, parts: Sequence[StepInputs]) -> LossloomError:
    """The error for a step that was not finite. It runs each part of the batch again to find the cause."""
    task, findings = objective.task, []
    for inputs in parts:  # Every rank must run them all, since they wait for one another.
        with rerunning(objective, setting, inputs) as rerun:
            findings.append(_bad_value(objective, rerun) or _bad_gradient(rerun))
    fallback = _Finding(f"the objective over {listed(rerun.losses)}, or its gradient, is not finite", None, None)
    problem, law, cause = next(filter(None, findings), fallback)
    message = f"at step {parts[0].step}, {problem}, so training stopped before that update"
    place = task.laws[law].span if law else task.span
    if cause is None:
        return user_error("not-finite", message, place, SLOW_DOWN)
    notes = [(place, f"`{law or task.name}` is written here")]
    return user_error(cause.code, f"{message}: {cause.message}", cause.span or place, cause.hint, notes)


def _bad_value(objective: Objective, rerun: Rerun) -> _Finding | None:
    schedule, values = rerun.compiled.schedule, rerun.values

    def cause(slot: int) -> Diagnostic:
        op, output = origin_of_value(rerun, slot)
        inputs = [values[source] for source in op.inputs if isinstance(values[source], Tensor)]
        module = objective.planner.modules[op.name] if op.role is Role.CALL else None
        return cause_of_value(op, inputs, values[output], module)

    if culprits := [name for name, loss in rerun.losses.items() if not is_finite(loss)]:
        slot = schedule.laws[culprits[0]]
        return _Finding(f"the loss of {listed(culprits)} is {values[slot].item()}", culprits[0], cause(slot))
    if schedule.total is not None and not is_finite(values[schedule.total]):
        return _Finding(f"the objective is {values[schedule.total].item()}", None, cause(schedule.total))
    return None


def _bad_gradient(rerun: Rerun) -> _Finding | None:
    compiled, tracer = rerun.compiled, GradientTracer(rerun)
    schedule = compiled.schedule
    routes: list[tuple[str | None, Tensor, list[Tensor]]] = [
        (name, loss, compiled.tensors(schedule.trains[name])) for name, loss in rerun.losses.items()
    ]
    for phase in schedule.phases:
        routes += [
            (None, rerun.values[backward.loss], compiled.tensors(backward.weights)) for backward in phase.backwards
        ]
    causes: dict[str | None, Diagnostic | None] = {}
    for name, loss, weights in routes:
        if not is_finite(gradient_norm(tracer.gradients(loss, weights))):
            origin = tracer.origin()
            causes[name] = cause_of_gradient(*origin) if origin else None
    if not causes:
        return None
    culprits = listed(filter(None, causes)) or "the objective"
    law, cause = next(iter(causes.items()))
    return _Finding(f"the gradient of {culprits} is not finite", law, cause)
