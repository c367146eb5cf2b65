"""An `ema` follows its learner, in the user's own loop, in `Trainer` and in an exported file."""

import copy
import runpy

import pytest
import torch
from torch import nn

from lossloom.runtime import Trainer, build, load_run

TASK = """source xs : real[4] = normal() learner f : real[4] -> real[4] = linear()
process teacher : real[4] -> real[4] = ema(f, decay = 0.75)
task T { draw x from xs  law Agree: teacher(x) ~ f(x)  law Copy: f(x) ~ x }"""


class Spare(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.unused = nn.Parameter(torch.ones(()))
        self.count = nn.Parameter(torch.ones((), dtype=torch.long), requires_grad=False)


def lazy():
    return nn.Sequential(nn.LazyLinear(3), nn.LazyBatchNorm1d(), nn.LazyLinear(4))


@pytest.fixture(params=["build", "compile"])
def make(request, cli, write):
    if request.param == "build":
        return lambda learner: build(text=TASK, learners={"f": learner})
    cli("compile", write(TASK), "-o", "exported.py")
    return lambda learner: runpy.run_path("exported.py")["Objective"]({"f": learner})


def call(objective):
    return objective({"xs": [torch.randn(8, 4)]})


def flat(module):
    return torch.cat([weight.detach().flatten() for weight in module.parameters()])


def average(objective):
    return flat(objective.processes["teacher.f"])


@pytest.mark.parametrize("network", [Spare, lazy])
@pytest.mark.parametrize("fused", [False, True])
def test_it_moves_once_for_each_update_of_several_calls(make, network, fused):
    objective = make(learner := network())
    call(objective)
    optimizer = torch.optim.Adam([weight for weight in learner.parameters() if weight.requires_grad], 0.1, fused=fused)
    expected = flat(learner)
    for _ in range(4):
        optimizer.zero_grad()
        for _ in range(3):
            call(objective).total.backward()
            torch.testing.assert_close(average(objective), expected)
        optimizer.step()
        expected = 0.75 * expected + 0.25 * flat(learner)


def test_it_starts_from_weights_that_were_loaded_before_the_first_call(make):
    objective = make(learner := Spare())
    learner.load_state_dict(Spare().state_dict())
    assert call(objective).laws["Agree"] == 0


def test_saving_and_loading_neither_drops_an_update_nor_adds_one(make):
    first, second = make(learner := Spare()), make(Spare())
    call(first), call(second)
    expected = flat(learner)
    learner.weight.data += 4
    expected = 0.75 * expected + 0.25 * flat(learner)
    second.load_state_dict(first.state_dict())
    for objective in (first, second, copy.deepcopy(first)):
        call(objective)
        torch.testing.assert_close(average(objective), expected)


def test_a_trainer_starts_a_lazy_average_from_its_learner():
    objective = build(text=TASK, learners={"f": nn.LazyLinear(4)})
    losses = Trainer(objective, lr=0.0).step({"xs": [torch.randn(8, 4)]})
    assert losses.laws["Agree"] == 0
    assert torch.equal(average(objective), flat(objective.learners["f"]))


def test_a_lazy_learner_and_its_average_train_and_open(cli, write):
    write("from torch.nn import LazyLinear", "nets.py")
    text = TASK.replace("linear()", 'python("nets.py:LazyLinear", out_features = 4)')
    cli("train", write(text + "train main = T with steps = 1, optimizer = sgd(lr = 0)"), "--out", "run")
    run, x = load_run("run"), torch.randn(3, 4)
    assert torch.equal(run["teacher"](x), run["f"](x))


def test_it_follows_through_a_stage_that_does_not_call_it(cli, write):
    stages = """task U { law Far on xs: f ~ id + 9 } train first = T with steps = 1, optimizer = sgd(lr = 0)
        train second = U with steps = 1, optimizer = sgd(lr = 0.1)"""
    cli("train", write(TASK + stages), "--out", "run")
    before, after = (load_run("run", stage).learners for stage in ("first", "second"))
    torch.testing.assert_close(flat(after["teacher.f"]), 0.75 * flat(before["f"]) + 0.25 * flat(after["f"]))


@pytest.mark.parametrize("renewal", ["reset = [f]", 'load = "other"'])
def test_it_restarts_with_its_learner(cli, write, renewal):
    task = TASK + "task U { law Copy on xs: f ~ id }"
    cli("train", write(task + "train main = U with steps = 1"), "--out", "other", "--seed", 5)
    stages = f"train first = T with steps = 2 train second = U with steps = 1, optimizer = sgd(lr = 0), {renewal}"
    cli("train", write(task + stages), "--out", "run")
    learners = load_run("run").learners
    torch.testing.assert_close(flat(learners["teacher.f"]), flat(learners["f"]))
