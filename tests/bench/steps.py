"""Times a training step beside hand-written PyTorch. Usage: python -m tests.bench.steps [DEVICE] [PASS_OFF ...]"""

import copy
import sys
import tempfile
from pathlib import Path

import torch
from torch import nn

from lossloom.runtime import Trainer, build
from tests.bench.timing import median_seconds, use_exact_float32
from tests.bench.workloads import WORKLOADS


def by_hand(work, modules):
    modules.to(memory_format=torch.channels_last)
    groups = [[weight for name in names for weight in modules[name].parameters()] for names, _ in work.phases]
    optimizers = [torch.optim.Adam(group, fused=True) for group in groups]

    def step(draws):
        kept, total = {}, 0
        for (_, loss), group, optimizer in zip(work.phases, groups, optimizers, strict=True):
            optimizer.zero_grad()
            (value := loss(modules, draws, kept)).backward(inputs=group)
            optimizer.step()
            total += value.detach()
        return total

    return step


def compiled(work, modules, without):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "task.diag")).write_text(work.task)
        trainer = Trainer(build(path, learners=modules, without=without), phases=[names for names, _ in work.phases])
    return lambda draws: trainer.step(draws).total


def main(device="cpu", *without):
    use_exact_float32()
    for name, work in WORKLOADS.items():
        torch.manual_seed(0)
        with torch.device(device):
            modules, draws = nn.ModuleDict(work.modules()), work.draws()
        steps = by_hand(work, copy.deepcopy(modules)), compiled(work, modules, without)
        for _ in range(5):
            torch.testing.assert_close(*(step(draws) for step in steps), rtol=2e-3, atol=0)
        theirs, ours = median_seconds(dict(enumerate(steps)), [draws]).values()
        print(f"{name:16} by hand {1000 * theirs:6.2f} ms, lossloom {1000 * ours:6.2f} ms, {theirs / ours:.2f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
