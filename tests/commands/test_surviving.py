"""Runs survive kills, damage and moves, on one process or several."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from lossloom.runtime import LossloomError, load_run
from lossloom.runtime.runs.folder import locked

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it kills with POSIX signals")
NETS = """import atexit, os, signal, torch, weakref
if torch.distributed.is_initialized():  # A group that outlives the command can abort the process.
    group = weakref.ref(torch.distributed.group.WORLD)
    atexit.register(lambda: group() is None or os._exit(3))
def points(): return torch.randn(70, 2) + 1
class Fragile(torch.nn.Linear):
    calls = 0
    def forward(self, x):
        Fragile.calls += 1
        calls, number = os.environ.get("SIGNAL_AT", "0 0").split()
        if Fragile.calls == int(calls) and os.environ.get("RANK", "1") == "1":
            os.kill(os.getpid(), int(number))
        return super().forward(x)
"""
TASK = """import "std/gan" type X = real[2] const rate = 0.01
source data : X = python("nets.py:points") source noise : X = normal()
learner gen : X -> X = mlp(hidden = [8], norm = batch, dropout = 0.2) learner dsc : X -> bit = mlp(hidden = [8])
learner enc : X -> gaussian[X] = python("nets.py:Fragile", in_features = 2, out_features = 4)
process slow : X -> X = ema(gen, decay = 0.9)
task Play { use GAN(data, noise, gen, dsc) } task Invert { law Back on data: enc ; sample ; gen ~ id + slow }
train play = Play with epochs = 12, batch = 16, phases = [[dsc], [gen]], repeats = [2, 1], optimizer = adam(lr = rate),
schedule = cosine
train invert = Invert with steps = 230, batch = 16, reset = [enc], balance = true, optimizer = sgd(momentum = 0.9),
after = [play], rounds = 2
"""
TRAIN = ("train", "task.diag", "--device", "cpu", "--checkpoint-seconds", 0)
# Importing PyTorch takes seconds, so one process imports it and forks each training.
FORKER = """import os, sys, torch, torch._dynamo
from lossloom.runtime.apps.cli.training import recorder
from lossloom.runtime.apps.cli.training import loop
from lossloom.runtime.apps.cli import main
recorder._MAX_SPENT_SAVING = 0.3
for line in sys.stdin:
    if not (child := os.fork()):
        print(os.getpid(), flush=True)
        os.dup2(os.open("log.txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)
        main(line.split())
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@pytest.fixture
def task(write):
    write(NETS, "nets.py")
    return write(TASK)


def contents(run):
    records = [json.loads(line) | {"seconds": 0} for line in Path(run, "metrics.jsonl").read_text().splitlines()]
    return records, {path.name: path.read_bytes() for path in Path(run, "weights").glob("*.safetensors")}


def test_a_run_that_is_killed_at_random_moments_ends_bit_for_bit(task):
    with subprocess.Popen(
        [sys.executable, "-c", FORKER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as forker:

        def train(out, seconds=None):
            print(*TRAIN, "--resume", "--out", out, file=forker.stdin, flush=True)
            child, start = int(forker.stdout.readline()), time.perf_counter()
            if seconds is not None:
                while not Path(out, ".lock").exists() or "stage" not in Path("log.txt").read_text():
                    time.sleep(0.002)
                time.sleep(seconds)
                subprocess.run(["kill", "-KILL", str(child)], capture_output=True, check=False)
            return int(forker.stdout.readline()), time.perf_counter() - start

        status, whole = train("whole")
        chance, kills = random.Random(0), 0
        for _ in range(int(os.environ.get("KILLS", 10))):
            Path("log.txt").write_text("")
            kills += train("broken", chance.uniform(0, whole / 12))[0] == -signal.SIGKILL
        assert (status, train("broken")[0]) == (0, 0)
    assert kills >= 3
    assert "resuming at step" in Path("log.txt").read_text()
    assert contents("broken") == contents("whole")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_stops_and_a_damaged_checkpoint_is_skipped(cli, task, monkeypatch, number):
    cli(*TRAIN, "--out", "whole", "--steps", 30)
    monkeypatch.setenv("SIGNAL_AT", f"20 {int(number)}")
    cli(*TRAIN, "--out", "run", "--steps", 30, status=128 + number)
    monkeypatch.delenv("SIGNAL_AT")
    saved = load_run("run").saved
    assert (saved.name, saved.finished) == ("invert", False)
    shutil.copytree("run", "damaged")
    assert f"resuming at step {saved.steps} " in cli(*TRAIN, "--out", "run", "--steps", 30, "--resume").stdout
    newest = max(Path("damaged/checkpoints").iterdir())
    newest.write_bytes(newest.read_bytes()[:-9] if number == signal.SIGINT else newest.read_bytes()[:-9] + b"123456789")
    assert "is damaged" in cli(*TRAIN, "--out", "damaged", "--steps", 30, "--resume").stderr
    assert contents("run") == contents("whole") == contents("damaged")


def test_a_full_disk_stops_with_a_message_and_loses_nothing(cli, task):
    import resource

    cli(*TRAIN, "--out", "whole", "--steps", 60)
    before, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, before[1]))
    try:
        stopped = cli(*TRAIN, "--out", "run", "--steps", 60, status=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)
    assert "error[file]" in stopped.stderr
    assert "resuming at step" in cli(*TRAIN, "--out", "run", "--steps", 60, "--resume").stdout
    assert contents("run") == contents("whole")


@pytest.mark.parametrize(
    ("name", "old", "options", "message"),
    [
        ("task.diag", "0.01", (), "+import"),
        ("nets.py", "70", (), "the data or code of `data` has changed"),
        ("task.diag", "nothing", ("--set", "rate=1"), "`--set rate` was not given, and is now 1"),
        ("task.diag", "nothing", ("--seed", 2), "the seed was 0, and is now 2"),
    ],
)
def test_resuming_says_what_changed_and_touches_nothing(cli, task, name, old, options, message):
    cli(*TRAIN, "--out", "run", "--steps", 2)
    before = contents("run")
    Path(name).write_text(Path(name).read_text().replace(old, "80"))
    assert message in cli(*TRAIN, "--out", "run", "--resume", *options, status=1).stderr
    assert contents("run") == before


def test_two_trainings_cannot_share_a_folder(cli, task):
    with locked(Path("run")):
        assert "another training" in cli(*TRAIN, "--out", "run", "--resume", status=1).stderr


def test_a_run_from_elsewhere_executes_code_only_with_consent(cli, task, monkeypatch, tmp_path):
    cli(*TRAIN, "--out", "run", "--steps", 2)
    assert "nets.py:Fragile" in cli("eval", "run").stderr
    Path("nets.py").unlink()
    shutil.move("run", "moved")
    assert load_run("moved")["enc"](torch.zeros(1, 2)).shape == (1, 4)
    (copy := next(Path("moved/source").glob("*nets.py"))).write_text(copy.read_text() + "open('executed', 'w')")
    for command in (("eval", "moved"), ("report", "moved"), ("apply", "moved", "gen", "0")):
        assert "--trust" in cli(*command, status=1).stderr
    with pytest.raises(LossloomError, match="trust=True"):
        load_run("moved")
    assert not Path("executed").exists()
    cli("eval", "moved", "--trust")
    assert Path("executed").exists()


def test_a_run_of_format_1_still_opens_whole(cli, tmp_path):
    shutil.copytree(stored := Path(__file__).with_name("format_1"), "run")
    shutil.copy(stored / "source/rows.csv", "rows.csv")
    assert cli("apply", "run", "guess", "rows.csv").stdout.split() == ["low"] * 10 + ["high"] * 10
    logged = json.loads((stored / "metrics.jsonl").read_text().splitlines()[-1])
    assert json.loads(cli("eval", "run", "--json", "--set", "data=rows.csv").stdout)["laws"]["Fit"][
        "loss"
    ] == pytest.approx(logged["laws"]["Fit"], rel=1e-3)
    cli("report", "run", "--set", "data=rows.csv")
    shutil.copy(stored / "source/tiny.diag", "tiny.diag")
    assert (
        "resuming at step 60" in cli("train", "tiny.diag", "--out", "run", "--resume", "--set", "data=rows.csv").stdout
    )


SHARED = """type X = real[2] source data : X = python("nets.py:points") source noise : X = normal() source many = data
with batch = 21
learner enc : X -> gaussian[X] = python("nets.py:Fragile", in_features = 2, out_features = 4)
learner f : X -> X = mlp(hidden = [8]) learner g : X -> X = mlp(hidden = [8]) learner still : X -> X = linear()
task T { draw x from data let z = sample(enc(x))
  law Spread: f(noise) ~~ g(many) law Pair: f(z) ~ g(x) with divergence = infonce, trains = [f, enc]
  law Middle: batch_mean(still(g(x))) ~ z objective = log(Spread + Pair) + Middle }
task U { law Spread: f(noise) ~~ g(many) law Pair on data: f ~ g with divergence = infonce }
train first = T with steps = 12, batch = 9, freeze = [still], phases = [[f], [g, enc]], clip = 1, optimizer = sgd(lr =
0.1, momentum = 0.5)
train second = U with steps = 5, batch = 9, optimizer = sgd(lr = 0.1)
"""


def torchrun(*options, **environment):
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        2,
        "--rdzv-backend",
        "c10d",
        "--rdzv-endpoint",
        "127.0.0.1:0",
        "--local-addr",
        "127.0.0.1",
    ]
    command = [sys.executable, *launcher, "-m", "lossloom.runtime", *TRAIN, *options]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"} | environment
    return subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=environment, timeout=120, check=False
    )


def test_two_ranks_match_one_and_a_dead_rank_ends_a_job_that_one_rank_resumes(cli, task, write):
    write(SHARED)
    cli(*TRAIN, "--out", "one")
    assert (result := torchrun("--out", "two")).returncode == 0, result.stderr
    assert result.stdout.count("saved in") == 1
    died = torchrun("--out", "died", SIGNAL_AT=f"14 {int(signal.SIGKILL)}")
    assert died.returncode
    assert "lost another rank" in died.stderr
    assert "resuming at step" in cli(*TRAIN, "--out", "died", "--resume").stdout
    wanted = load_file("one/weights/second.safetensors")
    for run in ("two", "died"):
        torch.testing.assert_close(load_file(f"{run}/weights/second.safetensors"), wanted, rtol=1e-3, atol=1e-4)
    assert contents("two")[0][0]["laws"] == pytest.approx(contents("one")[0][0]["laws"], rel=1e-4)
