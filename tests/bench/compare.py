"""Times `Trainer.step` beside plain and tuned PyTorch, on the papers' workloads and on everyday modules.

Usage: python -m tests.bench.compare [--compile] [--device cuda] [WORKLOAD ...]

A workload is a .diag file and a Python file of one name. The Python has its `modules` and `draws`, each of its `LAWS`
as a paper states it, and for each of its `PHASES` the `TUNED` loss that a careful engineer would write.
"""

import argparse
import copy
import statistics
from importlib import import_module
from pathlib import Path

import torch
from torch import nn

from lossloom.runtime import Trainer, build
from tests.bench.timing import median_seconds, seconds, use_exact_float32

FOLDER_OF = {path.stem: path.parent.name for path in sorted(Path(__file__).parent.glob("*/*.diag"))}
PAPERS = [name for name, folder in FOLDER_OF.items() if folder == "papers"]
LEARNING_RATE, WARM_UP_STEPS = 1e-3, 20


def workload(name):
    return import_module(f"tests.bench.{FOLDER_OF[name]}.{name}")


def weights_of(modules, names):
    return [weight for name in names for weight in modules[name].parameters()]


def plain_step(work, modules, compiled=lambda function: function):
    """Each law computes its own values. Laws that train the same learners share a backward pass."""

    def loss_of(laws):
        return compiled(lambda batch: sum(work.WEIGHTS.get(law, 1) * work.LAWS[law](modules, batch) for law in laws))

    phases = []
    for learners in work.PHASES:
        laws_by_trained = {}
        for law in work.LAWS:
            trained = tuple(name for name in learners if name in work.TRAINS.get(law, learners))
            laws_by_trained.setdefault(trained, []).append(law)
        passes = [(loss_of(laws), weights_of(modules, names)) for names, laws in laws_by_trained.items() if names]
        phases.append((torch.optim.Adam(weights_of(modules, learners), LEARNING_RATE), passes))

    def step(batch):
        for optimizer, passes in phases:
            optimizer.zero_grad()
            for loss_function, weights in passes:
                loss = loss_function(batch)
                loss.backward(inputs=weights)
            optimizer.step()
        return loss.detach()

    return step


def tuned_step(work, modules, compiled=lambda function: function):
    """Shared values are computed once, with fused Adam and channels-last convolutions."""
    modules.to(memory_format=torch.channels_last)
    shared_values = compiled(work.prepare) if hasattr(work, "prepare") else lambda modules, batch: None
    groups = [weights_of(modules, learners) for learners in work.PHASES]
    optimizers = [torch.optim.Adam(weights, LEARNING_RATE, fused=True) for weights in groups]
    loss_functions = list(map(compiled, work.TUNED))

    def step(batch):
        shared = shared_values(modules, batch)
        for loss_function, weights, optimizer in zip(loss_functions, groups, optimizers, strict=True):
            optimizer.zero_grad()
            loss = loss_function(modules, batch, shared)
            loss.backward(inputs=weights)
            optimizer.step()
        return loss.detach()

    return step


def objective_of(work, modules):
    return build(Path(work.__file__).with_suffix(".diag"), learners=dict(modules))


def lossloom_step(work, modules):
    trainer = Trainer(objective_of(work, modules), lr=LEARNING_RATE, phases=work.PHASES)
    return lambda batch: trainer.step(batch).total


def set_up(work, device="cpu"):
    """Kaiming weights keep deep outputs dependent on their inputs, so that a wrong wiring shows."""
    torch.manual_seed(0)
    with torch.device(device):
        modules, batches = nn.ModuleDict(work.modules()), [work.draws() for _ in range(8)]
    for weight in modules.parameters():
        if weight.dim() > 1:
            nn.init.kaiming_normal_(weight)
    return modules, batches


def require_same_numbers(work, modules, batch):
    """Every law's value, and the change that one step makes to the weights."""
    losses = objective_of(work, copy.deepcopy(modules))(batch)
    by_hand = copy.deepcopy(modules)
    for law, formula in work.LAWS.items():
        torch.testing.assert_close(losses.laws[law], formula(by_hand, batch), rtol=1e-4, atol=1e-6)
    before, changes = nn.utils.parameters_to_vector(modules.parameters()), []
    for make_step in (plain_step, lossloom_step):
        trained = copy.deepcopy(modules)
        make_step(work, trained)(batch)
        changes.append(nn.utils.parameters_to_vector(trained.parameters()) - before)
    # Adam's first step is the sign of the gradient, which rounding flips where that is nearly zero.
    assert (changes[1] - changes[0]).norm() < 0.05 * changes[0].norm()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=PAPERS, help=", ".join(FOLDER_OF))
    parser.add_argument("--compile", action="store_true", help="also time both baselines under torch.compile")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    use_exact_float32()
    over_plain, over_best = [], []
    for name in options.workloads:
        work = workload(name)
        modules, batches = set_up(work, options.device)
        require_same_numbers(work, modules, batches[0])
        makers = {"plain": plain_step, "tuned": tuned_step, "lossloom": lossloom_step}
        steps = {label: make_step(work, copy.deepcopy(modules)) for label, make_step in makers.items()}
        if options.compile:
            torch.compiler.reset()
            for label in ("plain", "tuned"):
                steps[f"compiled {label}"] = makers[label](work, copy.deepcopy(modules), torch.compile)
        for step in steps.values():
            seconds(step, batches, WARM_UP_STEPS)
        times = median_seconds(steps, batches)
        listed = ", ".join(f"{label} {1000 * time:.2f} ms" for label, time in times.items())
        ours = times.pop("lossloom")
        over_plain.append(times["plain"] / ours)
        over_best.append(min(times.values()) / ours)
        print(f"{name:12} {listed}: {over_plain[-1]:.2f}x over plain, {over_best[-1]:.2f}x over best", flush=True)
    means = map(statistics.geometric_mean, (over_plain, over_best))
    print("geometric mean: {:.2f}x over plain, {:.2f}x over best".format(*means))


if __name__ == "__main__":
    main()
