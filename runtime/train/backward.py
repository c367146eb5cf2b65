"""A phase's backward passes, through autograd."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from lossloom.compiler.diagnostics import listed
from lossloom.compiler.schedule.ir import Phase
from lossloom.runtime.step.compiled import CompiledSchedule, Values
from lossloom.runtime.step.routing import Route, backpropagate
from lossloom.runtime.user_code.loading import user_code


def trained_in(compiled: CompiledSchedule, phase: Phase) -> list[Tensor]:
    """The parameters that the phase's backward passes reach."""
    return list(dict.fromkeys(tensor for backward in phase.backwards for tensor in compiled.tensors(backward.weights)))


def routes_of(compiled: CompiledSchedule, phase: Phase, values: Values) -> list[Route]:
    """The phase's backward passes, after its forward pass has filled `values`."""
    return [
        Route(
            values[backward.loss],
            compiled.tensors(backward.weights),
            backward.keeps_graph,
            reaches_no_others=compiled.schedule.plain,
            context=partial(user_code, f"the backward pass of {listed(backward.laws)}", None),
        )
        for backward in phase.backwards
    ]


def separate_gradients(compiled: CompiledSchedule, phase: Phase, values: Values) -> list[Tensor | None]:
    """The gradients of `trained_in`. Like `.grad`, each has its parameter's layout, and memory of its own."""
    gradients = backpropagate(routes_of(compiled, phase, values))
    addresses: set[int] = set()
    for tensor, gradient in gradients.items():
        if gradient.stride() != tensor.stride() or gradient.data_ptr() in addresses:
            gradients[tensor] = _laid_out_like(tensor, gradient)
        addresses.add(gradient.data_ptr())
    return [gradients.get(tensor) for tensor in trained_in(compiled, phase)]


def _laid_out_like(tensor: Tensor, gradient: Tensor) -> Tensor:
    if tensor.is_contiguous():
        return gradient.clone(memory_format=torch.contiguous_format)
    return torch.empty_like(tensor).copy_(gradient)


def gradient_norm(gradients: Sequence[Tensor | None]) -> Tensor | None:
    """The norm of all the gradients together, if there are any."""
    present = [gradient for gradient in gradients if gradient is not None]
    if not present:
        return None
    dense = [gradient.coalesce().values() if gradient.is_sparse else gradient for gradient in present]
    if dense[0].is_cpu:
        # On a CPU a dot product is several times faster than a norm.
        vectors = [gradient.reshape(-1) for gradient in dense]
        return torch.stack([torch.dot(vector, vector) for vector in vectors]).sum().sqrt()
    return nn.utils.get_total_norm(dense)
