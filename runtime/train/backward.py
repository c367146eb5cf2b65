"""A phase's backward passes, through autograd."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from lossloom.compiler.diagnostics import listed
from lossloom.compiler.schedule.ir import Backward, Phase
from lossloom.runtime.step.machine import Machine, Values
from lossloom.runtime.user_code.loading import user_code


def trained_in(machine: Machine, phase: Phase) -> list[Tensor]:
    return list(dict.fromkeys(tensor for found in phase.backwards for tensor in machine.tensors(found.weights)))


def _passes(machine: Machine, phase: Phase, values: Values) -> Iterator[tuple[Backward, Tensor, list[Tensor]]]:
    for backward in phase.backwards:
        if (tensors := machine.tensors(backward.weights)) and (loss := values[backward.loss]).requires_grad:
            yield backward, loss, tensors


def _going_back(backward: Backward) -> AbstractContextManager[Any]:
    return user_code(f"the backward pass of {listed(backward.laws)}", None)


def accumulate_gradients(machine: Machine, phase: Phase, values: Values) -> None:
    for backward, loss, tensors in _passes(machine, phase, values):
        with _going_back(backward):
            loss.backward(inputs=None if machine.schedule.plain else tensors, retain_graph=backward.keeps_graph)


def separate_gradients(machine: Machine, phase: Phase, values: Values) -> list[Tensor | None]:
    """Those of `trained_in`. Like `.grad`, each has its parameter's layout, and memory of its own."""
    totals: dict[Tensor, Tensor] = {}
    for backward, loss, tensors in _passes(machine, phase, values):
        with _going_back(backward):
            # A seed that isn't made from the loss lets the way back start before the loss is summed.
            seed = torch.ones(loss.shape, dtype=loss.dtype, device=loss.device)
            found = torch.autograd.grad(loss, tensors, seed, retain_graph=backward.keeps_graph, allow_unused=True)
        for tensor, gradient in zip(tensors, found, strict=True):
            if gradient is not None:
                totals[tensor] = totals[tensor] + gradient if tensor in totals else gradient
    seen: set[int] = set()
    for tensor, gradient in totals.items():
        if gradient.stride() != tensor.stride() or gradient.data_ptr() in seen:
            totals[tensor] = (
                gradient.clone(memory_format=torch.contiguous_format)
                if tensor.is_contiguous()
                else torch.empty_like(tensor).copy_(gradient)
            )
        seen.add(gradient.data_ptr())
    return [totals.get(tensor) for tensor in trained_in(machine, phase)]


def gradient_norm(gradients: Sequence[Tensor | None]) -> Tensor | None:
    dense = [found.coalesce().values() if found.is_sparse else found for found in gradients if found is not None]
    if not dense:
        return None
    if dense[0].is_cpu:
        # On a CPU a dot product is several times faster than a norm.
        flat = [gradient.reshape(-1) for gradient in dense]
        return torch.stack([torch.dot(each, each) for each in flat]).sum().sqrt()
    return nn.utils.get_total_norm(dense)
