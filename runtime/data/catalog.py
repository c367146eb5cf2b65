"""Opens the base sources of a program, and draws a step's batches from them."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import torch

from lossloom.compiler.diagnostics import fault
from lossloom.compiler.graph.diagram import Box, Recipe, Selection
from lossloom.compiler.schedule.ir import Op
from lossloom.runtime.data.distributions import normal, uniform
from lossloom.runtime.data.mnist import mnist
from lossloom.runtime.data.python import python
from lossloom.runtime.data.selection import selected
from lossloom.runtime.data.sprites import sprites
from lossloom.runtime.data.streams import Rows, Source, Split
from lossloom.runtime.execute.batches import Batch
from lossloom.runtime.execute.chance import Key
from lossloom.runtime.execute.planner import Planner

SOURCES: Mapping[str, Callable[[Box, Recipe, Split, torch.device], Source]] = {
    "mnist": mnist,
    "sprites": sprites,
    "uniform": uniform,
    "normal": normal,
    "python": python,
}


class Catalog:
    """One split of every source, each opened when it is first drawn from. `planner` runs `where` conditions."""

    def __init__(self, split: Split, planner: Planner, device: torch.device) -> None:
        self._split, self._device = split, device
        self._select = partial(selected, split=split, planner=planner, source=self.source)
        self._opened: dict[str, Source] = {}

    def source(self, box: Box) -> Source:
        if box.name not in self._opened:
            if box.recipe is None:
                hint = 'give it one, such as `= python("file.py:name")`, or pass its batches from Python with `build`'
                raise fault("abstract", f"the source `{box.name}` has no provider", box.span, hint)
            if isinstance(box.recipe, Selection):
                self._opened[box.name] = self._select(box, box.recipe)
            else:
                self._opened[box.name] = SOURCES[box.recipe.name](box, box.recipe, self._split, self._device)
        return self._opened[box.name]

    def largest(self, draws: Iterable[Op]) -> int | None:
        """The size of the largest finite source."""
        return max(filter(None, (self.source(op.box).size for op in draws if op.box)), default=None)

    def batch(self, draws: Iterable[Op], key: Key, step: int, rows: int) -> Batch:
        return {
            op.draw: self.source(op.box).batch((*key, self._split.value, *op.draw), step, rows)
            for op in draws
            if op.box
        }


def by_source(batch: Batch) -> dict[str, list[Rows | None]]:
    """A batch as `Trainer.step` takes it, with None for a draw that nothing reads."""
    last = dict(sorted(batch))
    return {name: [batch.get((name, number)) for number in range(most + 1)] for name, most in last.items()}
