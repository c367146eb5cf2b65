"""Draws a step's batches from one split of a program's sources."""

from collections.abc import Iterable
from dataclasses import replace

from lossloom.compiler.graph.diagram import Box, Selection
from lossloom.compiler.schedule.ir import Op
from lossloom.runtime.data.datasets import Datasets, provided_sources
from lossloom.runtime.data.selection import selected
from lossloom.runtime.data.streams import Source, Split, Table
from lossloom.runtime.distributed import Shard
from lossloom.runtime.rng import RngKey
from lossloom.runtime.step.batches import Batch
from lossloom.runtime.step.planner import Planner


class Catalog:
    """One split of every source, each opened when it is first drawn from. `planner` runs `where` conditions."""

    def __init__(self, split: Split, planner: Planner, datasets: Datasets) -> None:
        self._split, self._planner, self._datasets = split, planner, datasets
        self._selections: dict[str, Source] = {}

    def source(self, box: Box) -> Source:
        if not isinstance(box.spec, Selection):
            return self._datasets.splits(box)[self._split]
        if box.name not in self._selections:
            selection = box.spec
            if any(source.name in self._datasets.replaced for source in provided_sources([selection.candidates])):
                selection = replace(selection, held_out=None)
            self._selections[box.name] = selected(box, selection, self._split, self._planner, self.source)
        return self._selections[box.name]

    def batch(self, draws: Iterable[Op], key: RngKey, step: int, rows: int, shard: Shard | None = None) -> Batch:
        """A training step gives its `shard`. Without one, every source gives `rows` rows, whatever its own size."""
        batch = {}
        for op in draws:
            assert op.box
            source, stream = self.source(op.box), (*key, self._split.value, *op.draw)
            total = rows_of(op, rows) if shard else rows
            shard_rows = shard.own(total) if shard else range(total)
            if isinstance(source, Table):
                batch[op.draw] = source.batch(stream, step, total, shard_rows)
            else:
                batch[op.draw] = tuple(
                    wire[shard_rows.start : shard_rows.stop] for wire in source.batch(stream, step, total)
                )
        return batch


def rows_of(draw: Op, usual: int) -> int:
    return (draw.box.spec.batch if draw.box and isinstance(draw.box.spec, Selection) else None) or usual
