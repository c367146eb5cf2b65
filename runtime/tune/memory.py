"""How tensors lie in memory."""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F


@cache
def keep_freed_memory() -> None:
    """Stops glibc handing a step's activations back to the system, to error them in again on the next step.

    It keeps freed memory up to twice the largest block that it has freed, of 32 MiB at most. See mallopt(3).
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


def channels_last(picture: Tensor) -> Tensor:
    if picture.shape[1] == 1 and picture.is_contiguous():
        # One channel is already in that order, and only its strides must say so.
        return picture.squeeze(1).unsqueeze(3).permute(0, 3, 1, 2)
    return picture.contiguous(memory_format=torch.channels_last)


def _transposed(blocks: Tensor, count: int, rows: int) -> Tensor:
    """Transposes `count` matrices in memory. PyTorch has vector code for that only in its channel shuffle."""
    return F.channel_shuffle(blocks.view(count, 1, 1, -1).permute(0, 3, 1, 2), rows)


def shuffled_to(tensor: Tensor, memory_format: torch.memory_format | None) -> Tensor | None:
    """A copy in that format, two to five times quicker than the usual one. None unless it takes a transposition."""
    if memory_format == torch.contiguous_format and not tensor.is_contiguous():
        if tensor.dim() == 2 and tensor.T.is_contiguous():
            return _transposed(tensor.T, 1, tensor.shape[1]).view(tensor.shape)
        if tensor.dim() == 4 and (pixels := tensor.permute(0, 2, 3, 1)).is_contiguous():
            return _transposed(pixels, len(tensor), tensor.shape[2:].numel()).view(tensor.shape)
    is_wanted = memory_format == torch.channels_last and not tensor.is_contiguous(memory_format=memory_format)
    if is_wanted and tensor.is_contiguous():
        rows, channels, height, width = tensor.shape
        return _transposed(tensor, rows, channels).view(rows, height, width, channels).permute(0, 3, 1, 2)
    return None


def laid_out(tensor: Tensor, memory_format: torch.memory_format = torch.contiguous_format) -> Tensor:
    """`contiguous`, for a kernel's own use."""
    if (shuffled := shuffled_to(tensor, memory_format)) is not None:
        return shuffled
    return channels_last(tensor) if memory_format == torch.channels_last else tensor.contiguous()
