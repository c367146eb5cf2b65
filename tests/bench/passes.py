"""How many times slower a step is without each pass. Usage: python -m tests.bench.passes"""

from functools import partial

import torch
from torch import nn

from lossloom.compiler.schedule.setting import PASSES
from tests.bench.steps import compiled
from tests.bench.timing import seconds
from tests.bench.workloads import WORKLOADS


def report(name, make_step, draws):
    steps = {off: make_step([off] if off else []) for off in ("", *sorted(PASSES - {"cuda_graph"}))}
    for step in steps.values():
        step(draws)
    count = max(1, round(0.08 / seconds(steps[""], [draws], 2)))
    rounds = [{off: seconds(step, [draws], count) for off, step in steps.items()} for _ in range(5)]
    best = {off: min(found[off] for found in rounds) for off in steps}
    print(f"{name:20}", *(f"{off} {best[off] / best['']:.2f}" for off in steps if off), flush=True)


def fresh_step(work, without):
    return compiled(work, nn.ModuleDict(work.modules()), without)


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    for name, work in WORKLOADS.items():
        report(name, partial(fresh_step, work), work.draws())
