"""Measures every law on the held-out split."""

import math

import torch

from lossloom.compiler.graph.program import Stage
from lossloom.compiler.schedule.setting import Goal, Setting
from lossloom.runtime.data.catalog import Catalog
from lossloom.runtime.execute.chance import seeded
from lossloom.runtime.execute.machine import Feed, Values
from lossloom.runtime.execute.planner import Planner

# Fixed, so that figures compare across seeds, stages and batch sizes.
KEY = ("evaluation",)
_BATCH = 256
_GENERATED_ROWS = 2048

Figures = dict[str, dict[str, float]]


def evaluate(stage: Stage, planner: Planner, held_out: Catalog, most_rows: int | None = None) -> Figures:
    """Each law's `loss`, and its `accuracy` if it compares classes or bits, over one pass of the largest source."""
    setting = Setting(Goal.MEASURE, frozenset(stage.freeze))
    machine = planner.for_task(stage.task, setting, Feed({}, KEY))
    total = most_rows or held_out.largest(machine.draws) or _GENERATED_ROWS
    # Even batches, so that the last is not left with a row too few for a module that needs several.
    size = math.ceil(total / math.ceil(total / _BATCH))
    laws, accuracies = machine.schedule.laws, machine.schedule.accuracies
    sums, tallies = (
        torch.zeros(shape, dtype=torch.float64, device="cpu") for shape in (len(laws), (len(accuracies), 2))
    )
    with torch.no_grad(), seeded(KEY, machine.place.device), planner.kernels(machine, size):
        for step, start in enumerate(range(0, total, size)):
            rows = min(size, total - start)
            batch = held_out.batch(machine.draws, KEY, step, size)
            values: Values = {}
            feed = Feed({draw: tuple(wire[:rows] for wire in wires) for draw, wires in batch.items()}, KEY, step, rows)
            machine.run(0, values, feed)
            sums += rows * torch.stack([values[slot] for slot in laws.values()]).cpu().double()
            if accuracies:
                tallies += torch.stack([values[slot] for slot in accuracies.values()]).cpu().double()
    figures: Figures = {name: {"loss": loss} for name, loss in zip(laws, (sums / total).tolist(), strict=True)}
    for name, (right, counted) in zip(accuracies, tallies, strict=True):
        figures[name]["accuracy"] = float(right / counted)
    return figures
