"""Random numbers as pure functions of a key, such as (seed, stage, step, name)."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

RngKey = tuple[int | str, ...]


def seed_of(key: RngKey) -> int:
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest()) >> 1


def generator(key: RngKey) -> np.random.Generator:
    return np.random.default_rng(seed_of(key))


def noise(key: RngKey, distribution: str, shape: tuple[int, ...]) -> Tensor:
    """Normal or uniform noise. Rows are made in order, so each is the same in a batch of any size and on any device."""
    rng = generator(key)
    sample = rng.standard_normal if distribution == "normal" else rng.random
    return torch.from_numpy(sample(shape, np.float32))


def reseed(key: RngKey, device: torch.device | None = None) -> None:
    """Seeds the global generators that users' code draws from."""
    seed = seed_of(key)
    if device and device.type != "cpu":
        torch.manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)  # Far quicker than seeding every device.
    random.seed(seed)
    np.random.seed(seed % 2**32)


@contextmanager
def seeded(key: RngKey, device: torch.device | None = None) -> Iterator[None]:
    """Seeds the global generators for a block, and restores their states afterwards."""
    python, numpy = random.getstate(), np.random.get_state()
    devices = [device] if device and device.type != "cpu" else []
    with torch.random.fork_rng(devices, device_type=devices[0].type if devices else "cuda"):
        reseed(key, device)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
