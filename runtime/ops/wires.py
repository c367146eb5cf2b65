"""Operators from wires to wires."""

from itertools import accumulate
from math import prod

import torch
from torch import Tensor


def _aligned(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Adds trailing axes to the wire that has fewer, so that one number per sample broadcasts."""
    extra = left.dim() - right.dim()
    if extra > 0:
        return left, right.reshape(right.shape + (1,) * extra)
    if extra < 0:
        return left.reshape(left.shape + (1,) * -extra), right
    return left, right


def add(left: Tensor, right: Tensor) -> Tensor:
    return torch.add(*_aligned(left, right))


def subtract(left: Tensor, right: Tensor) -> Tensor:
    return torch.sub(*_aligned(left, right))


def multiply(left: Tensor, right: Tensor) -> Tensor:
    return torch.mul(*_aligned(left, right))


def divide(left: Tensor, right: Tensor) -> Tensor:
    return torch.div(*_aligned(left, right))


def power(left: Tensor, right: Tensor) -> Tensor:
    return torch.pow(*_aligned(left, right))


def minimum(left: Tensor, right: Tensor) -> Tensor:
    return torch.minimum(*_aligned(left, right))


def maximum(left: Tensor, right: Tensor) -> Tensor:
    return torch.maximum(*_aligned(left, right))


def clamp(wire: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return wire.clamp(_aligned(wire, low)[1], _aligned(wire, high)[1])


def above(wire: Tensor, level: Tensor) -> Tensor:
    return torch.gt(*_aligned(wire, level)).to(wire.dtype)


def differentiable(wire: Tensor) -> Tensor:
    return wire.view_as(wire) if wire.requires_grad else wire.detach().requires_grad_()


def gradient(value: Tensor, wire: Tensor) -> Tensor:
    if not value.requires_grad:
        return torch.zeros_like(wire)
    return torch.autograd.grad(value.sum(), wire, create_graph=True, materialize_grads=True)[0]


def tokens(text: Tensor) -> Tensor:
    """A text's token numbers, with -1 for padding, even if it came one-hot."""
    if text.dim() == 2:
        return text
    values, numbers = text.detach().max(2)
    return numbers.masked_fill(values <= 0, -1)


def field(row: Tensor, start: int, shape: tuple[int, ...]) -> Tensor:
    return torch.unflatten(row.narrow(1, start, prod(shape)), 1, shape)


def record(*fields: Tensor, shapes: tuple[tuple[int, ...], ...]) -> Tensor:
    return torch.cat([part.flatten(1) for part in fields], 1)


def concat(*wires: Tensor) -> Tensor:
    shapes_agree = all(wire.shape[2:] == wires[0].shape[2:] for wire in wires)
    return torch.cat(wires if shapes_agree else [wire.flatten(1) for wire in wires], 1)


def softmax(logits: Tensor) -> Tensor:
    return logits.softmax(1)


def sigmoid(logit: Tensor) -> Tensor:
    return logit.sigmoid()


def sample(gaussian: Tensor, noise: Tensor) -> Tensor:
    mean, log_variance = gaussian.chunk(2, 1)
    return mean + (0.5 * log_variance).exp() * noise


def batch_mean(wire: Tensor) -> Tensor:
    return wire.mean(0, keepdim=True).expand_as(wire)


def argmax(wire: Tensor) -> Tensor:
    return torch.zeros_like(wire).scatter_(1, wire.argmax(1, keepdim=True), 1.0)


def threshold(bit: Tensor) -> Tensor:
    return (bit > 0.5).to(bit.dtype)


def stop_gradient(wire: Tensor) -> Tensor:
    return wire.detach()


def mix(uniform: Tensor, *parts: Tensor, weights: tuple[float, ...]) -> Tensor:
    """A mixture of batches. Each row comes from one part, chosen by that row's number in [0, 1)."""
    totals = list(accumulate(weights))
    mixed, uniform = _aligned(parts[0], uniform)
    for part, start in zip(parts[1:], totals, strict=False):
        mixed = torch.where(uniform >= start / totals[-1], part, mixed)
    return mixed


def repeat_rows(rows: int, row: Tensor) -> Tensor:
    return row.expand(rows, *row.shape[1:])


def stack(*batches: Tensor) -> Tensor:
    return torch.cat(batches)


def unstack(stacked: Tensor, *like: Tensor) -> tuple[Tensor, ...]:
    return stacked.split_with_sizes([batch.shape[0] for batch in like])
