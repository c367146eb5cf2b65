"""How tensors lie in memory."""

from functools import cache

import torch
from torch import Tensor


@cache
def keep_freed_memory() -> None:
    """Stops glibc handing a step's activations back to the system, to fault them in again on the next step.

    It keeps freed memory up to twice the largest block that it has freed, of 32 MiB at most. See mallopt(3).
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


def channels_last(picture: Tensor) -> Tensor:
    if picture.shape[1] == 1 and picture.is_contiguous():
        # One channel is already in that order, and only its strides must say so.
        return picture.squeeze(1).unsqueeze(3).permute(0, 3, 1, 2)
    return picture.contiguous(memory_format=torch.channels_last)
