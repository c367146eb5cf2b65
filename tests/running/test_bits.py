"""`bit[n, ...]`, against hand-written PyTorch."""

import json
from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from lossloom.compiler import LossloomError
from lossloom.compiler.reason.decide import decide
from lossloom.compiler.reason.text import verdict_name
from lossloom.runtime.ops.reductions import bit_agreement

TAGS = """type Tags = bit[{}] source s : (real[4], Tags) learner f : real[4] -> Tags
task T {{ draw x, y from s law A: {} }}"""


def bce(logits, target):
    return F.binary_cross_entropy_with_logits(logits, target, reduction="none")


LAWS = {
    "f(x) ~ y": lambda z, y: bce(z, y).mean(),
    "f(x) ~ y with reduce = sum": lambda z, y: bce(z, y).sum() / len(y),
    "f(x) ~ y with divergence = kl": lambda z, y: (bce(z, y) - F.binary_cross_entropy(y, y, reduction="none")).mean(),
    "f(x) ~ y with divergence = cross_entropy": lambda z, y: bce(z, y).mean(),
    "f(x) ~ y with divergence = mse": lambda z, y: F.mse_loss(z.sigmoid(), y),
    "f(x) ~ 1": lambda z, y: -F.logsigmoid(z).mean(),
    "f(x) ~ argmax(y)": lambda z, y: bce(z, y.round()).mean(),
    "temper(f(x), 2) ~ y": lambda z, y: bce(z / 2, y).mean(),
    "minimize entropy(f(x))": lambda z, y: bce(z, z.sigmoid()).sum() / len(y),
}


@pytest.mark.parametrize("shape", [(3,), (2, 3)])
@pytest.mark.parametrize("law", LAWS)
def test_values_and_gradients(objective, law, shape):
    x, y = torch.randn(5, 4), torch.rand(5, *shape)
    ours = nn.Sequential(nn.Linear(4, y[0].numel()), nn.Unflatten(1, shape))
    theirs = deepcopy(ours)
    total = objective(TAGS.format(", ".join(map(str, shape)), law), learners={"f": ours})({"s": [(x, y)]}).total
    expected = LAWS[law](theirs(x), y)
    total.backward()
    expected.backward()
    torch.testing.assert_close(total, expected)
    torch.testing.assert_close(ours[0].weight.grad, theirs[0].weight.grad)


def test_a_missing_bit_adds_no_loss(objective):
    x, y, f = torch.randn(5, 4), torch.rand(5, 3).round(), nn.Linear(4, 3)
    gappy = y.clone()
    gappy[0], gappy[1, 2] = torch.nan, torch.nan
    text = TAGS.format(3, "f(x) ~ y watch K: known(y) ~ 1")
    loss = objective(text, learners={"f": f})({"s": [(x, gappy)]}).laws["A"]
    torch.testing.assert_close(loss, (bce(f(x), y) * gappy.isfinite()).mean())


def test_accuracy_is_the_share_of_the_known_bits():
    model, target, known = torch.tensor([[[0.9, 0.2, 0.6, 0.7]], [[1, 0, 0, 0]], [[1, 1, 1, 0]]])
    assert bit_agreement(model, target, known).item() == pytest.approx(2 / 3)


def test_the_commands_take_it(cli, write):
    path = write("""type Tags = bit[2, 3] source s : Tags = uniform() learner f : Tags -> Tags = linear()
        task T { law A on s: f ~ id } train main = T with steps = 60, optimizer = adam(lr = 0.1)""")
    assert "BCE(f(" in cli("explain", path).output
    cli("render", path, "-o", "tags.svg")
    assert "Tags = bit[2, 3]" in path.with_name("tags.svg").read_text("utf-8")
    cli("train", path, "--out", "run")
    assert json.loads(cli("eval", "run", "--json").stdout)["laws"]["A"]["accuracy"] == 1


@pytest.mark.parametrize(
    "text", ["type T = bit[0]", "type T = bit[2.5]", 'source s : (image[1, 8, 8], bit[3]) = images("x")']
)
def test_what_is_refused(program, text):
    with pytest.raises(LossloomError, match=r"is not a type|gives an image"):
        program(text)


@pytest.mark.parametrize("claim", ["on s: f ; f ~ id", "on s: argmax ~ 1", "on s: f ~~ id"])
def test_the_prover_does_not_take_them_for_one_bit(program, claim):
    loaded = program(f"""source s : bit[3] = uniform() learner f : bit[3] -> bit[3]
        task T {{ law A on s: f ~ id claim C {claim} }}""")
    task = loaded.task()
    assert verdict_name(decide(task, task.claims[0], 5)) == "unknown"
