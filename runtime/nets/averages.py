"""Exponential moving averages of learners' weights."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

Copied = TypeVar("Copied", bound=nn.Module)


def tensors_of(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


def has_lazy_tensors(module: nn.Module) -> bool:
    return any(is_lazy(tensor) for tensor in tensors_of(module))


@torch.no_grad()
def fill_lazy_tensors(average: nn.Module, learner: nn.Module) -> None:
    """Gives the average each tensor that it still lacks and its learner has made."""
    for ours, theirs in zip(tensors_of(average), tensors_of(learner), strict=True):
        if is_lazy(ours) and not is_lazy(theirs):
            ours.materialize(theirs.shape)
            ours.copy_(theirs)


class LazyStart:
    """A hook on the first call of a lazy learner's average, which would otherwise draw weights of its own."""

    def __init__(self, average: nn.Module, learner: nn.Module) -> None:
        self.learner = learner
        self.handle = average.register_forward_pre_hook(self, prepend=True)

    def __call__(self, average: nn.Module, inputs: tuple[Any, ...]) -> None:
        self.handle.remove()
        if has_lazy_tensors(self.learner):
            modes = {layer: layer.training for layer in self.learner.modules()}
            with torch.no_grad():
                self.learner.eval()(*deepcopy(inputs))
            self.learner.train(modes[self.learner])
            for layer, mode in modes.items():
                layer.training = mode
        fill_lazy_tensors(average, self.learner)


def copy_of(module: Copied) -> Copied:
    """A deep copy of a module.

    `deepcopy` alone refuses a lazy buffer, and the computed tensor that old-style weight normalisation keeps.
    """
    memo: dict[int, Any] = {}
    for layer in module.modules():
        for value in (*vars(layer).values(), *layer.buffers(recurse=False)):
            if isinstance(value, nn.UninitializedBuffer):
                memo[id(value)] = nn.UninitializedBuffer().to(value.device, value.dtype)
            elif isinstance(value, Tensor) and not value.is_leaf:
                memo[id(value)] = value.detach().clone()
    return deepcopy(module, memo)


def moving_copy(learner: nn.Module) -> nn.Module:
    """A copy of the learner that takes no gradient."""
    average = copy_of(learner)
    for weight in average.parameters():
        weight.requires_grad = False  # A lazy parameter refuses `requires_grad_`.
    if has_lazy_tensors(average):
        LazyStart(average, learner)
    return average


@torch.no_grad()
def move_towards(average: nn.Module, learner: nn.Module, decay: float) -> None:
    """Updates an average once. Buffers, and parameters that aren't floats, are copied."""
    fill_lazy_tensors(average, learner)
    for ours, theirs in zip(average.parameters(), learner.parameters(), strict=True):
        if is_lazy(theirs):
            continue
        if ours.is_floating_point() or ours.is_complex():
            ours.lerp_(theirs, 1 - decay)
        else:
            ours.copy_(theirs)
    for buffer, current in zip(average.buffers(), learner.buffers(), strict=True):
        if not is_lazy(current):
            buffer.copy_(current)


class WeightsSeen:
    """A snapshot of a learner's weights, and of the versions of its average's tensors.

    The weights are kept by value, since fused optimizers and writes to `.data` leave a tensor's version as it was.
    """

    def __init__(self, average: nn.Module, learner: nn.Module) -> None:
        self.weights = {
            name: weight.detach().clone() for name, weight in learner.named_parameters() if not is_lazy(weight)
        }
        self.versions = self.versions_of(average)

    @staticmethod
    def versions_of(average: nn.Module) -> dict[str, tuple[int, int]]:
        return {
            name: (id(weight), weight._version) for name, weight in average.named_parameters() if not is_lazy(weight)
        }

    def was_loaded(self, average: nn.Module) -> bool:
        """Whether the average's weights have been written or replaced since the snapshot."""
        return not self.versions.items() <= self.versions_of(average).items()

    def was_updated(self, learner: nn.Module) -> bool:
        return any(
            not torch.equal(weight, self.weights[name].to(weight))
            for name, weight in learner.named_parameters()
            if name in self.weights
        )

    def is_partial(self, learner: nn.Module) -> bool:
        """Whether a lazy learner has made new weights since the snapshot."""
        return any(name not in self.weights and not is_lazy(weight) for name, weight in learner.named_parameters())


class MovingCopies:
    """Keeps averages following their learners. `pairs` has the learner's name and the decay, by the average's name."""

    def __init__(self, pairs: Mapping[str, tuple[str, float]]) -> None:
        self.pairs = pairs
        self.seen: dict[str, WeightsSeen] = {}
        self.unstarted: set[str] = set()

    def restart(self, name: str, modules: Mapping[str, nn.Module]) -> None:
        modules[name].load_state_dict(modules[self.pairs[name][0]].state_dict())

    def start_at_first_call(self, names: Iterable[str], modules: Mapping[str, nn.Module]) -> None:
        """Starts these new averages from their learners' weights at the first call, even loaded ones."""
        self.unstarted = set(names)
        self.seen = {name: WeightsSeen(modules[name], modules[self.pairs[name][0]]) for name in self.unstarted}

    def update(self, modules: Mapping[str, nn.Module]) -> None:
        """Updates every average, after a step that is known to have been taken."""
        for name, (learner, decay) in self.pairs.items():
            move_towards(modules[name], modules[learner], decay)
        self.seen, self.unstarted = {}, set()

    def catch_up(self, modules: Mapping[str, nn.Module]) -> None:
        """Updates the averages after a step of the caller's own loop, which shows as a change in a parameter."""
        for name, seen in list(self.seen.items()):
            learner, decay = self.pairs[name]
            if seen.was_loaded(modules[name]):
                self.unstarted.discard(name)
                del self.seen[name]
            elif seen.was_updated(modules[learner]):
                move_towards(modules[name], modules[learner], 0.0 if name in self.unstarted else decay)
                self.seen[name] = WeightsSeen(modules[name], modules[learner])

    def note_call(self, modules: Mapping[str, nn.Module]) -> None:
        """Takes a snapshot after a forward pass, so that `catch_up` can detect the next step."""
        self.unstarted = set()
        for name, (learner, _) in self.pairs.items():
            if name not in self.seen or self.seen[name].is_partial(modules[learner]):
                fill_lazy_tensors(modules[name], modules[learner])
                self.seen[name] = WeightsSeen(modules[name], modules[learner])
