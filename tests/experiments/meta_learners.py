"""The analogy paper's baselines, on its four-option puzzles. Usage: python -m tests.experiments.meta_learners

Each sees six inputs with four labelled options apiece, and scores the four options of a seventh.
"""

import time

import numpy as np
import torch
from torch import nn
from torch.func import functional_call
from torch.nn import functional as F

from lossloom.compiler.words.processes import GRID_WORDS
from lossloom.runtime import Puzzle
from lossloom.runtime.analogy.generate import Maker, random_program, run_exactly
from lossloom.runtime.analogy.space import word_of
from tests.experiments.analogies import SHAPES, names, solver_for

WORDS = [word_of(word) for word in GRID_WORDS[:8]]
SHOWN = torch.tensor([1.0, 0, 0, 0]).repeat(6)


def task(maker, made, shapes):
    """Seven inputs, each followed by its right output and the outputs of three other programs."""
    program, rows = random_program(made, int(made.integers(2, 6)), WORDS), []
    for _ in range(60):
        before = [
            (str(made.choice(shapes)), (), *divmod(int(cell), 3)) for cell in made.permutation(9)[: made.integers(1, 4)]
        ]
        options = [run_exactly(program, before)]
        while len(options) < 4:
            if set(other := run_exactly(random_program(made, int(made.integers(2, 6)), WORDS), before)) not in map(
                set, options
            ):
                options.append(other)
        if len({thing[2:] for thing in options[0]}) == len(options[0]):
            rows.append(torch.cat([maker.draw(things) for things in (before, *options)]))
        if len(rows) == 7:
            return torch.stack(rows)
    return task(maker, made, shapes)


def pairs(tasks):
    """Each option beside its input, at half size: by task, then the 28 pairs."""
    small = tasks.float() / 255
    return torch.stack([small[:, :, :1].expand(-1, -1, 4, -1, -1), small[:, :, 1:]], 3).flatten(1, 2)


def features(outputs):
    layers = [
        layer
        for a, b in ((2, 16), (16, 32), (32, 32))
        for layer in (nn.Conv2d(a, b, 4, 2, 1), nn.GroupNorm(4, b), nn.ReLU())
    ]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(512, 128), nn.ReLU(), nn.Linear(128, outputs)).to(
        memory_format=torch.channels_last
    )


class ConditionalNeuralProcess(nn.Module):
    def __init__(self):
        super().__init__()
        self.see, self.summarise = features(64), nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128))
        self.decide = nn.Sequential(nn.Linear(64 * 5, 256), nn.ReLU(), nn.Linear(256, 1))

    def forward(self, tasks):
        codes = self.see(tasks.flatten(0, 1)).unflatten(0, tasks.shape[:2])
        both, right = self.summarise(codes[:, :24]), SHOWN[:, None]
        context = ((both[..., :64] * right).sum(1) / 6, (both[..., 64:] * (1 - right)).sum(1) / 18)
        queries, context = codes[:, 24:], [part[:, None].expand(-1, 4, -1) for part in context]
        return self.decide(torch.cat([queries, *context, *(queries * part for part in context)], 2))[..., 0]


class MatchingNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.see = features(64)

    def forward(self, tasks):
        codes = F.normalize(self.see(tasks.flatten(0, 1)), dim=1).unflatten(0, tasks.shape[:2])
        alike = 10 * codes[:, 24:] @ codes[:, :24].mT
        return alike[..., SHOWN == 1].logsumexp(2) - alike[..., SHOWN == 0].logsumexp(2)


class MAML(nn.Module):
    """One inner step on every weight, differentiated through."""

    def __init__(self):
        super().__init__()
        self.see = features(1)

    def forward(self, tasks):
        return torch.stack([self.adapted(task) for task in tasks])

    @torch.enable_grad()
    def adapted(self, task):
        weights = dict(self.see.named_parameters())
        loss = F.cross_entropy(self.see(task[:24]).view(6, 4), torch.zeros(6, dtype=torch.long))
        steps = torch.autograd.grad(loss, list(weights.values()), create_graph=self.training)
        return functional_call(
            self.see, {name: w - 0.1 * g for (name, w), g in zip(weights.items(), steps, strict=True)}, task[24:]
        )[:, 0]


def accuracy(model, tasks):
    with torch.no_grad():
        return float(
            (torch.cat([model.eval()(pairs(chunk)) for chunk in tasks.split(50)]).argmax(1) == 0).float().mean()
        )


def main():
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    maker, made, shapes = Maker(SHAPES), np.random.default_rng(0), names()
    test = torch.stack([task(maker, made, shapes) for _ in range(500)])

    def halved(found):
        return (255 * F.avg_pool2d(found, 2)).round().byte()

    train, small = (
        torch.stack([halved(task(maker, made, shapes)) for _ in range(6000)]),
        torch.stack(list(map(halved, test))),
    )
    for model, steps, batch in ((ConditionalNeuralProcess(), 4000, 8), (MatchingNetwork(), 3000, 8), (MAML(), 2000, 4)):
        optimizer, start = torch.optim.AdamW(model.parameters(), fused=True), time.perf_counter()
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=steps, pct_start=0.1)
        for _ in range(steps):
            optimizer.zero_grad()
            F.cross_entropy(
                model(pairs(train[torch.randint(len(train), (batch,))])), torch.zeros(batch, dtype=torch.long)
            ).backward()
            optimizer.step()
            schedule.step()
        seconds = time.perf_counter() - start
        print(
            f"{type(model).__name__}: {accuracy(model, small):.1%} on new tasks, "
            f"{accuracy(model, train[:500]):.1%} on its own, after {seconds:.0f} s"
        )
    for space in ("guided", "unguided"):
        solver = solver_for(space)
        answers = [
            solver.solve(Puzzle([(row[:1], row[1:2]) for row in found[:6]], found[6, :1])).answer for found in test
        ]
        chosen = (test[:, 6, 1:] - torch.stack(answers)).square().sum((2, 3))
        print(f"{space}: {(chosen[:, 0] < chosen[:, 1:].amin(1)).float().mean():.1%}")


if __name__ == "__main__":
    main()
