"""The terms of each divergence, before they are added or averaged. `t` is the target and `p` the model."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F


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
    return (t - 1) * log1m_p - t * log_p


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
    terms: Tensor = 1 - similarity(p, t, side - 1 + side % 2)
    return terms


def mmd(p: Tensor, t: Tensor, *counted: Tensor, scales: tuple[float, ...]) -> Tensor:
    """The squared discrepancy between two batches, repeated on every row of the first.

    The kernel is inverse quadratic: unlike a Gaussian one, it still has a gradient when the batches are far apart.
    `counted` may say, for each side, which rows count.
    """
    points = torch.cat([p.flatten(1), t.flatten(1)])
    points = points - points.detach().mean(0)  # Distances stay the same, and lose less to cancellation.
    norms = points.square().sum(1, keepdim=True)
    distances = (norms + norms.T - 2 * points @ points.T).clamp(min=0) / points.shape[1]
    kernel = torch.stack([scale / (scale + distances) for scale in scales]).mean(0)
    rows = p.shape[0]
    if counted:
        left, right = (side[:, 0] / side.sum().clamp(min=1) for side in counted)
        weights = torch.cat([left, -right]) * left.sum() * right.sum()
        return (weights @ kernel @ weights).expand(rows, 1)
    within = kernel[:rows, :rows].mean() + kernel[rows:, rows:].mean()
    return (within - 2 * kernel[:rows, rows:].mean()).expand(rows, 1)


def infonce(p: Tensor, t: Tensor, temperature: float) -> Tensor:
    scores = F.normalize(p.flatten(1)) @ F.normalize(t.flatten(1)).T / temperature
    return ((scores.logsumexp(1) + scores.logsumexp(0)) / 2 - scores.diagonal()).unsqueeze(1)


def token_cross_entropy(p: Tensor, t: Tensor, reduce: str) -> Tensor:
    """`p` has logits for each position, or else is tokens itself. `t` is tokens, with -1 for padding."""
    # Past the end of the logits there is only padding.
    tokens = t if p.dim() == 2 else F.pad(t, (0, p.shape[1] - t.shape[1]), value=-1)
    if p.dim() == 2:
        terms = ((F.pad(p, (0, t.shape[1] - p.shape[1]), value=-1) != tokens) & (tokens >= 0)) * -math.log(1e-12)
    else:
        terms = F.cross_entropy(p.flatten(0, 1), tokens.flatten(), ignore_index=-1, reduction="none").view(tokens.shape)
    total = terms.sum(1, keepdim=True)
    return total if reduce == "sum" else total / (tokens >= 0).sum(1, keepdim=True).clamp(min=1)
