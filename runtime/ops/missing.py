"""Masks of missing values. A mask has its wire's shape, with 1 where the value is known and 0 where it is missing."""

from collections.abc import Callable

import torch
from torch import Tensor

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
    """The mask of a wire of data. In data, a missing number is NaN and a missing class is all zeros."""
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
    mask = mask.reshape(mask.shape + (1,) * (wire.dim() - mask.dim()))
    return torch.where(mask > 0, wire, wire.detach())


def finite_missing(wire: Tensor, mask: Tensor) -> Tensor:
    return torch.where((mask > 0) | wire.isfinite(), wire, 0)


def mean_of_known(total: Tensor, share: Tensor) -> Tensor:
    return total / share.clamp(min=torch.finfo(share.dtype).tiny)
