"""The terms of each divergence, before they are added or averaged. `t` is the target and `p` the model."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from lossloom.runtime.ops.logarithms import outside_unit_range

# How many pairs of rows `mmd` and `infonce` hold in memory at a time.
_PAIRS_AT_ONCE = 2**22


def mse(p: Tensor, t: Tensor) -> Tensor:
    return F.mse_loss(p, t, reduction="none")


def l1(p: Tensor, t: Tensor) -> Tensor:
    return (p - t).abs()


def huber(p: Tensor, t: Tensor, delta: float) -> Tensor:
    return F.huber_loss(p, t, reduction="none", delta=delta)


def cosine(p: Tensor, t: Tensor) -> Tensor:
    return 1 - F.cosine_similarity(p.flatten(1), t.flatten(1)).unsqueeze(1)


def cross_entropy(t: Tensor, log_p: Tensor) -> Tensor:
    return -t * log_p


def kl(t: Tensor, log_p: Tensor, log_t: Tensor) -> Tensor:
    return t * (log_t - log_p)


def binary_cross_entropy(t: Tensor, log_p: Tensor, log1m_p: Tensor) -> Tensor:
    terms = (t - 1) * log1m_p - t * log_p
    # A NaN in `t` itself would spoil the gradient even of a term that is then left out as missing.
    return terms.masked_fill(outside_unit_range(t), torch.nan)


def binary_kl(t: Tensor, log_p: Tensor, log1m_p: Tensor, log_t: Tensor, log1m_t: Tensor) -> Tensor:
    return t * (log_t - log_p) + (1 - t) * (log1m_t - log1m_p)


def gaussian_kl(p: Tensor, t: Tensor) -> Tensor:
    (p_mean, p_log_variance), (t_mean, t_log_variance) = p.chunk(2, 1), t.chunk(2, 1)
    log_ratio = p_log_variance - t_log_variance
    return 0.5 * (log_ratio.expm1() - log_ratio + (p_mean - t_mean).square() * (-t_log_variance).exp())


def gaussian_entropy(p: Tensor) -> Tensor:
    return 0.5 * (p.chunk(2, 1)[1] + math.log(2 * math.pi * math.e))


def ssim(p: Tensor, t: Tensor, window: int) -> Tensor:
    from kornia.metrics import ssim as similarity

    side = min(window, *p.shape[2:])
    odd_side = side if side % 2 else side - 1
    terms: Tensor = 1 - similarity(p, t, odd_side)
    return terms


def mmd(p: Tensor, t: Tensor, *masks: Tensor, scales: tuple[float, ...]) -> Tensor:
    """The squared discrepancy between two batches, repeated on every row of the first.

    The kernel is inverse quadratic: unlike a Gaussian one, it still has a gradient when the batches are far apart.
    `masks`, if given, are 1 for the rows of `p` and of `t` that count.
    """
    points = torch.cat([p.flatten(1), t.flatten(1)])
    points = points - points.detach().mean(0)  # Distances stay the same, and lose less to cancellation.
    if masks:
        p_weights, t_weights = (mask[:, 0] / mask.sum().clamp(min=1) for mask in masks)
        weights = torch.cat([p_weights, -t_weights]) * p_weights.sum() * t_weights.sum()
    else:
        weights = torch.cat([p.new_full((len(p),), 1 / len(p)), t.new_full((len(t),), -1 / len(t))])
    total: Tensor = _KernelSum.apply(points, weights, scales)
    return total.expand(len(p), 1)


class _KernelSum(torch.autograd.Function):
    """The weighted sum of `mmd`'s kernel over all pairs. `forward` also computes the gradient, and keeps no pair."""

    @staticmethod
    def forward(ctx: Any, points: Tensor, weights: Tensor, scales: tuple[float, ...]) -> Tensor:
        # Scaling these instead of the distances turns a sum of squares into a mean.
        ctx.scales = [scale * points.shape[1] for scale in scales]
        norms = points.square().sum(1)
        sums, gradients = [], []
        for rows, (distances, inverse, kernel, slope) in _pair_blocks(points, points, 4):
            distances.copy_(norms).add_(norms[rows, None]).addmm_(points[rows], points.T, alpha=-2).clamp_(min=0)
            kernel.zero_()
            slope.zero_()
            for scale in ctx.scales:
                inverse.copy_(distances).add_(scale).reciprocal_()
                kernel.add_(inverse, alpha=scale)
                slope.addcmul_(inverse, inverse, value=-scale)
            sums.append(kernel.mul_(weights).sum(1))
            slope.mul_(weights)
            gradients.append(slope.sum(1, keepdim=True) * points[rows] - slope @ points)
        # Each pair counts twice, and the derivative of a square gives another factor of two.
        ctx.save_for_backward(points, weights, torch.cat(gradients) * weights[:, None] * (4 / len(scales)))
        return (torch.cat(sums) * weights).sum() / len(scales)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, None]:
        points, weights, grad_points = ctx.saved_tensors
        if torch.is_grad_enabled():  # The gradient will itself be differentiated, which takes every pair at once.
            norms = points.square().sum(1, keepdim=True)
            distances = (norms + norms.T - 2 * points @ points.T).clamp(min=0)
            sums = [weights @ (scale / (scale + distances)) @ weights for scale in ctx.scales]
            (grad_points,) = torch.autograd.grad(torch.stack(sums).mean(), points, create_graph=True)
        return grad_output * grad_points, None, None


def _pair_blocks(batch: Tensor, others: Tensor, count: int) -> Iterator[tuple[slice, list[Tensor]]]:
    """Slices of the batch's rows, each with `count` scratch matrices of shape (rows, len(others)).

    The slices share those matrices. New ones would fragment the heap, and let a script's lanes hold many at once.
    """
    height = min(len(batch), max(1, _PAIRS_AT_ONCE // len(others)))
    matrices = [batch.new_empty(height, len(others)) for _ in range(count)]
    for start in range(0, len(batch), height):
        yield slice(start, start + height), [matrix[: len(batch) - start] for matrix in matrices]


def infonce(p: Tensor, t: Tensor, *masks: Tensor, temperature: float) -> Tensor:
    """The InfoNCE loss of each row. A mask, if given, is 0 for the rows to leave out, also as negatives."""
    p, t = F.normalize(p.flatten(1)) / temperature, F.normalize(t.flatten(1))
    if masks:
        # Two more features take every score of a masked row so far below the others that its exponential is zero.
        penalty, one = (masks[0] - 1) * (2 / temperature + 100), torch.ones_like(masks[0])
        p, t = torch.cat([p, penalty, one], 1), torch.cat([t, one, penalty], 1)
    if len(p) * len(t) <= _PAIRS_AT_ONCE:
        scores = p @ t.T
        return ((scores.logsumexp(1) + scores.logsumexp(0)) / 2 - scores.diagonal()).unsqueeze(1)
    normalisers: Tensor = _ScoreNormaliser.apply(p, t) + _ScoreNormaliser.apply(t, p)
    return (normalisers / 2 - (p * t).sum(1)).unsqueeze(1)


class _ScoreNormaliser(torch.autograd.Function):
    """`(queries @ keys.T).logsumexp(1)`, a block of rows at a time. The backward pass computes the scores again."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor) -> Tensor:
        blocks = []
        for rows, (scores,) in _pair_blocks(queries, keys, 1):
            maxima = scores.addmm_(queries[rows], keys.T, beta=0).amax(1)
            blocks.append(maxima + scores.sub_(maxima[:, None]).exp_().sum(1).log())
        normalisers = torch.cat(blocks)
        ctx.save_for_backward(queries, keys, normalisers)
        return normalisers

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor]:
        queries, keys, normalisers = ctx.saved_tensors
        if torch.is_grad_enabled():  # The gradient will itself be differentiated, which takes every pair at once.
            grad_scores = (queries @ keys.T).softmax(1) * grad_output[:, None]
            return grad_scores @ keys, grad_scores.T @ queries
        grad_queries, grad_keys = [], torch.zeros_like(keys)
        for rows, (grad_scores,) in _pair_blocks(queries, keys, 1):
            grad_scores.addmm_(queries[rows], keys.T, beta=0)
            grad_scores.sub_(normalisers[rows, None]).exp_().mul_(grad_output[rows, None])
            grad_queries.append(grad_scores @ keys)
            grad_keys.addmm_(grad_scores.T, queries[rows])
        return torch.cat(grad_queries), grad_keys


def token_cross_entropy(p: Tensor, t: Tensor, reduce: str) -> Tensor:
    """The cross-entropy of each text.

    `p` has logits for each position, or else is tokens itself. `t` is tokens, with -1 for padding.
    """
    if p.dim() == 2:
        tokens = t
        predicted = F.pad(p, (0, t.shape[1] - p.shape[1]), value=-1)
        is_wrong = (predicted != tokens) & (tokens >= 0)
        terms = torch.where(
            is_wrong, -math.log(1e-12), 0.0
        )  # A wrong token has the least probability that `log` takes.
    else:
        # Past the end of the logits there is only padding.
        tokens = F.pad(t, (0, p.shape[1] - t.shape[1]), value=-1)
        terms = F.cross_entropy(p.flatten(0, 1), tokens.flatten(), ignore_index=-1, reduction="none").view(tokens.shape)
    total = terms.sum(1, keepdim=True)
    return total if reduce == "sum" else total / (tokens >= 0).sum(1, keepdim=True).clamp(min=1)
