"""Keeps each `ema` process following its learner."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from lossloom.compiler.graph.diagram import Box, Recipe
from lossloom.compiler.graph.program import follows
from lossloom.runtime.nets.holder import moved_towards


class MovingCopies:
    def __init__(self, boxes: Mapping[str, Box]) -> None:
        self.pairs = {
            name: (learner.name, box.recipe.options["decay"])
            for name, box in boxes.items()
            if (learner := follows(box)) and isinstance(box.recipe, Recipe)
        }
        self._seen: list[Tensor] | None = None

    def restart(self, name: str, modules: Mapping[str, nn.Module]) -> None:
        modules[name].load_state_dict(modules[self.pairs[name][0]].state_dict())

    @torch.no_grad()
    def update(self, modules: Mapping[str, nn.Module]) -> None:
        for name, (learner, decay) in self.pairs.items():
            moved_towards(modules[name], modules[learner], decay)
        self._seen = None

    def catch_up(self, modules: Mapping[str, nn.Module]) -> None:
        """In the caller's own loop, a step shows as a change in a followed learner's smallest parameter."""
        trained = ([w for w in modules[learner].parameters() if w.requires_grad] for learner, _ in self.pairs.values())
        now = [min(weights, key=torch.numel).detach().to("cpu", copy=True) for weights in trained if weights]
        if self._seen is not None and not all(map(torch.equal, now, self._seen)):
            self.update(modules)
        self._seen = now
