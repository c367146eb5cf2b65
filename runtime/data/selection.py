"""A source that keeps the rows which meet its `where` conditions."""

from collections.abc import Callable
from itertools import count

import torch
from torch import Tensor

from lossloom.compiler.diagnostics import LossloomError, fault
from lossloom.compiler.graph.diagram import Box, Kind, Selection
from lossloom.compiler.graph.types import Type
from lossloom.runtime.data.streams import Rows, Source, Split, Table
from lossloom.runtime.execute.batches import Batch
from lossloom.runtime.execute.chance import Key
from lossloom.runtime.execute.diagrams import draws_of, run_diagram
from lossloom.runtime.execute.planner import Planner
from lossloom.runtime.ops.reductions import agreement

_CHUNK = 1024
_TRIES_FOR_EACH_ROW = 100_000


def selected(box: Box, selection: Selection, split: Split, planner: Planner, source: Callable[[Box], Source]) -> Source:
    """A fixed condition on one finite draw gives a finite source. Any other is sampled by rejection."""
    candidates = _Candidates(box, selection, split, planner, source)
    nodes = selection.candidates.nodes
    varying = [node.box for node in nodes if node.box.random or node.box.kind is Kind.LEARNER]
    if len(varying) != 1 or varying[0].kind is not Kind.SOURCE or not isinstance(table := source(varying[0]), Table):
        return candidates

    def tried(indices: Tensor) -> tuple[Rows, Tensor]:
        return candidates.tried({(varying[0].name, 0): table.take(indices)}, (), len(indices))

    kept = torch.cat([chunk[tried(chunk)[1].cpu()] for chunk in torch.arange(table.size or 0).split(_CHUNK)])
    if not len(kept):
        raise candidates.none_match()
    return Table(len(kept), lambda indices: tried(kept[indices])[0])


class _Candidates:
    size: int | None = None

    def __init__(
        self, box: Box, selection: Selection, split: Split, planner: Planner, source: Callable[[Box], Source]
    ) -> None:
        self._box, self._selection, self._split, self._planner = box, selection, split, planner
        self._sources = {op.draw: source(op.box) for op in draws_of(planner, selection.candidates) if op.box}

    def tried(self, draws: Batch, key: Key, rows: int) -> tuple[Rows, Tensor]:
        """The candidates' wires, and which rows meet every condition."""
        diagram, conditions, width = self._selection.candidates, self._selection.conditions, len(self._box.cod)
        wires = run_diagram(self._planner, diagram, (), draws, key, rows)
        sides = zip(diagram.cod[width:], wires[width:], wires[width + conditions :], strict=False)
        return wires[:width], torch.stack([_meets(*side) for side in sides]).all(0)

    def batch(self, key: Key, step: int, rows: int) -> Rows:
        """Row r is the r-th match in a stream of candidates that is this step's own."""
        parts, found, chunk = [], 0, _CHUNK // 4
        for attempt in count():
            if found >= rows:
                break
            if attempt * chunk > _TRIES_FOR_EACH_ROW * (1 + found):
                raise self.none_match(f", or fewer than one in {_TRIES_FOR_EACH_ROW:,},")
            draws = {draw: source.batch((*key, step, *draw), attempt, chunk) for draw, source in self._sources.items()}
            wires, meets = self.tried(draws, (*key, step, attempt), chunk)
            parts.append([wire[meets] for wire in wires])
            found += len(parts[-1][0])
        return tuple(torch.cat(pieces)[:rows] for pieces in zip(*parts, strict=True))

    def none_match(self, or_few: str = "") -> LossloomError:
        message = f"no {self._split.replace('_', '-')} row{or_few} meets the `where` of `{self._box.name}`"
        return fault("no-rows", message, self._box.span, "check the condition against the data")


def _meets(wire: Type, left: Tensor, right: Tensor) -> Tensor:
    return (agreement(left, right) > 0 if wire.discrete else torch.isclose(left, right, atol=1e-6)).flatten(1).all(1)
