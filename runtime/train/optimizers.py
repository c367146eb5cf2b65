"""The optimizers and learning-rate schedules that a stage can name."""

import math
from collections.abc import Callable, Iterable, Mapping

import torch
from torch import nn, optim
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from lossloom.compiler.graph.diagram import Spec

OPTIMIZERS: Mapping[str, Callable[..., optim.Optimizer]] = {"adam": optim.Adam, "adamw": optim.AdamW, "sgd": optim.SGD}
_ONE = torch.ones((), device="cpu")

# Each gives the factor on the learning rate, from the fraction of the stage that is done.
SCHEDULES: Mapping[str, Callable[..., float]] = {
    "constant": lambda done: 1.0,
    "cosine": lambda done, final: final + (1 - final) * (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done, final: 1 + (final - 1) * done,
    "exponential": lambda done, final: final**done,
}


def can_fuse(modules: Iterable[nn.Module]) -> bool:
    """Whether a fused optimizer will do. It walks each parameter's memory whole, and takes no sparse gradient."""
    layers = nn.ModuleList(modules)
    in_memory_order = (
        weight.permute(weight.dim_order()) for weight in layers.parameters() if not nn.parameter.is_lazy(weight)
    )
    is_dense = all(weight.is_contiguous() and weight.is_floating_point() for weight in in_memory_order)
    return is_dense and not any(getattr(layer, "sparse", False) is True for layer in layers.modules())


def has_hooks(optimizer: optim.Optimizer) -> bool:
    hooks = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    return bool(hooks or _global_optimizer_pre_hooks or _global_optimizer_post_hooks)


def take_step(optimizer: optim.Optimizer) -> None:
    """Steps the optimizer.

    It calls fused Adam's CPU kernel directly where it can, since `step` costs a small model more than the kernel.
    """
    group, *others = optimizer.param_groups
    is_adam = type(optimizer) in (optim.Adam, optim.AdamW) and "step" not in vars(optimizer) and not others
    if is_adam and group["fused"] and not (group["amsgrad"] or has_hooks(optimizer)):
        weights = [weight for weight in group["params"] if weight.grad is not None]
        states = [optimizer.state[weight] for weight in weights]
        if weights and all(states) and all(weight.is_cpu for weight in weights):
            means, squares, steps = ([state[key] for state in states] for key in ("exp_avg", "exp_avg_sq", "step"))
            options = {key: group[key] for key in ("lr", "weight_decay", "eps", "maximize", "amsgrad")}
            kernel = torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_
            beta1, beta2 = map(float, group["betas"])
            gradients = [weight.grad for weight in weights]
            with torch.no_grad():
                torch._foreach_add_(steps, _ONE, alpha=1)
                kernel(weights, gradients, means, squares, [], steps, beta1=beta1, beta2=beta2, **options)
            return
    optimizer.step()


def rate_factor(schedule: Spec, step: int, steps: int) -> float:
    """The factor on the learning rate at this step of a stage."""
    options = dict(schedule.options)
    warmup: int = options.pop("warmup")
    if step < warmup:
        return (step + 1) / warmup
    return SCHEDULES[schedule.name]((step - warmup) / (steps - warmup), **options)
