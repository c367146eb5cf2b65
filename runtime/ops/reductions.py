"""From terms to one real a row, or to one number."""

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


def agreement(*pairs: Tensor) -> Tensor:
    """1 in each row where every pair of class or bit wires has the same label."""
    labels = [wire.argmax(1) if wire.shape[1] > 1 else wire[:, 0] > 0.5 for wire in pairs]
    same = [one == other for one, other in zip(labels[::2], labels[1::2], strict=True)]
    same += [~wire.isnan().any(1) for wire in pairs]  # NaN has no label, though `argmax` gives it one.
    return torch.stack(same, 1).all(1, keepdim=True).to(pairs[0].dtype)


def sample_figures(loss: Tensor, counted: Tensor, labelled: Tensor, *pairs: Tensor) -> Tensor:
    """Four numbers for each row: its loss, whether that counts, whether its labels agree, and whether it has them."""
    if not pairs:
        return torch.cat([loss, counted, torch.zeros_like(loss), torch.zeros_like(loss)], 1)
    return torch.cat([loss, counted, agreement(*pairs) * labelled, labelled], 1)
