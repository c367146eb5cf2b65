"""Two ranks as two hosts: each has a folder of its own, and only the first has any run."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it forks")
# Importing PyTorch takes seconds, so one process imports it and forks the ranks of each job.
FORKER = """import json, os, socket, sys, torch, torch._dynamo, torch.distributed.nn
from lossloom.runtime.apps.cli import main
from lossloom.runtime.apps.cli.training import loop
os.environ.update(WORLD_SIZE="2", MASTER_ADDR="127.0.0.1")
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
for line in sys.stdin:
    with socket.create_server(("127.0.0.1", 0)) as free:
        os.environ["MASTER_PORT"] = str(free.getsockname()[1])
    children = []
    for rank, (folder, arguments) in enumerate(json.loads(line)):
        children.append(os.fork())
        if not children[-1]:
            os.chdir(folder)
            os.environ["RANK"] = str(rank)
            log = os.open("log.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
            os.dup2(log, 1), os.dup2(log, 2)
            main(arguments)
    print(json.dumps([os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]), flush=True)
"""
NETS = """import os, signal, numpy as np, torch, helper
from torch import nn
def rows(): return np.load(os.path.join(os.path.dirname(__file__), "more.npy"))
def lazy(): return nn.Sequential(nn.LazyLinear(helper.WIDTH), nn.Tanh(), nn.LazyLinear(2))
class Unseeded(nn.Linear):
    def __init__(self):
        super().__init__(2, 2)
        self.weight.data = torch.tensor(np.random.default_rng().normal(size=(2, 2))).float()
        self.register_buffer("shift", torch.tensor(np.random.default_rng().normal()), persistent=False)
        self.never_called = nn.LazyLinear(1)
    def forward(self, x):
        if torch.distributed.is_initialized():
            print("weights", self.weight.tolist(), self.shift.item(), file=open("seen.txt", "a"))
        return super().forward(x) + self.shift
def stop(x):
    if os.path.exists("stop") and os.path.exists("../a/run/checkpoints"):
        os.kill(os.getpid(), signal.SIGKILL)
    return x
"""
TASK = """const data = "rows.npy" type X = real[2]
source xs : X = arrays(data) source more : X = python("nets.py:rows") process stop : X -> X = python("nets.py:stop")
learner f : X -> X = python("nets.py:lazy") learner g : X -> X = linear() process slow : X -> X = ema(f, decay = 0.5)
task T { law Copy on xs: f ; g ~ stop law Near on more: f ~ slow + 1 }
train first = T with steps = 4, batch = 8, optimizer = sgd(lr = 0.1)
train second = T with steps = 3, batch = 8, optimizer = sgd(lr = 0.1), reset = [f]
"""
TRAIN = ["train", "task.diag", "--device", "cpu", "--checkpoint-seconds", "0"]


@pytest.fixture(scope="module")
def forker():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", FORKER], text=True, **pipes) as process:
        yield process


@pytest.fixture
def job(forker, write):
    for host in "ab":
        for name, text in {"task.diag": TASK, "nets.py": NETS, "helper.py": "WIDTH = 5"}.items():
            write(text, f"{host}/{name}")
        for name in ("rows.npy", "more.npy"):
            np.save(f"{host}/{name}", np.random.default_rng(0).normal(size=(40, 2)).astype(np.float32))

    def job(*options, only_b=()):
        command = [*TRAIN, "--out", "run", *options]
        hosts = [(str(Path("a").resolve()), command), (str(Path("b").resolve()), [*command, *only_b])]
        print(json.dumps(hosts), file=forker.stdin, flush=True)
        return json.loads(forker.stdout.readline()), [Path(host, "log.txt").read_text() for host in "ab"]

    return job


def test_loading_dying_and_resuming_match_one_rank(cli, job, monkeypatch):
    loading = ("--set", "first.load=earlier")
    with monkeypatch.context() as patch:
        patch.chdir("a")
        Path("task.diag").write_text(TASK.replace("f ; g ~ stop law Near on more: f ~ slow + 1", "g ~ id"))
        cli(*TRAIN, "--out", "earlier", "--seed", 7, "--stages", "first")
        Path("task.diag").write_text(TASK)
        cli(*TRAIN, "--out", "one", *loading)
    shutil.move("b/rows.npy", "b/elsewhere.npy")
    moved = ("--set", "data=elsewhere.npy")
    Path("b/stop").touch()
    statuses, logs = job(*loading, only_b=moved)
    assert statuses == [1, -9], logs
    Path("b/stop").unlink()
    statuses, logs = job(*loading, "--resume", only_b=moved)
    assert statuses == [0, 0], logs
    assert "resuming at step" in logs[0]
    assert not Path("b/run").exists()
    for stage in ("first", "second"):
        torch.testing.assert_close(*(load_file(f"a/{run}/weights/{stage}.safetensors") for run in ("run", "one")))


def test_ranks_compute_with_equal_weights_whatever_generator_made_them(job):
    for host in "ab":
        Path(host, "task.diag").write_text(TASK.replace("nets.py:lazy", "nets.py:Unseeded").replace("slow + 1", "id"))
    statuses, logs = job()
    assert statuses == [0, 0], logs
    first, second = (set(Path(host, "seen.txt").read_text().splitlines()) for host in "ab")
    assert len(first & second) == 4 + 3


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("task.diag", "the .diag file"),
        ("helper.py", "the module `helper`"),
        ("rows.npy", "the data or code of `xs`"),
        ("more.npy", "rows of `more`"),
        ("--steps", "`--steps`: rank 0 has none, and rank 1 has 2"),
    ],
)
def test_ranks_that_differ_are_refused_by_name(job, name, message):
    if name.endswith(".npy"):
        rows = np.load(f"b/{name}")
        rows[17] += 1
        np.save(f"b/{name}", rows)
    elif (path := Path("b", name)).exists():
        path.write_text(path.read_text().replace("5", "6"))
    statuses, logs = job(only_b=[name, "2"] if name == "--steps" else [])
    assert statuses == [1, 1]
    assert all(message in log for log in logs), logs
    assert not Path("a/run").exists()
