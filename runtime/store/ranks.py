"""Joins the other processes of a torchrun job."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

import torch
from torch import distributed as dist

from lossloom.runtime.execute.team import add_up
from lossloom.runtime.train.model import Model


@contextmanager
def joined(model: Model) -> Iterator[None]:
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    if model.device.type == "cuda":
        torch.cuda.set_device(model.device)
    # An optimizer would import this later, and its default arguments would then keep the group alive. The group's
    # threads would outlive Python, and at times abort the process as it exits.
    import_module("torch.distributed.nn")
    dist.init_process_group("nccl" if model.device.type == "cuda" else "gloo")
    model.rank, model.ranks = dist.get_rank(), dist.get_world_size()
    try:
        yield
    finally:
        dist.destroy_process_group()


def largest_of_any(model: Model, number: int) -> int:
    """The largest that any rank gives."""
    if model.ranks == 1:
        return number
    numbers = torch.zeros(model.ranks, dtype=torch.long, device=model.device)
    numbers[model.rank] = number
    return int(add_up(numbers).max())


def from_first(model: Model, content: bytes) -> bytes:
    """Rank 0's bytes, which the others may have no disk to read from."""
    if model.ranks == 1 or not (size := largest_of_any(model, len(content))):
        return content
    own = torch.frombuffer(bytearray(content or size), dtype=torch.uint8)
    return add_up(own.to(model.device)).cpu().numpy().tobytes()
