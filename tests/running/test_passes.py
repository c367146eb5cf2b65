"""No pass changes a value or a gradient, and each saves the work that it is for."""

import copy
from collections import Counter

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from lossloom.compiler import load_program
from lossloom.compiler.schedule.ir import Role
from lossloom.compiler.schedule.plan import plan
from lossloom.compiler.schedule.setting import PASSES, Setting, all_rowwise
from lossloom.runtime import Trainer, build

HEAD = "type X = image[2, 2, 2] source s : X " + " ".join(f"learner {name} : X -> X" for name in "fghk")
TERMS = st.recursive(
    st.sampled_from("xyz"),
    lambda inner: (
        st.tuples(st.sampled_from(["f", "f", "g", "h", "k", "stop_gradient"]), inner)
        | st.tuples(st.just("+"), inner, inner)
    ),
    max_leaves=3,
)
LEARNERS = st.sets(st.sampled_from("fghk"), max_size=3)
LAWS = st.lists(st.tuples(st.sampled_from("fghk"), TERMS, TERMS, st.none() | LEARNERS), min_size=1, max_size=4)


def written(term):
    if isinstance(term, str):
        return term
    return f"({written(term[1])} + {written(term[2])})" if term[0] == "+" else f"{term[0]}({written(term[1])})"


def task_text(laws):
    lines = [
        f"law L{number}: {head}({written(left)}) ~ {written(right)} with weight = {number + 1}"
        + ("" if trains is None else f", trains = [{', '.join(sorted({head, *trains}))}]")
        for number, (head, left, right, trains) in enumerate(laws)
    ]
    return HEAD + " task T { draw x from s draw y from s draw z from s let dead = g(g(z)) " + " ".join(lines) + " }"


def modules(tied, stateful):
    def convolution(*after):
        return nn.Sequential(nn.Conv2d(2, 2, 3, padding=1), *after)

    made = {
        "f": convolution(nn.LeakyReLU(0.3)),
        "g": convolution(nn.Tanh()),
        "h": nn.Sequential(nn.Flatten(), nn.Linear(8, 8), nn.ReLU(), nn.Unflatten(1, (2, 2, 2))),
        "k": convolution(nn.BatchNorm2d(2, track_running_stats=stateful)),
    }
    if tied:
        made["g"][0].weight = made["f"][0].weight
    return nn.ModuleDict(made).double()


def step_by_hand(laws, nets, wires, phases):
    """Each law on its own, with a backward pass of its own."""

    def value(term):
        if isinstance(term, str):
            return wires[term]
        head, *arguments = term[0], *map(value, term[1:])
        return (
            sum(arguments)
            if head == "+"
            else arguments[0].detach()
            if head == "stop_gradient"
            else nets[head](*arguments)
        )

    def reached(term):
        inner = set().union(*map(reached, term[1:])) if not isinstance(term, str) else set()
        return set() if term[0] == "stop_gradient" else inner | ({term[0]} & set(nets))

    def weights(names):
        return {weight for name in names for weight in nets[name].parameters()}

    for phase in phases:
        nets.zero_grad()
        for number, (head, left, right, trains) in enumerate(laws):
            named = reached(("+", (head, left), right)) if trains is None else {head, *trains}
            loss = (number + 1) * F.mse_loss(value((head, left)), value(right))
            if trained := list(weights(named) & weights(phase)):
                loss.backward(inputs=trained)
        torch.optim.SGD(nets.parameters(), 0.05).step()


def trained(path, nets, batches, phases, without):
    nets = copy.deepcopy(nets)
    trainer = Trainer(build(path, learners=nets, without=without), 0.05, "sgd", phases)
    return dict(trainer.step({"s": list(batches)}).laws), nets.state_dict()


def phases_for(text, order):
    used = [name for name in order if f"{name}(" in text.partition("task")[2]]
    return [group for group in (used[:1], used[1:]) if group]


@settings(max_examples=60)
@example(laws=[("g", "x", "x", None), ("h", "x", ("g", "x"), {"f"})], tied=True, order=None, without={"stack"})
@given(LAWS, st.booleans(), st.none() | st.permutations("fghk"), st.sets(st.sampled_from(sorted(PASSES)), min_size=1))
def test_random_tasks_train_as_by_hand_with_any_passes(write, laws, tied, order, without):
    path, batches = write(text := task_text(laws)), torch.randn(3, 4, 2, 2, 2, dtype=torch.float64)
    phases = order and phases_for(text, order)
    nets = modules(tied, stateful=False)
    results = [trained(path, nets, batches, phases, off) for off in ((), without)]
    step_by_hand(laws, nets, dict(zip("xyz", batches, strict=True)), phases or ["fghk"])
    torch.testing.assert_close(results[0], results[1])
    torch.testing.assert_close(results[0][1], nets.state_dict())


@settings(max_examples=25)
@given(LAWS, st.permutations("fghk"))
def test_no_pass_changes_a_modules_buffers(write, laws, order):
    path, batches = write(text := task_text(laws)), torch.randn(3, 4, 2, 2, 2, dtype=torch.float64)
    nets = modules(tied=False, stateful=True)
    torch.testing.assert_close(*(trained(path, nets, batches, phases_for(text, order), off) for off in ((), PASSES)))


@settings(max_examples=30)
@given(LAWS, st.booleans())
def test_the_totals_gradient_is_the_trainers(write, laws, tied):
    nets, batches = modules(tied, stateful=False), torch.randn(3, 4, 2, 2, 2, dtype=torch.float64)
    ours = copy.deepcopy(nets)
    build(write(task_text(laws)), learners=ours)({"s": list(batches)}).total.backward()
    torch.optim.SGD(ours.parameters(), 0.05).step()
    step_by_hand(laws, nets, dict(zip("xyz", batches, strict=True)), ["fghk"])
    torch.testing.assert_close(ours.state_dict(), nets.state_dict())


def schedule(task, *without, phases=None):
    traits = all_rowwise(name for _, name in task.mentions)
    return plan(task, Setting(phases=phases, traits=traits, passes=PASSES - set(without)))


def calls(found):
    return Counter(op.name for op in found.ops if op.role is Role.CALL)


def test_sharing_and_stacking_cut_the_calls_of_the_manipulator():
    task = load_program("digits").task()
    assert [calls(schedule(task, *off))["dec"] for off in (["share", "stack"], ["stack"], [])] == [10, 8, 2]


GAN = """import "std/gan" type X = real[2] source x : X source n : X learner gen : X -> X learner dsc : X -> bit
task T { use GAN(data = x, noise = n, gen, dsc) draw unused from n let dead = gen(gen(unused)) }"""


@pytest.mark.parametrize(("without", "generated"), [([], 1), (["keep"], 2), (["prune"], 2)])
def test_a_value_is_kept_between_phases_and_dead_work_is_dropped(program, without, generated):
    assert calls(schedule(program(GAN).task(), *without, phases=(("dsc",), ("gen",))))["gen"] == generated


def test_laws_share_a_backward_pass_unless_they_conflict(program):
    task = program(GAN).task()
    assert [found.laws for found in schedule(task).phases[0].backwards] == [("GAN.True", "GAN.Fake"), ("GAN.Fool",)]
    assert len(schedule(task, "group").phases[0].backwards) == 3


def test_autograd_skips_what_nothing_trains(program):
    task = program(HEAD + " task T { law A on s: f ; g ; h ~ k with trains = [g] }").task()
    assert {op.name for op in schedule(task).ops if op.role is Role.CALL and op.tracked} == {"g", "h"}
