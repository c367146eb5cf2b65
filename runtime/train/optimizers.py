"""The optimizers and learning-rate schedules that a stage can name."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from torch import Tensor, optim

from lossloom.compiler.graph.diagram import Recipe

OPTIMIZERS: Mapping[str, Callable[..., optim.Optimizer]] = {"adam": optim.Adam, "adamw": optim.AdamW, "sgd": optim.SGD}

# Each gives the factor on the learning rate, from the fraction of the stage that is done.
SCHEDULES: Mapping[str, Callable[..., float]] = {
    "constant": lambda done: 1.0,
    "cosine": lambda done, final: final + (1 - final) * (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done, final: 1 + (final - 1) * done,
    "exponential": lambda done, final: final**done,
}


def fused(name: str, parameters: Iterable[Tensor], options: Mapping[str, Any]) -> optim.Optimizer:
    tensors = list(parameters)
    return OPTIMIZERS[name](tensors, fused=all(tensor.is_floating_point() for tensor in tensors), **options)


def rate_factor(schedule: Recipe, step: int, steps: int) -> float:
    options = dict(schedule.options)
    warmup: int = options.pop("warmup")
    if step < warmup:
        return (step + 1) / warmup
    return SCHEDULES[schedule.name]((step - warmup) / (steps - warmup), **options)
