"""What the experiments share. DATA is a folder with mnist/, shapes/ and the rest, and RUNS keeps finished runs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import torch
from matplotlib.figure import Figure

from lossloom.compiler import load_program
from lossloom.compiler.elaborate.overrides import settings_of
from lossloom.runtime import load_run
from lossloom.runtime.apps.report.images import grid_of
from lossloom.runtime.data.streams import Split
from lossloom.runtime.train.model import Model

DATA = Path(os.environ.get("DATA", "data")).resolve()
RUNS = Path(os.environ.get("RUNS", "runs/experiments")).resolve()
PICTURES = Path(os.environ.get("PICTURES", Path(__file__).parents[2] / "docs/pictures"))
MNIST = {"data": DATA / "mnist"}


def records(name):
    return [json.loads(line) for line in (RUNS / name / "metrics.jsonl").read_text().splitlines()]


def trained(name, example, settings=(), *options):
    """Trains into RUNS/name, or goes on with what is there, and prints the time that its steps took."""
    sets = [word for key, value in settings_of(dict(settings)).items() for word in ("--set", f"{key}={value}")]
    command = [sys.executable, "-m", "lossloom.runtime", "train", example, "--out", RUNS / name, "--resume", *sets]
    subprocess.run([*map(str, command), *map(str, options), "--device", "cpu"], check=True, stdout=subprocess.DEVNULL)
    seconds = {(found["stage"], found["round"]): found["seconds"] for found in records(name) if "seconds" in found}
    print(f"{name}: trained in {sum(seconds.values()):.0f} s on {torch.get_num_threads()} thread(s)", flush=True)
    return load_run(RUNS / name)


def held_out(name, stage, law, figure="accuracy"):
    """In each round."""
    return [found[figure][law] for found in records(name) if (found["stage"], found["split"]) == (stage, "held_out")]


def sources(example, name, settings=()):
    """A source's training split and its held-out one."""
    program = load_program(example, settings_of(dict(settings)))
    model = Model(program, 0, torch.device("cpu"))
    return [model.data[split].source(program.boxes[name]) for split in Split]


def whole(table):
    return table.take(torch.arange(table.size))


def share(flags):
    return f"{flags.float().mean():.1%}"


def correlation(one, other):
    return torch.corrcoef(torch.stack([one.flatten(), other.flatten()]).float())[0, 1].item()


def save_grid(name, columns, zoom=2):
    grid_of(columns if isinstance(columns, tuple | list) else [columns], zoom).save(
        PICTURES / f"{name}.png", optimize=True
    )


def chart(columns=1, width=4.2, height=3.0):
    figure = Figure((width * columns, height), layout="constrained")
    axes = figure.subplots(1, columns, squeeze=False)[0]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def save_chart(name, figure):
    figure.savefig(PICTURES / f"{name}.png", dpi=100, metadata={"Software": None})


def main(*experiments):
    """Runs those named on the command line, or all."""
    known = {found.__name__: found for found in experiments}
    torch.set_flush_denormal(True)
    for name in sys.argv[1:] or known:
        torch.manual_seed(0)
        known[name]()
