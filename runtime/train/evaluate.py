"""Measures every law on the held-out split, as it is trained."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from lossloom.compiler.diagnostics import Diagnostic, listed, suppressing
from lossloom.compiler.graph.diagram import Kind
from lossloom.compiler.graph.program import Stage
from lossloom.compiler.schedule.emit import mixes_samples
from lossloom.compiler.schedule.ir import Draw, Op, Role
from lossloom.compiler.schedule.setting import PASSES, Goal, Setting
from lossloom.compiler.words import is_plugin
from lossloom.runtime.data.catalog import Catalog, rows_of
from lossloom.runtime.rng import seeded
from lossloom.runtime.step.inputs import StepInputs
from lossloom.runtime.step.known import Effect
from lossloom.runtime.step.planner import Planner

# Fixed, so that figures compare across seeds, stages and batch sizes.
KEY = ("evaluation",)
_BATCH = 256
_GENERATED_ROWS = 2048

Figures = dict[str, dict[str, float]]


@dataclass(frozen=True)
class _Pass:
    """One pass over `total` rows in batches of `size`. Draws that have another size are in `other_sizes`.

    If `fills_last_batch`, the last batch is filled up with earlier rows, which don't count twice.
    """

    total: int
    size: int
    fills_last_batch: bool = False
    other_sizes: tuple[tuple[Draw, int], ...] = ()


def evaluate(stage: Stage, planner: Planner, held_out: Catalog, most_rows: int | None = None) -> Figures:
    """Each law's `loss` over its `rows`, its `accuracy` if it compares labels, and its `batch` if samples interact."""
    setting = Setting(Goal.MEASURE, frozenset(stage.freeze))
    figures: Figures = {name: {"loss": math.nan, "rows": 0} for name in stage.task.laws}
    with _staying_random(stage, planner), torch.no_grad():
        # Stacked calls would join the laws, and hide which draws each of them reads.
        unstacked = replace(setting, passes=PASSES - {"stack"})
        schedule = planner.for_task(stage.task, unstacked, StepInputs({}, KEY)).schedule
        producers = {slot: op for op in schedule.ops for slot in op.outputs}
        passes: dict[_Pass, list[str]] = {}
        batches = {}
        for name, slot in schedule.figures.items():
            ops = _ancestors(producers, slot)
            with _unless_empty([name], most_rows):
                data_pass = _pass_for(stage, ops, planner, held_out, most_rows)
                passes.setdefault(data_pass, []).append(name)
                if any(map(_compares_samples, ops)):
                    batches[name] = data_pass.size
        for data_pass, names in passes.items():
            sums = {}
            with _unless_empty(names, most_rows):
                sums = _sums(stage, planner, held_out, replace(setting, measured=frozenset(names)), data_pass)
            for name, (loss, rows, right, labelled) in sums.items():
                figures[name] = {"loss": loss / rows if rows else math.nan, "rows": round(rows)}
                agreements = producers[schedule.figures[name]].inputs[3:]  # See `sample_figures`.
                if agreements:
                    figures[name]["accuracy"] = right / labelled if labelled else math.nan
                if not math.isfinite(loss) and most_rows is None:
                    print(f"`{name}` is not finite on some of these rows: look for NaN in the data", file=sys.stderr)
                if name in batches:
                    figures[name]["batch"] = batches[name]
    return figures


def _unless_empty(laws: Sequence[str], most_rows: int | None) -> AbstractContextManager[None]:
    """Skips these laws if they have no held-out rows, as with a rare `where`. A trial on a few rows skips silently."""

    def tell(problem: Diagnostic) -> None:
        if most_rows is None:
            print(f"no held-out figures for {listed(laws)}: {problem.message}", file=sys.stderr)

    return suppressing("no-rows", tell)


def _ancestors(producers: Mapping[int, Op], slot: int) -> list[Op]:
    """The operations on which a slot depends, in the order of their output slots."""
    ops, waiting = {}, [slot]
    while waiting:
        op = producers[waiting.pop()]
        if op.outputs not in ops:
            ops[op.outputs] = op
            waiting += op.inputs
    return [ops[outputs] for outputs in sorted(ops)]


def _compares_samples(op: Op) -> bool:
    return op.role is Role.APPLY and mixes_samples(op.name)


def _may_mix_samples(op: Op, planner: Planner) -> bool:
    """Whether the operation calls a user's module whose trace doesn't show that it keeps samples apart."""
    if op.role is not Role.CALL or not op.box:
        return False
    if op.box.provider not in ("python", "ema") and not is_plugin(op.box.provider):
        return False
    trace = planner.trace(op.name, op.evaluating)
    return trace is None or trace.effect is not Effect.ROWWISE


def _pass_for(stage: Stage, ops: Sequence[Op], planner: Planner, held_out: Catalog, most_rows: int | None) -> _Pass:
    """Plans a law's pass over the data, which reads each row of its largest finite source once."""
    draws = [op for op in ops if op.role is Role.DRAW]
    available = {op.draw: held_out.source(op.box).size for op in draws if op.box}
    largest = max(draws, key=lambda op: available[op.draw] or 0, default=None)
    finite_total = available[largest.draw] if largest else None
    total = finite_total or _GENERATED_ROWS
    total = min(total, most_rows or total)
    if not any(_compares_samples(op) or _may_mix_samples(op, planner) for op in ops):
        # Even batches, so that the last is not left with a row too few for a module that needs several.
        return _Pass(total, math.ceil(total / math.ceil(total / _BATCH)))
    trained = {op.draw: max(1, rows_of(op, stage.batch) // stage.accumulate) for op in draws}
    # A row that stood twice in a batch would be its own negative. Draws that were of one size stay so.
    sizes = {
        draw: min(size, *(available[other] or size for other in trained if trained[other] == size))
        for draw, size in trained.items()
    }
    size = sizes[largest.draw] if largest else max(1, stage.batch // stage.accumulate)
    others = tuple((draw, other_size) for draw, other_size in sizes.items() if other_size != size)
    return _Pass(total if finite_total else max(total, size), size, True, others)


def _sums(
    stage: Stage, planner: Planner, held_out: Catalog, setting: Setting, data_pass: _Pass
) -> dict[str, list[float]]:
    """For each law, the sums over a pass of the four numbers that `sample_figures` gives."""
    compiled = planner.for_task(stage.task, setting, StepInputs({}, KEY))
    draws = compiled.draws
    sizes = dict(data_pass.other_sizes)
    sums: dict[str, Tensor] = {}
    with seeded(KEY, compiled.place.device):
        for step, start in enumerate(range(0, data_pass.total, data_pass.size)):
            new_rows = min(data_pass.size, data_pass.total - start)
            batch = {}
            for op in draws:
                (wires,) = held_out.batch([op], KEY, step, sizes.get(op.draw, data_pass.size)).values()
                batch[op.draw] = wires if data_pass.fills_last_batch else tuple(wire[:new_rows] for wire in wires)
            inputs = StepInputs(batch, KEY, step, data_pass.size if data_pass.fills_last_batch else new_rows)
            compiled = planner.for_task(stage.task, setting, inputs)
            with planner.kernels(compiled, data_pass.size):
                values = compiled.forward(inputs)
            for name, slot in compiled.schedule.figures.items():
                rows = values[slot].cpu().double()
                is_leading = len(rows) in (data_pass.size, new_rows)
                sums[name] = sums.get(name, 0) + (rows[:new_rows].sum(0) if is_leading else new_rows * rows.mean(0))
    return {name: total.tolist() for name, total in sums.items()}


@contextmanager
def _staying_random(stage: Stage, planner: Planner) -> Iterator[None]:
    """Puts the random processes in training mode, and afterwards puts back their modes and buffers."""
    planner.refresh()
    processes = nn.ModuleList(
        planner.modules[name] for name, box in stage.task.boxes(Kind.PROCESS).items() if box.random
    )
    modes = {layer: layer.training for layer in processes.modules()}
    buffers = {name: buffer.clone() for name, buffer in processes.named_buffers() if not nn.parameter.is_lazy(buffer)}
    processes.train()
    try:
        yield
    finally:
        for layer, mode in modes.items():
            layer.training = mode
        with torch.no_grad():
            for name, saved in buffers.items():
                processes.get_buffer(name).copy_(saved)
