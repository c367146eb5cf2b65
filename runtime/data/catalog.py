"""Opens the base sources of a program, and draws a step's batches from them."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

import torch

from lossloom.compiler.diagnostics import fault
from lossloom.compiler.graph.diagram import Box, Recipe, Selection
from lossloom.compiler.schedule.ir import Op
from lossloom.runtime.data.arrays import arrays
from lossloom.runtime.data.distributions import normal, uniform
from lossloom.runtime.data.glyphs import glyphs
from lossloom.runtime.data.images import images
from lossloom.runtime.data.mnist import mnist
from lossloom.runtime.data.python import python
from lossloom.runtime.data.schema import Schemas
from lossloom.runtime.data.selection import selected
from lossloom.runtime.data.splits import Context, Splits
from lossloom.runtime.data.sprites import sprites
from lossloom.runtime.data.streams import Source, Split, Table
from lossloom.runtime.data.table import table
from lossloom.runtime.execute.batches import Batch
from lossloom.runtime.execute.chance import Key
from lossloom.runtime.execute.planner import Planner
from lossloom.runtime.execute.team import Share

SOURCES: Mapping[str, Callable[[Box, Recipe, Context], Splits]] = {
    "mnist": mnist,
    "images": images,
    "table": table,
    "arrays": arrays,
    "sprites": sprites,
    "glyphs": glyphs,
    "uniform": uniform,
    "normal": normal,
    "python": python,
}


class Catalog:
    """One split of every source, each opened when it is first drawn from. `planner` runs `where` conditions."""

    def __init__(self, split: Split, planner: Planner, device: torch.device, schemas: Schemas) -> None:
        self._split, self._device, self._schemas = split, device, schemas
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
                context = Context(self._device, self._schemas)
                self._opened[box.name] = SOURCES[box.provider](box, box.recipe, context)[self._split]
        return self._opened[box.name]

    def largest(self, draws: Iterable[Op]) -> int | None:
        """The size of the largest finite source."""
        return max(filter(None, (self.source(op.box).size for op in draws if op.box)), default=None)

    def batch(self, draws: Iterable[Op], key: Key, step: int, rows: int, share: Share | None = None) -> Batch:
        """A training step gives its `share`. Without one, every source gives `rows` rows, whatever its own size."""
        batch = {}
        for op in draws:
            assert op.box
            source, stream = self.source(op.box), (*key, self._split.value, *op.draw)
            total = rows_of(op, rows) if share else rows
            own = share.own(total) if share else range(total)
            if isinstance(source, Table):
                batch[op.draw] = source.batch(stream, step, total, own)
            else:
                batch[op.draw] = tuple(wire[own.start : own.stop] for wire in source.batch(stream, step, total))
        return batch


def rows_of(draw: Op, usual: int) -> int:
    return (draw.box.recipe.batch if draw.box and isinstance(draw.box.recipe, Selection) else None) or usual
