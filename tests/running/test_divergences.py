import copy
import math

import pytest
import torch
from torch import distributions, nn
from torch.nn import functional as F

from lossloom.runtime import Trainer
from lossloom.runtime.ops import divergences


class Given(nn.Module):
    """Returns its parameter, so that a test can choose a side's value and read its gradient."""

    def __init__(self, value):
        super().__init__()
        self.value = nn.Parameter(value.clone())

    def forward(self, x):
        return self.value


@pytest.fixture
def law(objective):
    def law(wire, text, left, right):
        f, g = Given(left), Given(right)
        made = objective(
            f"""type T = {wire} source s : real learner f : real -> T learner g : real -> T
            task Task {{ draw x from s law L: {text} }}""",
            learners={"f": f, "g": g},
        )
        return made({"s": [torch.zeros(len(left), 1)]}).laws["L"], f.value, g.value

    return law


def assert_same(found, wanted, tensors):
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-6)
    gradients = (torch.autograd.grad(value, tensors, materialize_grads=True) for value in (found, wanted))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-6)


def normal(wire):
    mean, log_variance = wire.chunk(2, 1)
    return distributions.Normal(mean, (log_variance / 2).exp())


def ssim(p, t):
    line = torch.exp(-((torch.arange(11.0) - 5) ** 2) / (2 * 1.5**2))
    window = torch.outer(line, line).expand(2, 1, 11, 11) / line.sum() ** 2

    def blur(picture):
        return F.conv2d(F.pad(picture, (5, 5, 5, 5), "reflect"), window, groups=2)

    a, b = blur(p), blur(t)
    structure = (2 * (blur(p * t) - a * b) + 0.03**2) / (blur(p * p) - a * a + blur(t * t) - b * b + 0.03**2)
    return 1 - ((2 * a * b + 0.01**2) / (a * a + b * b + 0.01**2) * structure).mean()


def mmd(p, t):
    def kernel(a, b):
        distances = (a[:, None] - b[None]).square().mean(2)
        return sum(scale / (scale + distances) for scale in (0.01, 0.1, 1, 10)).mean() / 4

    return kernel(p, p) + kernel(t, t) - 2 * kernel(p, t)


def class_kl(p, t):
    return distributions.kl_divergence(distributions.Categorical(logits=t), distributions.Categorical(logits=p)).mean()


def bit_kl(p, t):
    return distributions.kl_divergence(distributions.Bernoulli(logits=t), distributions.Bernoulli(logits=p)).mean()


IMAGE = "image[2, 12, 12]"
SHAPES = {"real[4]": (4,), IMAGE: (2, 12, 12), "class[4]": (4,), "bit": (1,), "gaussian[real[3]]": (6,)}
CASES = [
    ("real[4]", "", F.mse_loss),
    ("real[4]", "with reduce = sum", lambda p, t: F.mse_loss(p, t, reduction="sum") / 5),
    ("real[4]", "with divergence = l1", F.l1_loss),
    ("real[4]", "with divergence = huber", F.huber_loss),
    ("real[4]", "with divergence = huber(delta = 0.2)", lambda p, t: F.huber_loss(p, t, delta=0.2)),
    ("real[4]", "with divergence = cosine", lambda p, t: 1 - F.cosine_similarity(p, t).mean()),
    ("real[4]", "with divergence = mmd", mmd),
    (
        "real[4]",
        "with divergence = mse + 0.5 * l1, reduce = sum",
        lambda p, t: 4 * F.mse_loss(p, t) + 2 * F.l1_loss(p, t),
    ),
    ("real[4]", "with divergence = (id * 2) @ id ; mse", lambda p, t: F.mse_loss(2 * p, t)),
    (IMAGE, "", F.mse_loss),
    (IMAGE, "with divergence = bce", F.binary_cross_entropy),
    (IMAGE, "with divergence = mse + 0.5 * ssim", lambda p, t: F.mse_loss(p, t) + 0.5 * ssim(p, t)),
    ("class[4]", "", class_kl),
    ("class[4]", "with divergence = cross_entropy", lambda p, t: F.cross_entropy(p, t.softmax(1))),
    ("class[4]", "with divergence = mse", lambda p, t: 4 * F.mse_loss(p.softmax(1), t.softmax(1))),
    ("class[4]", "with divergence = bce", lambda p, t: 4 * F.binary_cross_entropy(p.softmax(1), t.softmax(1))),
    ("bit", "", bit_kl),
    ("bit", "with divergence = bce", lambda p, t: F.binary_cross_entropy_with_logits(p, t.sigmoid())),
    ("gaussian[real[3]]", "", lambda p, t: distributions.kl_divergence(normal(p), normal(t)).mean()),
]


@pytest.mark.parametrize(("wire", "options", "formula"), CASES)
def test_values_and_gradients_match_plain_pytorch(law, device, wire, options, formula):
    sides = (
        0.05 + 0.9 * torch.rand(5, *SHAPES[wire]) if wire == IMAGE else torch.randn(5, *SHAPES[wire]) for _ in "pt"
    )
    found, p, t = law(wire, f"f(x) ~ g(x) {options}", *sides)
    assert_same(found, formula(p, t), (p, t))


@pytest.mark.parametrize(
    ("wire", "text", "formula"),
    [
        ("class[4]", "f(x) ~ g(x) with trains = [g]", lambda p, t: class_kl(t, p.detach())),
        ("class[4]", "stop_gradient(f(x)) ~ g(x)", lambda p, t: class_kl(t, p.detach())),
        ("class[4]", "T(2) ~ f(x)", lambda p, t: F.cross_entropy(p, torch.full((5,), 2))),
        ("class[4]", "argmax(g(x)) ~ f(x)", lambda p, t: F.cross_entropy(p, t.argmax(1))),
        ("class[4]", "minimize entropy(f(x))", lambda p, t: distributions.Categorical(logits=p).entropy().mean()),
        ("class[4]", "minimize entropy(batch_mean(f(x)))", lambda p, t: torch.special.entr(p.softmax(1).mean(0)).sum()),
        ("bit", "minimize entropy(f(x))", lambda p, t: distributions.Bernoulli(logits=p).entropy().mean()),
        ("gaussian[real[3]]", "minimize entropy(f(x))", lambda p, t: normal(p).entropy().sum(1).mean()),
        (
            "gaussian[real[3]]",
            "unit_gaussian ~ f(x)",
            lambda p, t: distributions.kl_divergence(normal(p), normal(0 * t.detach())).mean(),
        ),
        ("real[4]", "(f(x), g(x)) ~ (g(x), 1)", lambda p, t: F.mse_loss(p, t) + (t - 1).square().mean()),
        ("real[4]", "(f(x), g(x)) ~~ (g(x), g(x))", lambda p, t: mmd(torch.cat([p, t], 1), torch.cat([t, t], 1))),
        (
            "real[4]",
            "f(x) / mse(g(x), 0) - g(x) ** 2 ~ [1, 2, 3, 4]",
            lambda p, t: (p / t.square().mean(1, True) - t**2 - torch.arange(1, 5)).square().mean(),
        ),
    ],
)
def test_targets_constants_and_built_in_boxes(law, wire, text, formula):
    found, p, t = law(wire, text, torch.randn(5, *SHAPES[wire]), torch.randn(5, *SHAPES[wire]))
    assert_same(found, formula(p, t), (p, t))


@pytest.mark.parametrize(
    ("wire", "logits", "text", "value"),
    [
        ("bit", [100.0], "f(x) ~ 0", 100),
        ("bit", [-100.0], "f(x) ~ 1 with divergence = bce", 100),
        ("class[3]", [100.0, 0, 0], "f(x) ~ 1", 100),
        ("class[3]", [100.0, 0, -math.inf], "f(x) ~ 1 with divergence = cross_entropy", 100),
        ("class[2]", [100.0, 0], "f(x) ~ 1 with divergence = bce", 200),
        ("class[3]", [100.0, 0, 0], "minimize kl(f(x), T(1))", 100),
    ],
)
def test_a_saturated_logit_keeps_its_value_and_its_gradient(law, wire, logits, text, value):
    found, p, _ = law(wire, text, torch.tensor([logits]), torch.tensor([logits]))
    assert found.item() == pytest.approx(value)
    assert torch.autograd.grad(found, p)[0].abs().max().item() == pytest.approx(value / 100)


@pytest.mark.parametrize("name", ["mse", "l1", "huber", "cosine", "kl", "ssim", "mmd"])
def test_a_divergence_vanishes_on_equal_values(law, name):
    pictures = torch.rand(5, 1, 4, 6).round()
    found, p, _ = law("image[1, 4, 6]", f"f(x) ~ g(x) with divergence = {name}", pictures, pictures)
    assert found.item() == pytest.approx(0, abs=1e-5)
    assert torch.autograd.grad(found, p)[0].isfinite().all()


def infonce(p, t):
    scores, partners = F.normalize(p) @ F.normalize(t).T / 0.1, torch.arange(len(p))
    return (F.cross_entropy(scores, partners) + F.cross_entropy(scores.T, partners)) / 2


@pytest.mark.parametrize("pairs", [1, 30, 1000])
@pytest.mark.parametrize("formula", [mmd, infonce])
def test_a_pairwise_loss_is_the_same_in_blocks_of_any_size(law, monkeypatch, formula, pairs):
    monkeypatch.setattr(divergences, "_PAIRS_AT_ONCE", pairs)
    found, p, t = law("real[4]", f"f(x) ~ g(x) with divergence = {formula.__name__}", *torch.randn(2, 7, 4).double())
    losses = found, formula(p, t)
    slopes = [torch.autograd.grad(loss, p, create_graph=True)[0].square().sum() for loss in losses]
    torch.testing.assert_close(*(torch.autograd.grad(slope, (p, t), retain_graph=True) for slope in slopes))
    assert_same(*losses, (p, t))


def test_mmd_leaves_out_the_rows_that_do_not_count():
    p, t = torch.randn(5, 3, requires_grad=True), torch.randn(4, 3)
    counted = torch.tensor([[1.0], [1], [1], [0], [0]]), torch.tensor([[0.0], [1], [1], [1]])
    assert_same(divergences.mmd(p, t, *counted, scales=(0.01, 0.1, 1, 10)).mean(), mmd(p[:3], t[1:]), (p,))


@pytest.mark.parametrize("formula", [mmd, infonce])
def test_a_replayed_step_trains_a_pairwise_loss_in_blocks_as_by_hand(objective, device, monkeypatch, formula):
    monkeypatch.setattr(divergences, "_PAIRS_AT_ONCE", 60)
    theirs = copy.deepcopy(ours := nn.Linear(4, 4))
    text = f"""type X = real[4] source s : X learner f : X -> X
        task T {{ law A on s: f ~ id with divergence = {formula.__name__} }}"""
    trainer = Trainer(objective(text, learners={"f": ours}), 0.1, "sgd")
    optimizer = torch.optim.SGD(theirs.parameters(), 0.1)
    for x in torch.randn(5, 11, 4):
        optimizer.zero_grad()
        (loss := formula(theirs(x), x)).backward()
        optimizer.step()
        torch.testing.assert_close(trainer.step({"s": [x]}).total, loss)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
