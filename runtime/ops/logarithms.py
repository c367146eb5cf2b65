"""log p and log (1 - p): exact from logits, and clamped from probabilities."""

import torch
from torch import Tensor
from torch.nn import functional as F


def in_unit_range(p: Tensor) -> Tensor:
    """`p`, with NaN where it is outside [0, 1]. Unlike an exception, a NaN also stops a replayed step."""
    return p.masked_fill(outside_unit_range(p), torch.nan)


def outside_unit_range(p: Tensor) -> Tensor:
    """A mask of where `p` lies outside [0, 1] by more than rounding."""
    tolerance = max(1e-5, 2 * torch.finfo(p.dtype).eps)
    return p.detach().clamp(-tolerance, 1 + tolerance) != p


def log(p: Tensor) -> Tensor:
    return p.clamp(min=max(1e-12, torch.finfo(p.dtype).tiny)).log()


def log1m(p: Tensor) -> Tensor:
    return log(1 - in_unit_range(p))


def log_softmax(logits: Tensor) -> Tensor:
    # A masked logit of -inf would give 0 * inf against a target of 0.
    return logits.log_softmax(1).clamp(min=torch.finfo(logits.dtype).min)


def log1m_softmax(logits: Tensor) -> Tensor:
    # Only the likeliest class can be near 1, and its complement is the sum of the others.
    likeliest = torch.zeros_like(logits, dtype=torch.bool).scatter_(1, logits.argmax(1, keepdim=True), True)
    log_p = log_softmax(logits)
    others = log_p.masked_fill(likeliest, torch.finfo(logits.dtype).min)
    return torch.where(likeliest, others.logsumexp(1, keepdim=True), torch.log1p(-others.exp()))


def log_sigmoid(logit: Tensor) -> Tensor:
    return F.logsigmoid(logit)


def log1m_sigmoid(logit: Tensor) -> Tensor:
    return F.logsigmoid(-logit)
