"""A step that runs from the script of a rehearsal, in order or in lanes, is the step that autograd makes."""

import copy
import threading

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from lossloom.runtime import Trainer, build
from lossloom.runtime.tune.choices import Choices
from lossloom.runtime.tune.lanes import split
from lossloom.runtime.tune.script import Script
from lossloom.runtime.tune.tape import Tape
from lossloom.runtime.tune.threads import beside, lane_count
from lossloom.runtime.tune.tidy import tidy


@pytest.fixture(scope="module", autouse=True)
def three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def require_lanes():
    if lane_count() == 1:
        pytest.skip("this build of torch has no GNU OpenMP interface")


class Busy(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.linear = nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.Linear(64, 32)
        self.attention, self.drop, self.offset = (
            nn.MultiheadAttention(8, 2, batch_first=True),
            nn.Dropout(0.3),
            nn.Parameter(torch.zeros(32)),
        )

    def forward(self, x):
        hidden = self.drop(self.linear(self.norm(self.conv(x)).relu_().flatten(1))).view(-1, 4, 8)
        hidden += 1
        return (self.attention(hidden, hidden, hidden)[0].flatten(1) + self.offset).view(-1, 2, 4, 4)


TASK = """type X = image[2, 4, 4] source s : X learner f : X -> X learner g : X -> gaussian[X] process p : X -> X
task T { draw x from s let y = f(p(x)) law A: sample(g(y)) ~ x law B: y ~ 0 objective = A + B / (1 + step) }"""


def trained(modules, batches, without=()):
    calls = []
    own = copy.deepcopy(modules) | {"p": lambda x: calls.append(1) or x * len(calls) % 1}
    made = build(text=TASK, learners=own, seed=0, without=["kernels", *without])
    trainer = Trainer(made, 0.1, "sgd", phases=[["g"], ["f"]], clip=0.1)
    torch.manual_seed(1)
    losses = [trainer.step({"s": [x]}) for x in batches]
    (stepper,) = trainer._steppers.values()
    scripts = stepper._update._gradients._scripts
    assert bool(without) != all([scripts, *scripts.values()])
    return [(found.total, found.wires["x"], found.wires["y"]) for found in losses], made.state_dict(), len(calls)


@pytest.mark.parametrize("way", ["in order", "in lanes"])
def test_a_script_keeps_statistics_random_numbers_and_side_effects(way, monkeypatch):
    monkeypatch.setattr(Choices, "decide", lambda self, subject, names, measure: measure() and way)
    monkeypatch.setattr("lossloom.runtime.tune.lanes._SMALL", 1)
    modules = {"f": Busy(), "g": nn.Conv2d(2, 4, 1)}
    batches = [torch.rand(6, 2, 4, 4), torch.rand(9, 2, 4, 4)[3:], torch.rand(5, 2, 4, 4), torch.rand(6, 2, 4, 4).mT]
    torch.testing.assert_close(trained(modules, batches), trained(modules, batches, ["tape"]), rtol=1e-4, atol=1e-4)


def test_a_hook_that_is_added_later_still_sees_its_gradient():
    made, x = build(text="source s : real learner f : real -> real task T { law A on s: f ~ id }"), torch.randn(4, 1)
    trainer, seen = Trainer(made), []
    for _ in range(3):
        trainer.step({"s": [x]})
    next(made.parameters()).register_hook(seen.append)
    trainer.step({"s": [x]})
    assert len(seen) == 1


STEPS = (
    lambda a, b: a + b,
    lambda a, b: a.T * 2,
    lambda a, b: a * -0.0,
    lambda a, b: a * 0,
    lambda a, b: (a @ b).tanh(),
    lambda a, b: a.sub_(1),
    lambda a, b: a[:40].mul_(0.5).repeat(3, 1)[:100],
    lambda a, b: torch.rand(100, 100),
    lambda a, b: torch.ones(100, 100),
    lambda a, b: b.T,
)
PLACES = st.integers(0, 99)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(STEPS), PLACES, PLACES), max_size=25), st.randoms(), st.booleans())
def test_any_recording_gives_its_own_results_however_it_is_shared(program, random, in_lanes):
    def phases(x, weight):
        values = [x.clone(), weight]
        for _ in range(2):
            for step, one, other in program:
                values.append(step(values[one % len(values)], values[other % len(values)]))
            yield [value + 0.5 for value in values[-4:]]

    def outcome(run):
        torch.manual_seed(0)
        weight.copy_(torch.randn(100, 100) / 10)
        return [(results, weight.add_(1).clone()) for results in run(torch.randn(100, 100))]

    x, weight = torch.zeros(2, 100, 100).unbind()
    with Tape([x := x.clone()], [weight := weight.clone()]) as tape:
        for results in phases(x, weight):
            tape.end_phase(results)
    tidy(recording := tape.finish())
    seconds = {line: random.random() / 1000 for phase in recording.phases for line in phase.lines}
    lanes = lane_count() if in_lanes else 1
    script = Script(
        recording, [split(recording, phase.lines, seconds, lanes) for phase in recording.phases if lanes > 1]
    )
    wanted = outcome(lambda x: phases(x, weight))
    torch.testing.assert_close(outcome(lambda x: script([x])), wanted, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_in_one_lane_ends_the_others_and_reaches_the_caller(failing):
    require_lanes()
    woken = threading.Event()

    def lane(number):
        if number == failing:
            raise KeyboardInterrupt
        assert woken.wait(20)

    with pytest.raises(KeyboardInterrupt), beside([lambda: lane(1), lambda: lane(2)], woken.set):
        lane(0)
    assert woken.is_set()


def test_lanes_round_alike_on_one_thread_each_and_change_no_setting():
    require_lanes()
    seen = []

    def look():
        seen.append((torch.get_num_threads(), (torch.tensor(1e-30) * 1e-10).item() == 0))

    for flushes in (True, False):
        flushes &= torch.set_flush_denormal(flushes)
        with beside([look, look]):
            look()
        assert seen[-3:] == [(1, flushes)] * 3
    assert torch.get_num_threads() == 3


def test_a_later_batch_may_lie_otherwise_in_memory():
    text = "type X = real[1, 6, 6] source s : X learner f : X -> X task T { law A on s: f ~ id }"
    module, rows = nn.Sequential(nn.Conv2d(1, 4, 3), nn.Flatten(), nn.Linear(64, 36), nn.Unflatten(1, (1, 6, 6))), 5
    trainer = Trainer(build(text=text, learners={"f": module}, without=["channels_last"]))
    for x in (torch.randn(rows, 1, 6, 6), torch.randn(rows, 6, 6, 1).permute(0, 3, 1, 2)):
        wanted = (module(x) - x).square().mean()
        torch.testing.assert_close(trainer.step({"s": [x]}).total, wanted)
