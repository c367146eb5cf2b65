"""The work of one training step: for each phase, forward, backward and update."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from lossloom.compiler.diagnostics import listed
from lossloom.runtime.execute.machine import Feed, Machine, Values
from lossloom.runtime.execute.user_python import failure, user_code

# Told whether a phase's loss and gradients are finite, it says whether to call the phase's optimizer.
Gate = Callable[[Tensor, Optimizer], bool]


class Update:
    def __init__(self, machine: Machine, optimizers: Sequence[Optimizer | None], clip: float | None) -> None:
        self.machine, self._optimizers, self._clip = machine, optimizers, clip
        self._backwards = [
            [(found, machine.tensors(found.weights)) for found in phase.backwards] for phase in machine.schedule.phases
        ]
        self._trained = [list(dict.fromkeys(t for _, tensors in phase for t in tensors)) for phase in self._backwards]

    def __call__(self, feed: Feed, gate: Gate) -> Values | None:
        """The step's values, or None if the gate stopped it."""
        values: Values = {}
        for phase, (optimizer, trained) in enumerate(zip(self._optimizers, self._trained, strict=True)):
            self.machine.run(phase, values, feed)
            if optimizer is None:
                continue
            for tensors in (trained, *(group["params"] for group in optimizer.param_groups)):
                for tensor in tensors:
                    tensor.grad = None
            losses = []
            for backward, tensors in self._backwards[phase]:
                losses.append((loss := values[backward.loss]).detach())
                if tensors and loss.requires_grad:
                    try:
                        loss.backward(
                            inputs=None if self.machine.schedule.plain else tensors, retain_graph=backward.keeps_graph
                        )
                    except Exception as error:
                        raise failure(error, f"the backward pass of {listed(backward.laws)}", None) from error
            if gradients := [tensor.grad for tensor in trained if tensor.grad is not None]:
                size = _norm(gradients)
                if not gate(sum(losses, size).isfinite(), optimizer):
                    return None
                if self._clip is not None:
                    nn.utils.clip_grads_with_norm_(trained, self._clip, size)
                with user_code("the optimizer's step", None):
                    optimizer.step()
        return values


def _norm(gradients: list[Tensor]) -> Tensor:
    dense = [gradient.coalesce().values() if gradient.is_sparse else gradient for gradient in gradients]
    if dense[0].is_cpu:
        # On a CPU a dot product is several times faster than a norm.
        flat = [gradient.reshape(-1) for gradient in dense]
        return torch.stack([torch.dot(each, each) for each in flat]).sum().sqrt()
    return nn.utils.get_total_norm(dense)
