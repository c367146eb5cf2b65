"""A source made from the rows of others: those that meet its `where`, or a fixed few."""

from collections.abc import Callable, Iterator
from itertools import chain, count

import torch
from torch import Tensor

from lossloom.compiler import limits
from lossloom.compiler.diagnostics import LossloomError, user_error
from lossloom.compiler.graph.diagram import Box, Kind, Selection
from lossloom.compiler.schedule.missing import class_columns
from lossloom.compiler.types import Type
from lossloom.runtime.data.streams import Rows, Source, Split, Table, steps_per_epoch
from lossloom.runtime.ops import OPERATORS
from lossloom.runtime.ops.missing import all_known, mask_of_data
from lossloom.runtime.rng import RngKey, generator
from lossloom.runtime.step.batches import Batch
from lossloom.runtime.step.diagrams import draws_of, run_diagram
from lossloom.runtime.step.planner import Planner

_CHUNK = 1024
_TRIES_FOR_EACH_ROW = 100_000


def selected(box: Box, selection: Selection, split: Split, planner: Planner, source: Callable[[Box], Source]) -> Source:
    """One split of a source that has a `where` or is a subset. A subset is the same for every seed."""
    whole = _meeting(box, selection, split, planner, source)
    rows = selection.rows if split is Split.TRAIN else selection.held_out
    if rows is None:
        return whole
    if not isinstance(whole, Table):
        if rows * sum(wire.size for wire in box.cod) > limits.SUBSET_ELEMENTS:
            message = (
                f"{rows:,} rows of `{box.name}` are past the limit of {limits.SUBSET_ELEMENTS:,} numbers in memory"
            )
            raise user_error("limit", message, box.span, "ask for fewer rows, or leave the source endless")
        # In chunks, so that the steps on the way to a row take little memory.
        chunk = min(rows, _CHUNK)
        batches = (whole.batch(("subset", split.value), step, chunk) for step in range(steps_per_epoch(rows, chunk)))
        return Table.of(_first_rows(batches, rows))
    if split is Split.TRAIN and rows > (whole.size or 0):
        message = f"`{box.name}` asks for {rows:,} rows, but there are only {whole.size:,} to train on"
        raise user_error("bad-data", message, box.span)
    return whole.subset(torch.from_numpy(generator(("subset",)).permutation(whole.size or 0)[:rows]))


def _first_rows(batches: Iterator[Rows], rows: int) -> Rows:
    """The first `rows` rows of the batches. They are filled in place, since joining would take twice the memory."""
    first, start = next(batches), 0
    columns = tuple(wire.new_empty(rows, *wire.shape[1:]) for wire in first)
    for batch in chain([first], batches):
        for column, wire in zip(columns, batch, strict=True):
            column[start : start + len(wire)] = wire[: rows - start]
        start += len(batch[0])
    return columns


def _meeting(box: Box, selection: Selection, split: Split, planner: Planner, source: Callable[[Box], Source]) -> Source:
    """The rows that meet the selection's conditions.

    A fixed condition on one finite draw gives a finite source. Any other is sampled by rejection.
    """
    candidates = _Candidates(box, selection, split, planner, source)
    nodes = selection.candidates.nodes
    varying = [node.box for node in nodes if node.box.random or node.box.kind is Kind.LEARNER]
    if len(varying) != 1 or varying[0].kind is not Kind.SOURCE or not isinstance(table := source(varying[0]), Table):
        return candidates

    def tried(indices: Tensor) -> tuple[Rows, Tensor]:
        return candidates.tried({(varying[0].name, 0): table.take(indices)}, (), len(indices))

    if not selection.conditions:
        return Table(table.size or 0, lambda indices: tried(indices)[0])
    kept = torch.cat([chunk[tried(chunk)[1].cpu()] for chunk in torch.arange(table.size or 0).split(_CHUNK)])
    if not len(kept):
        raise candidates.none_match()
    return Table(len(kept), lambda indices: tried(kept[indices])[0])


class _Candidates:
    """An endless source that draws candidate rows, and rejects those that fail a condition."""

    size: int | None = None

    def __init__(
        self, box: Box, selection: Selection, split: Split, planner: Planner, source: Callable[[Box], Source]
    ) -> None:
        self._box, self._selection, self._split, self._planner = box, selection, split, planner
        self._sources = {op.draw: source(op.box) for op in draws_of(planner, selection.candidates) if op.box}

    def tried(self, draws: Batch, key: RngKey, rows: int) -> tuple[Rows, Tensor]:
        """The candidates' wires, and which rows meet every condition."""
        diagram = self._selection.candidates
        conditions = self._selection.conditions
        width = len(self._box.cod)
        wires = run_diagram(self._planner, diagram, (), draws, key, rows)
        sides = zip(diagram.cod[width:], wires[width:], wires[width + conditions :], strict=False)
        meets = wires[0].new_ones(rows, dtype=torch.bool)
        for wire, left, right in sides:
            meets = torch.logical_and(meets, _meets(wire, left, right))
        return wires[:width], meets

    def batch(self, key: RngKey, step: int, rows: int) -> Rows:
        """Row r is the r-th match in a stream of candidates that is this step's own."""
        if not self._selection.conditions:
            draws = {draw: source.batch((*key, *draw), step, rows) for draw, source in self._sources.items()}
            return self.tried(draws, (*key, step), rows)[0]
        parts = []
        matched = 0
        chunk = _CHUNK // 4
        for attempt in count():
            if matched >= rows:
                break
            if attempt * chunk > _TRIES_FOR_EACH_ROW * (1 + matched):
                raise self.none_match(f", or fewer than one in {_TRIES_FOR_EACH_ROW:,},")
            draws = {draw: source.batch((*key, step, *draw), attempt, chunk) for draw, source in self._sources.items()}
            wires, meets = self.tried(draws, (*key, step, attempt), chunk)
            parts.append([wire[meets] for wire in wires])
            matched += len(parts[-1][0])
        return tuple(torch.cat(pieces)[:rows] for pieces in zip(*parts, strict=True))

    def none_match(self, or_few: str = "") -> LossloomError:
        message = f"no {self._split.replace('_', '-')} row{or_few} meets the `where` of `{self._box.name}`"
        hint = "check the condition against the data"
        if any(wire.scalar for wire in self._selection.candidates.cod[len(self._box.cod) :]):
            hint += ". A table's `real` column is standardised, so its 1 is no longer 1: read a 0/1 column as a `bit`"
        return user_error("no-rows", message, self._box.span, hint)


def _meets(wire: Type, left: Tensor, right: Tensor) -> Tensor:
    """For each row, whether the two sides of a condition are equal. A missing cell meets no condition."""
    if wire.discrete:
        same: Tensor = OPERATORS[wire.kind.agreement](left, right, torch.ones_like(left)) == 1
    else:
        same = torch.isclose(left, right, atol=1e-6)
    known = all_known(*(mask_of_data(side, class_columns(wire)) for side in (left, right)))
    return same.flatten(1).all(1) & (known[:, 0] > 0)
