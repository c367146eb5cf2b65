"""`--resume` keeps what has finished, and goes on with the same training or not at all."""

import json
import shutil
from pathlib import Path

import pytest

from lossloom.runtime import load_run
from lossloom.runtime.apps.cli.training import loop

TASK = """type X = real[2] source xs : X = normal() learner f : X -> X = linear() learner g : X -> X = linear()
process slow : X -> X = ema(f, decay = 0.5)
task A { law Copy on xs: f ~ id + slow } task B { law Undo on xs: f ; g ~ id }
train a = A with steps = 6, schedule = cosine
train b = B with steps = 4, after = [a], rounds = 2"""
TRAIN = ("train", "task.diag", "--checkpoint-seconds", 0, "--out")


@pytest.fixture(autouse=True)
def task(write):
    return write(TASK)


@pytest.fixture
def stop_after(cli, monkeypatch):
    """Trains, with SIGTERM after that many steps in all."""

    def train(count, *options):
        signals = iter([0] * (count - 1) + [15])
        with monkeypatch.context() as patch:
            patch.setattr(loop.ranks, "largest_of_any", lambda model, number: next(signals))
            cli(*TRAIN, "run", *options, status=143)

    return train


def contents(run):
    records = [json.loads(line) | {"seconds": 0} for line in Path(run, "metrics.jsonl").read_text().splitlines()]
    weights = {path.name: path.read_bytes() for path in Path(run, "weights").iterdir()}
    return records, weights, json.loads(Path(run, "run.json").read_text())["stages"]


def weights_files():
    return {path.name: path.stat().st_ino for path in Path("run/weights").iterdir()}


@pytest.mark.parametrize("lost", [0, 1, 2])
def test_a_finished_run_is_left_as_it_is(cli, lost):
    cli(*TRAIN, "run")
    before, files = contents("run"), weights_files()
    for path in sorted(Path("run/checkpoints").iterdir(), reverse=True)[:lost]:
        path.write_bytes(b"damaged")
    assert "would now be 1" in cli(*TRAIN, "run", "--resume", "--steps", 1, status=1).stderr
    cli(*TRAIN, "run", "--resume")
    assert (contents("run"), weights_files()) == (before, files)


@pytest.mark.parametrize(("count", "message"), [(3, "afresh"), (8, "weights of stage a"), (13, "weights of stage b")])
def test_with_no_checkpoint_it_goes_on_from_the_last_finished_stage(cli, stop_after, count, message):
    cli(*TRAIN, "whole")
    stop_after(count)
    shutil.rmtree("run/checkpoints")
    assert message in cli(*TRAIN, "run", "--resume").stdout
    assert contents("run") == contents("whole")


def test_a_round_whose_weights_replaced_the_last_goes_on_from_them(cli, stop_after, task):
    task.write_text(TASK.partition("train")[0] + "train a = A with steps = 6, rounds = 2")
    stop_after(8)
    shutil.rmtree("run/checkpoints")
    assert "resuming at step 2" in cli(*TRAIN, "run", "--resume").stdout
    steps = [record["step"] for record in contents("run")[0] if record["split"] == "train"]
    assert steps == [1, 2, 3, 4, 5, 6] * 2


@pytest.mark.parametrize(("first", "second"), [((), 3), ((), 5), (("--steps", 5), 100)])
def test_other_steps_are_refused(cli, stop_after, first, second):
    stop_after(3, *first)
    before = contents("run")
    assert "`--steps" in cli(*TRAIN, "run", "--resume", "--steps", second, status=1).stderr
    assert contents("run") == before
    assert not load_run("run").saved.finished


def test_a_shortened_run_asks_for_its_steps_and_a_limit_that_changes_nothing_is_taken(cli, stop_after):
    stop_after(3, "--steps", 5)
    assert "give `--steps 5`" in cli(*TRAIN, "run", "--resume", status=1).stderr
    shutil.rmtree("run")
    stop_after(3)
    assert "resuming at step 3" in cli(*TRAIN, "run", "--resume", "--steps", 50).stdout


@pytest.mark.parametrize("has_checkpoints", [True, False])
def test_finished_weights_of_format_1_are_kept(cli, has_checkpoints):
    shutil.copytree(stored := Path(__file__).with_name("format_1"), "run")
    for name in ("rows.csv", "tiny.diag"):
        shutil.copy(stored / "source" / name, name)
    if not has_checkpoints:
        shutil.rmtree("run/checkpoints")
    files, command = weights_files(), ("train", "tiny.diag", "--out", "run", "--resume", "--set", "data=rows.csv")
    assert "60 steps long" in cli(*command, "--steps", 5, status=1).stderr
    cli(*command)
    assert weights_files() == files
