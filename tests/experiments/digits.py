"""Trains `digits` and judges its edits of the test set. Usage: python -m tests.experiments.digits MNIST [SEED ...]"""

import sys
import tempfile
from pathlib import Path

import torch

from lossloom.compiler import load_program
from lossloom.compiler.elaborate.overrides import settings_of
from lossloom.runtime import load_run
from lossloom.runtime.data.mnist import mnist
from lossloom.runtime.data.streams import Split
from tests.experiments.judges import seconds_to_train, share_read_as, trained_judge


def ink(pictures):
    return pictures.sum((1, 2, 3))


def slant(pictures):
    """The image moment mu11 / mu02."""
    mass = pictures[:, 0] / ink(pictures)[:, None, None]
    y, x = torch.meshgrid(torch.arange(28.0), torch.arange(28.0), indexing="ij")
    dx, dy = (axis - (mass * axis).sum((1, 2), keepdim=True) for axis in (x, y))
    return (mass * dx * dy).sum((1, 2)) / (mass * dy * dy).sum((1, 2))


def judge_and_test_set(folder):
    box = load_program("digits", settings_of({"data": folder})).boxes["digits"]
    train, test = (mnist(box, box.recipe, split, torch.device("cpu")) for split in Split)
    return trained_judge(lambda step: train.batch(("judge",), step, 64), 1, 28, 10, 4000), test.take(
        torch.arange(test.size)
    )


def figures(run, judge, pictures, labels):
    targets = (labels + torch.randint(1, 10, labels.shape, generator=torch.Generator().manual_seed(0))) % 10
    edited = load_run(run)["put"](pictures, targets)
    kept = {
        measure.__name__: torch.corrcoef(torch.stack([measure(pictures), measure(edited)]))[0, 1].item()
        for measure in (slant, ink)
    }
    correlations = ", ".join(f"{name} r = {value:.3f}" for name, value in kept.items())
    return f"target read in {share_read_as(judge, edited, targets):.2%}, {correlations}"


if __name__ == "__main__":
    folder, *seeds = sys.argv[1:]
    judge, (pictures, labels) = judge_and_test_set(folder)
    print(f"the judge reads {share_read_as(judge, pictures, labels):.2%} of the test set")
    for seed in seeds or ["0"]:
        with tempfile.TemporaryDirectory() as scratch:
            seconds = seconds_to_train(
                "digits", "--set", f"data={folder}", "--seed", seed, "--out", Path(scratch, "run")
            )
            print(f"seed {seed}: {seconds:.0f} s, {figures(Path(scratch, 'run'), judge, pictures, labels)}", flush=True)
