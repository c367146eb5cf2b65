"""Chooses between equivalent kernels by timing them, once for each machine and shape."""

import hashlib
import json
import os
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
from platformdirs import user_cache_path
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

Candidates = Mapping[str, Callable[[], Tensor]]
# The expected winner stays unless it is clearly beaten, so that noise in the timing doesn't change a run's rounding.
_CLEARLY = 0.7
_ROUNDS = 3


def processor() -> str:
    return str(torch.cpu.get_capabilities().get("cpu_name", ""))


@cache
def _cache_file() -> Path:
    machine = repr((torch.__version__, sorted(torch.cpu.get_capabilities().items())))
    return user_cache_path("lossloom") / f"kernels-{hashlib.sha256(machine.encode()).hexdigest()[:12]}.json"


def _cached() -> dict[str, str]:
    try:
        return dict(json.loads(_cache_file().read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError):
        return {}


def _store(key: str, choice: str) -> None:
    with suppress(OSError):  # Without a cache, the next process measures again.
        folder = _cache_file().parent
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as file:
            json.dump(_cached() | {key: choice}, file)
        os.replace(file.name, _cache_file())  # noqa: PTH105


def _fastest(candidates: Candidates, expected: str | None) -> str:
    """By the clock and by processor time alike, since a busy machine upsets the one and a coarse timer the other."""
    with _disable_current_modes():
        if expected is None:
            usual = next(iter(candidates.values()))().view(torch.int32)
            candidates = {name: run for name, run in candidates.items() if torch.equal(run().view(torch.int32), usual)}
        wall, busy = (dict.fromkeys(candidates, float("inf")) for _ in range(2))
        for _ in range(1 + _ROUNDS):
            for name, run in candidates.items():
                start = time.perf_counter(), time.process_time()
                run()
                wall[name] = min(wall[name], time.perf_counter() - start[0])
                busy[name] = min(busy[name], time.process_time() - start[1])
    if expected is None:
        return min(wall, key=wall.__getitem__)
    better = (name for name in candidates if all(times[name] < _CLEARLY * times[expected] for times in (wall, busy)))
    return min(better, key=wall.__getitem__, default=expected)


class Choices:
    """`made` has the kernel taken for each shape so far. A run stores it, so that it resumes with the same rounding."""

    def __init__(self) -> None:
        self.made: dict[str, str] = {}

    def run(self, shape: str, candidates: Candidates, expected: str | None) -> Tensor:
        """With no `expected` winner, only candidates that give the very bits of the first may win."""
        key = f"{shape} on {torch.get_num_threads()}"
        if self.made.get(key) not in candidates:
            if (choice := _cached().get(key, "")) not in candidates:
                _store(key, choice := _fastest(candidates, expected))
            self.made[key] = choice
        return candidates[self.made[key]]()
