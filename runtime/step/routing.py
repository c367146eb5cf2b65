"""Sends each loss's gradient to exactly the parameters that its laws train. An export carries this file's source."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Route(NamedTuple):
    """One backward pass: a loss, and the only tensors that its gradient may reach. It runs inside `context()`.

    With `reaches_no_others`, nothing else behind the loss needs a gradient, so autograd needn't be restricted.
    """

    loss: Tensor
    tensors: Sequence[Tensor]
    keeps_graph: bool = True
    reaches_no_others: bool = False
    context: Callable[[], AbstractContextManager[object]] = nullcontext

    @property
    def has_gradient(self) -> bool:
        return bool(self.tensors) and self.loss.requires_grad


def backpropagate(
    routes: Iterable[Route], upstream: Tensor | None = None, create_graph: bool = False, into_grad: bool = False
) -> dict[Tensor, Tensor]:
    """Runs the backward passes, and sums their gradients for each tensor. One that no pass reaches is left out.

    With `into_grad` the sums go to `.grad` instead, as `Tensor.backward` puts them, hooks and all.
    """
    totals: dict[Tensor, Tensor] = {}
    for route in routes:
        if not route.has_gradient:
            continue
        loss, tensors = route.loss, route.tensors
        with route.context():
            if into_grad:
                loss.backward(upstream, route.keeps_graph, create_graph, None if route.reaches_no_others else tensors)
                continue
            # A seed that isn't made from the loss lets a recorded step go back before the loss is summed.
            seed = torch.ones(loss.shape, dtype=loss.dtype, device=loss.device) if upstream is None else upstream
            gradients = torch.autograd.grad(loss, tensors, seed, route.keeps_graph, create_graph, allow_unused=True)
        for tensor, gradient in zip(tensors, gradients, strict=True):
            if gradient is not None:
                totals[tensor] = totals[tensor] + gradient if tensor in totals else gradient
    return totals


def routed(value: Tensor, routes: Sequence[Route], originals: Mapping[Tensor, Tensor]) -> Tensor:
    """`value` with the gradient of `routes`. The gradient of a stand-in goes to its tensor in `originals`."""
    routes = [route for route in routes if route.has_gradient]
    leaves = list(dict.fromkeys(tensor for route in routes for tensor in route.tensors))
    result: Tensor = _Routed.apply(value.detach(), routes, leaves, *(originals.get(leaf, leaf) for leaf in leaves))
    return result


class _Routed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, routes: Sequence[Route], leaves: list[Tensor], *inputs: Tensor) -> Tensor:
        ctx.routes, ctx.leaves = routes, leaves
        return value.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        with _hooks_held(ctx.leaves):
            gradients = backpropagate(ctx.routes, upstream, create_graph=torch.is_grad_enabled())
        return None, None, None, *map(gradients.get, ctx.leaves)


@contextmanager
def _hooks_held(leaves: Sequence[Tensor]) -> Iterator[None]:
    """Sets the leaves' hooks aside. Each must see its gradient once, when the outer backward pass delivers it."""
    held = [(leaf._backward_hooks, dict(leaf._backward_hooks)) for leaf in leaves if leaf._backward_hooks]
    for hooks, _ in held:
        hooks.clear()
    try:
        yield
    finally:
        for hooks, saved in held:
            hooks.update(saved)
