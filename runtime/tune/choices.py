"""Chooses between equivalent kernels by timing them, once for each machine and shape."""

import hashlib
import json
import os
import tempfile
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
from platformdirs import user_cache_path
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

_ROUNDS = 5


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


def fastest(
    runs: Mapping[str, Callable[[], object]], expected: str, margin: float = 0.85, seconds: float = 0.01
) -> str:
    """The `expected` winner stays unless it is clearly beaten, so that noise doesn't change a run's rounding.

    Each counts by its best time, which a busy machine upsets least.
    """
    best = dict.fromkeys(runs, float("inf"))
    with _disable_current_modes():
        for run in runs.values():
            run()
        rounds, end = 0, time.perf_counter() + seconds
        while (rounds := rounds + 1) <= _ROUNDS or time.perf_counter() < end:
            for name, run in runs.items():
                start = time.perf_counter()
                run()
                best[name] = min(best[name], time.perf_counter() - start)
    best[expected] *= margin
    return min(best, key=best.__getitem__)


class Choices:
    """`made` has what was taken for each shape so far. A run stores it, so that it resumes with the same rounding."""

    def __init__(self) -> None:
        self.made: dict[str, str] = {}

    def decide(self, subject: str, names: Collection[str], measure: Callable[[], str]) -> str:
        key = f"{subject} on {torch.get_num_threads()}"
        if self.made.get(key) not in names:
            if (choice := _cached().get(key, "")) not in names:
                _store(key, choice := measure())
            self.made[key] = choice
        return self.made[key]

    def run(self, shape: str, candidates: Mapping[str, Callable[[], Tensor]], expected: str) -> Tensor:
        return candidates[self.decide(shape, candidates, lambda: fastest(candidates, expected))]()
