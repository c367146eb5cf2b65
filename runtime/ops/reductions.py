"""Reduces a loss's terms to one number per sample, or to one for the batch."""

import torch
from torch import Tensor


def row_mean(terms: Tensor) -> Tensor:
    return terms.flatten(1).mean(1, keepdim=True)


def row_sum(terms: Tensor) -> Tensor:
    return terms.flatten(1).sum(1, keepdim=True)


def row_max(terms: Tensor) -> Tensor:
    return terms.flatten(1).amax(1, keepdim=True)


def row_norm(terms: Tensor) -> Tensor:
    return terms.flatten(1).norm(dim=1, keepdim=True)  # type: ignore[no-any-return]


def mean(terms: Tensor) -> Tensor:
    # Dividing afterwards lets the gradient reach the terms as a view, with no tensor of their size to fill.
    return terms.sum(dtype=torch.promote_types(terms.dtype, torch.float32)) / terms.numel()


def mean_row_sum(terms: Tensor) -> Tensor:
    return terms.sum(dtype=torch.promote_types(terms.dtype, torch.float32)) / terms.shape[0]


def class_agreement(one: Tensor, other: Tensor, known: Tensor) -> Tensor:
    """1 for each sample in which both have the same likeliest label."""
    same = one.argmax(1, keepdim=True) == other.argmax(1, keepdim=True)
    has_nan = (one + other).isnan().any(1, keepdim=True)  # NaN has no label, though `argmax` gives it one.
    return (same & ~has_nan) * known[:, :1]


def bit_agreement(one: Tensor, other: Tensor, known: Tensor) -> Tensor:
    """The share of each sample's known bits that both round the same way."""
    same = ((one > 0.5) == (other > 0.5)) & ~(one + other).isnan()
    known = known.to(torch.promote_types(known.dtype, torch.float32))  # Half precision can't count a mask's bits.
    return row_sum(same * known) / row_sum(known).clamp(min=1)


def sample_figures(loss: Tensor, counted: Tensor, labelled: Tensor, *agreements: Tensor) -> Tensor:
    """Four numbers for each sample: its loss, whether that counts, its accuracy, and whether it has labels."""
    if not agreements:
        return torch.cat([loss, counted, torch.zeros_like(loss), torch.zeros_like(loss)], 1)
    accuracy = torch.cat(agreements, 1).prod(1, keepdim=True)
    return torch.cat([loss, counted, accuracy * labelled, labelled], 1)
