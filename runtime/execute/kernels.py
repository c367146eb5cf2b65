"""Faster equivalents of PyTorch's default CPU kernels."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

# Below this many multiplications, oneDNN's set-up costs more than it saves.
_ONEDNN_LEAST_WORK = 4_000_000


@cache
def onednn_is_faster() -> bool:
    """On AMD processors the default, Intel's MKL, multiplies at about half the rate of PyTorch's own oneDNN."""
    name = torch.cpu.get_capabilities().get("cpu_name", "")
    return "AMD" in name and torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()


@cache
def keep_freed_memory() -> None:
    """Stops glibc handing a step's activations back to the system, to fault them in again on the next step.

    It keeps freed memory up to twice the largest block that it has freed, of 32 MiB at most. See mallopt(3).
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


def _product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T`, differentiable only when a graph of the backward pass is being built."""
    if torch.is_grad_enabled():
        return F.linear(left, right)
    result: Tensor = torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
    return result


class _OneDnnLinear(torch.autograd.Function):
    """The forward pass keeps the default kernel: other rounding there can flip a ReLU, and so change a gradient."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return F.linear(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), (for_rows, for_weight, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        upstream = upstream.contiguous()
        return (
            _product(upstream, weight.T) if for_rows else None,
            _product(upstream.T, rows.T) if for_weight else None,
            upstream.sum(0) if for_bias else None,
        )


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    is_large = torch.is_grad_enabled() and rows.numel() * weight.shape[0] >= _ONEDNN_LEAST_WORK
    if not (is_large and rows.dtype == weight.dtype == torch.float32) or torch.is_autocast_enabled("cpu"):
        return F.linear(rows, weight, bias)
    result: Tensor = _OneDnnLinear.apply(rows.reshape(-1, rows.shape[-1]).contiguous(), weight.contiguous(), bias)
    return result if rows.dim() == 2 else result.unflatten(0, rows.shape[:-1])


def channels_last(picture: Tensor) -> Tensor:
    if picture.shape[1] == 1 and picture.is_contiguous():
        # One channel is already in that order, and only its strides must say so.
        return picture.squeeze(1).unsqueeze(3).permute(0, 3, 1, 2)
    return picture.to(memory_format=torch.channels_last)
