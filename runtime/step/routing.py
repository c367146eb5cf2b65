"""A scalar whose backward pass gives each parameter exactly the gradient of the laws that train it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

# A loss, and the only tensors that its gradient may reach.
Route = tuple[Tensor, Sequence[Tensor]]


def routed(value: Tensor, routes: Sequence[Route], originals: Mapping[Tensor, Tensor]) -> Tensor:
    """`value` with the gradient of `routes`. The gradient of a stand-in goes to its tensor in `originals`."""
    routes = [(loss, tensors) for loss, tensors in routes if loss.requires_grad and tensors]
    leaves = list(dict.fromkeys(tensor for _, tensors in routes for tensor in tensors))
    result: Tensor = _Routed.apply(value.detach(), routes, leaves, *(originals.get(leaf, leaf) for leaf in leaves))
    return result


class _Routed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, routes: Sequence[Route], leaves: list[Tensor], *inputs: Tensor) -> Tensor:
        ctx.routes, ctx.leaves = routes, leaves
        return value.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        totals: dict[Tensor, Tensor] = {}
        with _hooks_held(ctx.leaves):
            for loss, tensors in ctx.routes:
                found = torch.autograd.grad(
                    loss, tensors, upstream, retain_graph=True, create_graph=torch.is_grad_enabled(), allow_unused=True
                )
                for tensor, gradient in zip(tensors, found, strict=True):
                    if gradient is not None:
                        totals[tensor] = totals[tensor] + gradient if tensor in totals else gradient
        return None, None, None, *map(totals.get, ctx.leaves)


@contextmanager
def _hooks_held(leaves: Sequence[Tensor]) -> Iterator[None]:
    """A parameter's hook must see its gradient once, when the outer backward pass delivers it."""
    held = [(leaf._backward_hooks, dict(leaf._backward_hooks)) for leaf in leaves if leaf._backward_hooks]
    for hooks, _ in held:
        hooks.clear()
    try:
        yield
    finally:
        for hooks, saved in held:
            hooks.update(saved)
