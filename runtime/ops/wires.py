"""Operators from wires to wires."""

from collections.abc import Callable
from itertools import accumulate
from math import prod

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


def record(*fields: Tensor, name: str) -> Tensor:
    return torch.cat([each.flatten(1) for each in fields], 1)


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


# Where each class lies along axis 1 of a wire, as a start and a stop.
Classes = tuple[tuple[int, int], ...]


def _by_columns(
    wire: Tensor, classes: Classes, of_numbers: Callable[[Tensor], Tensor], of_class: Callable[[Tensor], Tensor]
) -> Tensor:
    pieces, done = [], 0
    for start, stop in classes:
        if done < start:
            pieces.append(of_numbers(wire[:, done:start]))
        pieces.append(of_class(wire[:, start:stop]))
        done = stop
    if done < wire.shape[1]:
        pieces.append(of_numbers(wire[:, done:]))
    return torch.cat(pieces, 1) if pieces[1:] else pieces[0]


def mask_of_data(wire: Tensor, classes: Classes) -> Tensor:
    """In data, a missing number is NaN and a missing class is all zeros."""
    mask = _by_columns(wire, classes, lambda part: ~part.isnan(), lambda part: part.any(1, True).expand_as(part))
    return mask.to(wire.dtype)


def mask_of_text(tokens: Tensor, empty_length: int) -> Tensor:
    """One for each row. The empty sentence is a missing one."""
    return ((tokens >= 0).sum(1, keepdim=True) > empty_length).float()


def fill_missing(wire: Tensor) -> Tensor:
    return wire.masked_fill(wire.isnan(), 0)


def as_data(wire: Tensor, mask: Tensor, classes: Classes) -> Tensor:
    """Marks the missing values again, as data does."""
    return _by_columns(wire.masked_fill(mask == 0, torch.nan), classes, lambda part: part, fill_missing)


def full_mask(wire: Tensor) -> Tensor:
    return torch.ones_like(wire)


def common_mask(*masks: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Known where all of them are. Each has this shape, or is one number a row."""
    common = masks[0].flatten(1)
    for mask in masks[1:]:
        common = common * mask.flatten(1)
    return common.view(-1, *shape) if common.shape[1] > 1 else common.view(-1, *[1] * len(shape)).expand(-1, *shape)


def product_mask(left: Tensor, right: Tensor, left_mask: Tensor, right_mask: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A known zero times anything is known, so `known(x) * x` fills the gaps of `x`."""
    is_left, is_right = left_mask.flatten(1) > 0, right_mask.flatten(1) > 0
    is_known = (is_left & is_right) | (is_left & (left.flatten(1) == 0)) | (is_right & (right.flatten(1) == 0))
    return is_known.to(left.dtype).view(-1, *shape)


def all_known(*masks: Tensor) -> Tensor:
    return torch.cat([mask.flatten(1) for mask in masks], 1).amin(1, keepdim=True)


def any_known(*masks: Tensor) -> Tensor:
    return torch.cat([mask.flatten(1) for mask in masks], 1).amax(1, keepdim=True)


def zero_missing(wire: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask > 0, wire, 0)


def detach_missing(wire: Tensor, mask: Tensor) -> Tensor:
    """Where the result is missing, no gradient comes back, not even a NaN."""
    wire = wire.reshape(wire.shape + (1,) * (mask.dim() - wire.dim()))
    return torch.where(mask > 0, wire, wire.detach())


def finite_missing(wire: Tensor, mask: Tensor) -> Tensor:
    return torch.where((mask > 0) | wire.isfinite(), wire, 0)


def mean_of_known(total: Tensor, share: Tensor) -> Tensor:
    return total / share.clamp(min=torch.finfo(share.dtype).tiny)
