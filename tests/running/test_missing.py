"""A missing value adds nothing to a law. Each expected value leaves the missing cells out by hand."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from lossloom.runtime import Trainer, build

NAN = math.nan
X = torch.tensor([[0.5], [1.0], [-1.0], [2.0]])
Y = torch.tensor([[1.0], [NAN], [3.0], [NAN]])
HAS = ~Y.isnan()


def task(laws, target="real", columns='"y"'):
    return f"""source d : (real, {target}) = table("t.csv", columns = ["x", {columns}])
        learner f : real -> {target} task T {{ draw x, y from d {laws} }}"""


def agree(text, module, y, by_hand):
    total = build(text=text, learners={"f": module})({"d": [(X, y)]}).total
    expected = by_hand(module(X))
    torch.testing.assert_close(total, expected)
    weights = list(module.parameters())
    torch.testing.assert_close(torch.autograd.grad(total, weights), torch.autograd.grad(expected, weights))


@pytest.mark.parametrize(
    ("law", "term"),
    [
        ("f(x) ~ y", lambda p, y: (p - y) ** 2),
        ("y ~ f(x)", lambda p, y: (p - y) ** 2),
        ("f(x) ~ y with divergence = l1 + 0.5 * mse", lambda p, y: (p - y).abs() + 0.5 * (p - y) ** 2),
        ("f(x) ~ 1 - 2 * y", lambda p, y: (p - 1 + 2 * y) ** 2),
        ("f(x) ~ log(y)", lambda p, y: (p - y.log()) ** 2),
        ("f(x) / y ~ 1", lambda p, y: (p / y - 1) ** 2),
        ("f(x) - y ~ 0", lambda p, y: (p - y) ** 2),
        ("minimize sqrt(square(f(x) * y))", lambda p, y: (p * y).abs()),
        ("minimize mse(f(x), y)", lambda p, y: (p - y) ** 2),
        ("f(x) ~ y with weight = known(y)", lambda p, y: (p - y) ** 2),
    ],
)
def test_a_missing_number_adds_nothing(law, term):
    agree(task(f"law A: {law}"), nn.Linear(1, 1), Y, lambda p: term(p[HAS], Y[HAS]).sum() / 4)


def test_a_missing_bit_adds_nothing():
    y = torch.tensor([[1.0], [NAN], [0.0], [NAN]])
    agree(
        task("law A: f(x) ~ y", "bit"),
        nn.Linear(1, 1),
        y,
        lambda p: F.binary_cross_entropy_with_logits(p[HAS], y[HAS], reduction="sum") / 4,
    )


@pytest.mark.parametrize("divergence", ["mse", "bce", "cosine"])
def test_a_missing_class_adds_nothing_under_any_divergence(divergence):
    y, has = torch.tensor([[1.0, 0], [0, 0], [0, 1], [0, 0]]), HAS[:, 0]
    term = {
        "mse": lambda p, t: (p - t) ** 2,
        "bce": lambda p, t: F.binary_cross_entropy(p, t, reduction="none"),
        "cosine": lambda p, t: 1 - F.cosine_similarity(p, t),
    }[divergence]
    text = task(f"law A: f(x) ~ y with divergence = {divergence}", "class[2]")
    agree(text, nn.Linear(1, 2), y, lambda p: term(p.softmax(1)[has], y[has]).sum() / 4)


def test_a_divergence_through_a_learner_leaves_out_missing_rows():
    text = "learner g : real -> real def far(p, t) = mse(g(p), g(t)) " + task("law A: f(x) ~ y with divergence = far")
    f, g = nn.Linear(1, 1), nn.Linear(1, 1)
    total = build(text=text, learners={"f": f, "g": g})({"d": [(X, Y)]}).total
    rows = HAS[:, 0]
    torch.testing.assert_close(total, (g(f(X[rows])) - g(Y[rows])).square().sum() / 4)


@settings(max_examples=15)
@given(st.lists(st.lists(st.booleans(), min_size=3, max_size=3), min_size=4, max_size=4))
def test_each_field_of_a_record_is_masked_alone(gaps):
    gaps = torch.tensor(gaps)
    numbers, labels = torch.arange(8.0).view(4, 2), torch.tensor([0, 1, 1, 0])
    cells = numbers.masked_fill(gaps[:, :2], NAN)
    row = torch.cat([cells[:, :1], F.one_hot(labels) * ~gaps[:, 2:], cells[:, 1:]], 1)
    text = "type R = record[a: real, c: class[2], b: real] " + task("law A: f(x) ~ y", "R", "R")
    objective = build(text=text.replace("-> R task", "-> R = linear() task"))
    p = objective.learners["f"](X)
    errors = (p[:, [0, 3]] - numbers).square()[~gaps[:, :2]].sum()
    surprise = F.cross_entropy(p[:, 1:3], labels, reduction="none")[~gaps[:, 2]].sum()
    torch.testing.assert_close(objective({"d": [(X, row)]}).total, (errors + surprise) / 4)


def test_a_distribution_and_a_batch_mean_are_those_of_the_known_rows():
    f = nn.Linear(1, 1)
    laws = build(text=task("law A: f(x) ~~ y law B: f(x) ~ batch_mean(y)"), learners={"f": f})({"d": [(X, Y)]}).laws

    def kernel(a, b):
        return sum(scale / (scale + (a - b.T) ** 2) for scale in (0.01, 0.1, 1, 10)).mean() / 4

    p, t = f(X), Y[HAS][:, None]
    torch.testing.assert_close(laws["A"], kernel(p, p) + kernel(t, t) - 2 * kernel(p, t))
    torch.testing.assert_close(laws["B"], (p - 2).square().mean())


def test_known_follows_arithmetic_and_can_fill_a_gap():
    laws = """let negated, filled = (known(-y), known(y) * y + (1 - known(y)) * 7) let now = known(filled)
        law A: f(x) ~ filled"""
    wires = build(text=task(laws))({"d": [(X, torch.tensor([[0.0], [NAN], [-0.0], [5]]))]}).wires
    assert wires["negated"].flatten().tolist() == [1, 0, 1, 1]
    assert wires["filled"].flatten().tolist() == [0, 7, 0, 5]
    assert wires["now"].all()


def test_a_replayed_step_masks_each_batch_anew():
    ours, theirs = nn.Linear(1, 1), nn.Linear(1, 1)
    theirs.load_state_dict(ours.state_dict())
    trainer = Trainer(build(text=task("law A: f(x) ~ y"), learners={"f": ours}), 0.1, "sgd")
    optimizer = torch.optim.SGD(theirs.parameters(), 0.1)
    for y in (X * 3, Y, Y.flip(0), torch.full_like(Y, NAN)):
        trainer.step({"d": [(X, y)]})
        optimizer.zero_grad()
        ((theirs(X)[~y.isnan()] - y[~y.isnan()]).square().sum() / 4).backward()
        optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_missing_sentence_adds_nothing():
    objective = build(text=task("law A: f(x) ~ y", 'text["bytes", 8]')).eval()
    with_gap = objective({"d": [(X[:2], ["hi", ""])]}).total
    torch.testing.assert_close(with_gap, objective({"d": [(X[:1], ["hi"])]}).total / 2)


def test_a_missing_row_is_no_negative():
    y, has = torch.tensor([[1.0, 2], [NAN, NAN], [-1, 0], [3, -1]]), torch.tensor([True, False, True, True])

    def by_hand(p):
        scores, partners = F.normalize(p[has]) @ F.normalize(y[has]).T / 0.1, torch.arange(3)
        return sum(F.cross_entropy(way, partners, reduction="sum") for way in (scores, scores.T)) / 2 / 4

    agree(task("law A: f(x) ~ y with divergence = infonce", "real[2]", '["a", "b"]'), nn.Linear(1, 2), y, by_hand)


def test_a_field_of_a_hardened_record_keeps_its_mask():
    row = torch.tensor([[1.0, 0, 1], [2, 0, 0], [3, 1, 0], [4, 0, 0]])
    text = "type R = record[a: real, c: class[2]] " + task("let hard = argmax(y) law A: f(x) ~ hard.c", "R", "R")
    labels, has = torch.tensor([1, 0]), HAS[:, 0]
    text = text.replace("real -> R task", "real -> class[2] task")
    agree(text, nn.Linear(1, 2), row, lambda p: F.cross_entropy(p[has], labels, reduction="sum") / 4)
