"""Trains `sprites` and judges its edits of fresh ones. Usage: python -m tests.experiments.sprites [SEED ...]"""

import sys
import tempfile
from pathlib import Path

import torch

from lossloom.compiler import load_program
from lossloom.runtime import load_run
from lossloom.runtime.data.sprites import sprites
from lossloom.runtime.data.streams import Split
from tests.experiments.judges import seconds_to_train, share_read_as, trained_judge


def colour(pictures):
    """The brightest channel, which is the hue's class."""
    return pictures.sum((2, 3)).argmax(1)


def outline(pictures):
    brightness = pictures.amax(1)
    return brightness > brightness.amax((1, 2), keepdim=True) / 2


def judge_and_test_set():
    box = load_program("sprites").boxes["scenes"]
    source = sprites(box, box.recipe, Split.HELD_OUT, torch.device("cpu"))
    return trained_judge(lambda step: source.batch(("judge",), step, 64)[:2], 3, 32, 3, 4000), source.batch(
        ("test",), 0, 2000
    )


def figures(run, judge, pictures, shapes, colours):
    offsets = torch.randint(1, 3, (2, len(pictures)), generator=torch.Generator().manual_seed(0))
    new_shapes, new_colours, opened = (shapes + offsets[0]) % 3, (colours + offsets[1]) % 3, load_run(run)
    reshaped, recoloured = opened["put_shape"](pictures, new_shapes), opened["put_colour"](pictures, new_colours)
    before, after = outline(pictures), outline(recoloured)
    overlap = ((before & after).sum((1, 2)) / (before | after).sum((1, 2))).mean()
    return (
        f"colour right in {(colour(recoloured) == new_colours).float().mean():.1%} with outline IoU {overlap:.2f}, "
        f"shape right in {share_read_as(judge, reshaped, new_shapes):.1%} "
        f"with colour kept in {(colour(reshaped) == colours).float().mean():.1%}"
    )


if __name__ == "__main__":
    judge, test_set = judge_and_test_set()
    print(f"the judge reads {share_read_as(judge, *test_set[:2]):.1%} of real shapes")
    for seed in sys.argv[1:] or ["0"]:
        with tempfile.TemporaryDirectory() as scratch:
            seconds = seconds_to_train("sprites", "--seed", seed, "--out", Path(scratch, "run"))
            print(f"seed {seed}: {seconds:.0f} s, {figures(Path(scratch, 'run'), judge, *test_set)}", flush=True)
