"""The optimizers and learning-rate schedules that a stage can name."""

import math
from collections.abc import Callable, Iterable, Mapping

from torch import nn, optim

from lossloom.compiler.graph.diagram import Recipe

OPTIMIZERS: Mapping[str, Callable[..., optim.Optimizer]] = {"adam": optim.Adam, "adamw": optim.AdamW, "sgd": optim.SGD}

# Each gives the factor on the learning rate, from the fraction of the stage that is done.
SCHEDULES: Mapping[str, Callable[..., float]] = {
    "constant": lambda done: 1.0,
    "cosine": lambda done, final: final + (1 - final) * (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done, final: 1 + (final - 1) * done,
    "exponential": lambda done, final: final**done,
}


def can_fuse(modules: Iterable[nn.Module]) -> bool:
    """A fused kernel walks each parameter's memory from end to end, and takes no sparse gradient."""
    layers = nn.ModuleList(modules)
    in_memory_order = (
        weight.permute(weight.dim_order()) for weight in layers.parameters() if not nn.parameter.is_lazy(weight)
    )
    is_dense = all(weight.is_contiguous() and weight.is_floating_point() for weight in in_memory_order)
    return is_dense and not any(getattr(layer, "sparse", False) is True for layer in layers.modules())


def rate_factor(schedule: Recipe, step: int, steps: int) -> float:
    options = dict(schedule.options)
    warmup: int = options.pop("warmup")
    if step < warmup:
        return (step + 1) / warmup
    return SCHEDULES[schedule.name]((step - warmup) / (steps - warmup), **options)
