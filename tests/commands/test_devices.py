"""The default device is one on which the task runs. A CPU that lacks some operators stands in for MPS."""

import json
from pathlib import Path

import pytest
import torch

from lossloom.runtime.apps.cli.training import setup as training_setup
from lossloom.runtime.apps.report import page
from lossloom.runtime.runs import run
from lossloom.runtime.train import devices

NETS = """import os, torch
def require(direction):
    if os.environ["DEVICE"] == "mps" and os.environ["MPS_LACKS"] == direction:
        raise NotImplementedError(f"the {direction} operator is not implemented for the MPS device")
class Net(torch.nn.Linear):
    def forward(self, x):
        require("forward")
        y = super().forward(x)
        if y.requires_grad:
            y.register_hook(lambda gradient: require("backward"))
        return y
"""
TASK = """source xs : real[2] = normal()
learner f : real[2] -> real[2] = python("nets.py:Net", in_features = 2, out_features = 2)
task T { law Copy on xs: f ~ id } train main = T with steps = 2"""


@pytest.fixture
def chosen(monkeypatch, write):
    """The names of the devices that commands go on to ask for."""
    names = []

    def choose(name):
        names.append(name)
        monkeypatch.setenv("DEVICE", name)
        return torch.device("cpu")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    for module in (training_setup, run, page):
        monkeypatch.setattr(module, "choose_device", choose)
    write(NETS, "nets.py")
    write(TASK)
    return names


@pytest.mark.parametrize(
    ("lacks", "on_the_cpu"),
    [("nothing", []), ("backward", ["train", "report"]), ("forward", ["train", "eval", "apply", "report"])],
)
def test_each_command_falls_back_only_if_it_must(cli, chosen, monkeypatch, lacks, on_the_cpu):
    monkeypatch.setenv("MPS_LACKS", lacks)
    results = {}
    for command, *arguments in (
        ("train", "task.diag", "--out", "run"),
        ("eval", "run", "--json"),
        ("apply", "run", "f", "[1, 2]"),
        ("report", "run"),
    ):
        chosen.clear()
        results[command] = cli(command, *arguments)
        assert chosen == (["mps", "cpu"] if command in on_the_cpu else ["mps"])
        assert ("using the CPU" in results[command].stderr) == (command in on_the_cpu)
    assert "Copy" in json.loads(results["eval"].stdout)["laws"]
    assert "are missing" not in results["report"].stderr


def test_a_named_device_is_obeyed(cli, chosen, monkeypatch):
    monkeypatch.setenv("MPS_LACKS", "backward")
    assert "MPS device" in cli("train", "task.diag", "--out", "run", "--device", "mps", status=1).stderr
    assert chosen == ["mps"]
    assert not Path("run").exists()


def test_an_error_in_the_input_is_not_blamed_on_the_device(cli, chosen):
    assert "using the CPU" not in cli("eval", "nowhere", status=1).stderr


def test_ranks_default_to_the_cpu(chosen, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert devices.choose_device(None) == torch.device("cpu")
