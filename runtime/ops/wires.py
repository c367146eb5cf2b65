"""Operators from wires to wires."""

from itertools import accumulate

import torch
from torch import Tensor


def _aligned(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Lets one real a row meet a wire with more axes."""
    extra = left.dim() - right.dim()
    if extra > 0:
        return left, right.reshape(right.shape + (1,) * extra)
    return left.reshape(left.shape + (1,) * -extra) if extra else left, right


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


def concat(*wires: Tensor) -> Tensor:
    agree = all(wire.shape[2:] == wires[0].shape[2:] for wire in wires)
    return torch.cat(wires if agree else [wire.flatten(1) for wire in wires], 1)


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
    """Each row comes from one part, chosen by that row's number in [0, 1)."""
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
