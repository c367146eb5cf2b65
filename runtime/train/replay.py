"""Records a whole training step as one CUDA graph, so that the GPU never waits for Python."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.optim import Optimizer

from lossloom.runtime.step.compiled import CompiledSchedule, Values
from lossloom.runtime.step.inputs import StepInputs
from lossloom.runtime.train.gradients import needs_autograd
from lossloom.runtime.train.optimizers import has_hooks
from lossloom.runtime.train.update import FiniteCheck, NotFiniteError


def signature(inputs: StepInputs, optimizers: Sequence[Optimizer], tensors: Sequence[Tensor]) -> Hashable | None:
    """Everything that a recording takes as fixed, or None if Python must run during the step."""
    if any(map(has_hooks, optimizers)) or needs_autograd(tensors, "cuda"):
        return None
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    return (
        tuple((draw, wire.shape, wire.dtype) for draw, wires in inputs.batch.items() for wire in wires),
        tuple(
            value for group in groups for name, value in group.items() if name not in ("params", "lr", "param_names")
        ),
        tuple(id(optimizer.state) for optimizer in optimizers),
        tuple(tensor.data_ptr() for tensor in tensors),
    )


def is_in_a_graph(tensor: Tensor) -> bool:
    """Whether an earlier loss still holds the node that sums its gradient. That node's stream can't be recorded."""
    if not tensor.requires_grad:
        return False

    def notes() -> Any:
        return get_gradient_edge(tensor).node.metadata

    notes()["marked"] = True
    # A node that nothing holds is made anew, without the mark.
    return bool(notes().pop("marked", False))


class Replay:
    """A recorded step. `step` must already have run once, so that the optimizers have their state."""

    def __init__(
        self,
        compiled: CompiledSchedule,
        step: Callable[[Sequence[StepInputs], FiniteCheck], Values],
        optimizers: Sequence[Optimizer],
        inputs: StepInputs,
    ) -> None:
        device = compiled.place.device
        self._batch = {
            draw: tuple(wire.to(device, copy=True) for wire in wires) for draw, wires in inputs.batch.items()
        }
        self._noise_and_scalars = compiled.noise_and_scalars
        self._given = {op.name: inputs.make(op).to(*compiled.place) for op in self._noise_and_scalars}
        self._groups = [group for optimizer in optimizers for group in optimizer.param_groups]
        self._rates = [torch.zeros((), device=device) for _ in self._groups]
        self._last_rates: list[float | None] = [None] * len(self._groups)
        self._failed = torch.zeros((), device=device)
        self._graph = torch.cuda.CUDAGraph()
        saved = [dict(group) for group in self._groups]
        for group, rate in zip(self._groups, self._rates, strict=True):
            group.update({"lr": rate, "capturable": True} if "capturable" in group else {"lr": rate})
        try:
            with torch.cuda.device(device), torch.cuda.graph(self._graph, capture_error_mode="thread_local"):
                self._failed.zero_()
                static_inputs = replace(inputs, batch=self._batch, given=self._given, check_labels=False)
                values = step([static_inputs], self._check_on_device)
                kept = {slot: value.detach() for slot, value in values.items() if isinstance(value, Tensor)}
                self._packed = torch.cat([value.flatten() for value in kept.values()])
        finally:
            for group, options in zip(self._groups, saved, strict=True):
                group.update(options)
            for optimizer in optimizers:
                vars(optimizer).pop("found_inf", None)
        ends = torch.tensor([value.numel() for value in kept.values()]).cumsum(0).tolist()
        self._places = {
            slot: (end - value.numel(), end, value.shape) for (slot, value), end in zip(kept.items(), ends, strict=True)
        }
        self._gradients = [(tensor, tensor.grad) for group in self._groups for tensor in group["params"]]

    def _check_on_device(self, finite: Tensor, optimizer: Optimizer) -> None:
        """A fused optimizer skips its update on the device when `found_inf` is set."""
        self._failed.masked_fill_(~finite, 1.0)
        vars(optimizer)["found_inf"] = self._failed

    def __call__(self, inputs: StepInputs) -> Callable[[int], Tensor]:
        """Replays the step, and gives a reader of its slots. It raises `NotFiniteError` if an update was skipped."""
        for draw, wires in self._batch.items():
            for static, wire in zip(wires, inputs.batch[draw], strict=True):
                static.copy_(wire, non_blocking=True)
        for op in self._noise_and_scalars:
            self._given[op.name].copy_(inputs.make(op), non_blocking=True)
        for number, group in enumerate(self._groups):
            if self._last_rates[number] != (rate := float(group["lr"])):
                self._rates[number].fill_(rate)
                self._last_rates[number] = rate
        self._graph.replay()
        packed = self._packed.clone()
        for tensor, gradient in self._gradients:
            if tensor.grad is not gradient:
                tensor.grad = gradient

        def read(slot: int) -> Tensor:
            start, end, shape = self._places[slot]
            return packed[start:end].view(shape)

        if self._failed.item():
            raise NotFiniteError
        return read
