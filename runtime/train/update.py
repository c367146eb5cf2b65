"""One training step: for each phase, forward, backward and update."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn
from torch.optim import Optimizer

from lossloom.runtime.distributed import add_gradients
from lossloom.runtime.step.compiled import CompiledSchedule, Values
from lossloom.runtime.step.inputs import StepInputs
from lossloom.runtime.step.planner import Planner
from lossloom.runtime.train.backward import gradient_norm
from lossloom.runtime.train.gradients import Gradients
from lossloom.runtime.train.optimizers import take_step
from lossloom.runtime.user_code.loading import user_code

# It is told whether a phase's loss and gradients are finite, and must keep the optimizer from updating if they aren't.
FiniteCheck = Callable[[Tensor, Optimizer], None]


class NotFiniteError(Exception):
    """A loss or a gradient was not finite, so the step stopped before that update."""


def require_finite(is_finite: Tensor, optimizer: Optimizer) -> None:
    if not is_finite:
        raise NotFiniteError


class Update:
    """The training step of one schedule. `optimizers` has one for each phase, or None where it has no parameters."""

    def __init__(
        self, planner: Planner, compiled: CompiledSchedule, optimizers: Sequence[Optimizer | None], clip: float | None
    ) -> None:
        self._phases, self._optimizers, self._clip = compiled.schedule.phases, optimizers, clip
        self._gradients = Gradients(planner, compiled)

    def __call__(self, parts: Sequence[StepInputs], check: FiniteCheck) -> Values:
        """Takes the step on a batch, which comes in several `parts` if its gradients are accumulated."""
        values: Values = {}
        forward_backward = self._gradients.for_batch(parts)
        for number, (phase, optimizer) in enumerate(zip(self._phases, self._optimizers, strict=True)):
            trained = self._gradients.trained[number]
            _clear_gradients(trained, optimizer)
            norm = forward_backward(number, values)
            is_sharded = parts[0].shard.ranks > 1
            if is_sharded:
                add_gradients(trained)
            if optimizer is None:
                continue
            if norm is None or is_sharded:
                norm = gradient_norm([tensor.grad for tensor in trained])
            if norm is None:  # No parameter got a gradient.
                continue
            # One sum is finite only if the norm and every loss are.
            losses = (values[backward.loss].detach() for backward in phase.backwards)
            check(sum(losses, norm).isfinite(), optimizer)
            if self._clip is not None:
                nn.utils.clip_grads_with_norm_(trained, self._clip, norm)
            with user_code("the optimizer's step", None):
                take_step(optimizer)
        return values


def _clear_gradients(trained: Sequence[Tensor], optimizer: Optimizer | None) -> None:
    """Clears `.grad`, also on the optimizer's other parameters: a user's optimizer must not move those."""
    for tensor in trained:
        tensor.grad = None
    for group in optimizer.param_groups if optimizer else ():
        for tensor in group["params"]:
            tensor.grad = None
