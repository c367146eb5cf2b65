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
from statistics import median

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


def fastest(runs: Mapping[str, Callable[[], object]], expected: str, margin: float = 0.85, seconds: float = 0) -> str:
    """The `expected` winner stays unless it is clearly beaten, so that noise doesn't change a run's rounding.

    Another must beat it by the clock, and not lose by processor time, which a busy machine upsets less.
    """
    wall, busy = ({name: list[float]() for name in runs} for _ in range(2))
    with _disable_current_modes():
        for run in runs.values():
            run()
        end = time.perf_counter() + seconds
        while len(wall[expected]) < _ROUNDS or time.perf_counter() < end:
            for name, run in runs.items():
                start = time.perf_counter(), time.process_time()
                run()
                wall[name].append(time.perf_counter() - start[0])
                busy[name].append(time.process_time() - start[1])
    clock, work = ({name: median(found) for name, found in times.items()} for times in (wall, busy))
    better = (name for name in runs if clock[name] < margin * clock[expected] and work[name] <= work[expected])
    return min(better, key=clock.__getitem__, default=expected)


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
