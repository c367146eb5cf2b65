"""The work of one training step: for each phase, forward, backward and update."""

from collections.abc import Callable, Iterator, Sequence

from torch import Tensor, nn
from torch.optim import Optimizer

from lossloom.runtime.distributed import add_gradients
from lossloom.runtime.step.machine import StepInputs, Values
from lossloom.runtime.train.backward import gradient_norm
from lossloom.runtime.train.gradients import Gradients
from lossloom.runtime.train.optimizers import take_step
from lossloom.runtime.user_code.loading import user_code

# Told whether a phase's loss and gradients are finite, it says whether to call the phase's optimizer.
Gate = Callable[[Tensor, Optimizer], bool]


class Update:
    def __init__(self, gradients: Gradients, optimizers: Sequence[Optimizer | None], clip: float | None) -> None:
        self._gradients, self._optimizers, self._clip = gradients, optimizers, clip

    def __call__(self, feeds: Sequence[StepInputs], gate: Gate) -> Values | None:
        """The step's values, or None if the gate stopped it. Several feeds are the parts of one phase's batch."""
        values: Values = {}
        phases = self._accumulated(feeds, values) if feeds[1:] else self._gradients(feeds[0], values)
        for optimizer, trained, phase in zip(
            self._optimizers, self._gradients.trained, self._gradients.phases, strict=True
        ):
            for tensors in (trained, *(group["params"] for group in (optimizer.param_groups if optimizer else ()))):
                for tensor in tensors:
                    tensor.grad = None
            size = next(phases)
            if feeds[0].shard.ranks > 1:
                add_gradients(trained)
                size = None  # It was the norm of this rank's part.
            if optimizer and size is None:
                size = gradient_norm([tensor.grad for tensor in trained])
            if optimizer and size is not None:
                if not gate(
                    sum((values[found.loss].detach() for found in phase.backwards), size).isfinite(), optimizer
                ):
                    return None
                if self._clip is not None:
                    nn.utils.clip_grads_with_norm_(trained, self._clip, size)
                with user_code("the optimizer's step", None):
                    take_step(optimizer)
        next(phases, None)
        return values

    def _accumulated(self, feeds: Sequence[StepInputs], means: Values) -> Iterator[None]:
        (trained,), totals = self._gradients.trained, dict[Tensor, Tensor]()
        for feed in feeds:
            values, fraction = Values(), len(feed.shard.of_all_ranks(feed.wholes[0])) / feed.wholes[0]
            list(self._gradients(feed, values))
            for slot, value in values.items():
                if isinstance(value, Tensor) and not value.dim():
                    means[slot] = means.get(slot, 0) + fraction * value.detach()
            for tensor in trained:
                if (gradient := tensor.grad) is not None:
                    totals[tensor] = (
                        totals[tensor].add_(gradient, alpha=fraction) if tensor in totals else gradient * fraction
                    )
                tensor.grad = None
        for tensor, total in totals.items():
            tensor.grad = total
        yield
