"""Joins the other processes of a torchrun job, and passes state between them."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import torch
from safetensors.torch import load, save
from torch import distributed as dist

from lossloom.compiler.diagnostics import user_error
from lossloom.runtime.distributed import add_up
from lossloom.runtime.nets.holder import Modules
from lossloom.runtime.runs.weights import flatten, restore
from lossloom.runtime.train.model import Model


@contextmanager
def joined(model: Model) -> Iterator[None]:
    """Joins torchrun's process group for the block, if there are several ranks."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    if model.device.type == "mps":
        raise user_error("device", "several ranks can't train on MPS", hint="leave out `--device`, or give `cpu`")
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
    """The largest `number` that any rank gives."""
    if model.ranks == 1:
        return number
    numbers = torch.zeros(model.ranks, dtype=torch.long, device=model.device)
    numbers[model.rank] = number
    return int(add_up(numbers).max())


def from_first(model: Model, content: bytes) -> bytes:
    """Rank 0's bytes, which the others may have no disk to read from."""
    return _from_one(model, b"" if model.rank else content)


def _from_one(model: Model, content: bytes) -> bytes:
    """The bytes of the one rank that gives any."""
    if model.ranks == 1 or not (size := largest_of_any(model, len(content))):
        return content
    # The other ranks give `size` zeros, so the sum is the one rank's bytes.
    buffer = torch.frombuffer(bytearray(content or size), dtype=torch.uint8)
    return add_up(buffer.to(model.device)).cpu().numpy().tobytes()


def value_from_first(model: Model, value: Any) -> Any:
    """Rank 0's value, through JSON."""
    return json.loads(from_first(model, json.dumps(value).encode()))


def from_each(model: Model, content: bytes) -> list[bytes]:
    """Every rank's bytes, in order."""
    return [_from_one(model, content if rank == model.rank else b"") for rank in range(model.ranks)]


def share_weights(model: Model) -> None:
    """Gives every rank the modules' state as rank 0 has it, whether that was loaded or drawn from any generator."""
    if model.ranks == 1:
        return
    for name in value_from_first(model, list(model.used)):
        model.used[name] = model.modules[name]
        _share_state(model, Modules({name: model.modules[name]}))


def _share_state(model: Model, holder: Modules) -> None:
    """Copies rank 0's state of these modules to the other ranks, unless all have the same already."""
    tensors, metadata = flatten(holder)
    stored = holder.state_dict(keep_vars=True)
    # A buffer that isn't persistent is in no `state_dict`, but the ranks must compute with the same one.
    unstored = {
        name: buffer
        for name, buffer in holder.named_buffers()
        if name not in stored and not torch.nn.parameter.is_lazy(buffer) and buffer.layout is torch.strided
    }
    tensors |= {name: buffer.detach().cpu().contiguous().clone() for name, buffer in unstored.items()}
    content = save(tensors)
    digest = hashlib.sha256(content)
    digest.update(metadata["others"].encode())
    if len(set(from_each(model, digest.digest()))) == 1:
        return
    content = from_first(model, content)
    others = json.loads(value_from_first(model, metadata["others"]))
    if model.rank:
        state = load(content)
        for name in unstored.keys() & state.keys():
            owner, _, key = name.rpartition(".")
            layer = dict(holder.named_modules())[owner]
            setattr(layer, key, state[name].to(model.device))
        known = stored.keys() | others.keys()
        restore(holder, {key: state[key] for key in state if key.partition(":")[0] in known}, others, list(holder))
