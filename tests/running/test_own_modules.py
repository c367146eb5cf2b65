"""The tuned path on users' modules: it applies where it can, and never changes an answer."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from lossloom.compiler.types import REAL_KIND, shaped
from lossloom.runtime import Trainer
from lossloom.runtime.step.known import Effect
from lossloom.runtime.step.tracing import trace

PRIVATE = random.Random()
SCALE = 2.0


class Custom(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.linear, self.gate, self.body, self.calls = nn.Linear(4, 4), nn.Parameter(torch.zeros(1)), body, 0
        self.register_buffer("seen", torch.zeros(4))
        self.conv, self.attention = nn.Conv2d(1, 1, 3, padding=1), nn.MultiheadAttention(2, 1, batch_first=True)

    def forward(self, x):
        return self.body(self, x)


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, gradient: -gradient)


def counting(m, x):
    m.calls += 1
    return m.linear(x) * m.calls


def partly_untracked(m, x):
    with torch.no_grad():
        scale = m.linear(x)
    return m.linear(x) * scale


def aliased(m, x):
    y = m.linear(x)
    same = y
    y += 1
    return y * same


def attending(m, x):
    tokens = x.view(x.shape[0], 2, 2)
    return m.attention(tokens, tokens, tokens)[0].flatten(1)


def hooked():
    module = nn.Linear(4, 4)
    module.register_forward_hook(lambda module, inputs, output: output - output.mean(0))
    return module


ROWWISE = {
    "layers": lambda: nn.Sequential(
        nn.Linear(4, 8), nn.LeakyReLU(0.1), nn.LayerNorm(8), nn.Linear(8, 4), nn.ReLU(True)
    ),
    "norm in evaluation mode": lambda: nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4).eval(), nn.Dropout(0)),
    "residual": lambda: Custom(lambda m, x: x + m.seen + SCALE * F.gelu(m.linear(x)).softmax(-1)),
    "view after a convolution": lambda: Custom(lambda m, x: m.conv(x.view(-1, 1, 2, 2)).view(x.size(0), -1)),
    "alias": lambda: Custom(aliased),
    "attention": lambda: Custom(attending),
}
OTHERS = {
    "batch norm": lambda: nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)),
    "dropout": lambda: nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5)),
    "softmax over rows": lambda: nn.Sequential(nn.Linear(4, 4), nn.Softmax(0)),
    "attention over rows": lambda: nn.TransformerEncoderLayer(4, 1, 8, dropout=0, batch_first=True),
    "spectral norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4)),
    "writes its input": lambda: nn.Sequential(nn.ReLU(True), nn.Linear(4, 4)),
    "hook": hooked,
    "counter": lambda: Custom(counting),
    "no_grad": lambda: Custom(partly_untracked),
    "custom gradient": lambda: Custom(lambda m, x: Reversed.apply(m.linear(x))),
    "mixing behind a zero": lambda: Custom(lambda m, x: m.linear(x) + m.gate * x.mean(0)),
    "mixing behind a clamp": lambda: Custom(lambda m, x: m.linear(x) / x.abs().max().clamp(min=1)),
    "negative axis": lambda: Custom(lambda m, x: m.linear(x).cumsum(-2)),
    "roll": lambda: Custom(lambda m, x: m.linear(x).roll(1)),
    "flip": lambda: Custom(lambda m, x: m.linear(x).flip(1, 0)),
    "shifting pad": lambda: Custom(lambda m, x: F.pad(m.linear(x), (0, 0, 1, -1))),
    "transposed view": lambda: Custom(lambda m, x: m.linear(x).T.reshape(-1, 4)),
    "batch size": lambda: Custom(lambda m, x: m.linear(x) / x.size(0)),
    "branch on size": lambda: Custom(lambda m, x: m.linear(x) if len(x) == 5 else x),
    "branch on type": lambda: Custom(lambda m, x: m.linear(x - x.mean(0) if isinstance(x, torch.Tensor) else x)),
    "buffer": lambda: Custom(lambda m, x: m.linear(x) + m.seen.add_(1)),
    "torch noise": lambda: Custom(lambda m, x: m.linear(x) + torch.randn(4)),
    "python noise": lambda: Custom(lambda m, x: m.linear(x) * random.random()),
    "private noise": lambda: Custom(lambda m, x: m.linear(x) * PRIVATE.random()),
    "numpy noise": lambda: Custom(lambda m, x: m.linear(x) * np.random.rand()),
}
TASK = """type X = real[4] source s : X learner f : X -> X
task T { draw x from s draw y from s law A: f(x) ~ y law B: f(y) ~ x law C: f(x) ~ 0 }"""


def seed_all():
    for seed in (torch.manual_seed, random.seed, PRIVATE.seed, np.random.seed):
        seed(7)


@pytest.mark.parametrize("name", ROWWISE | OTHERS)
def test_only_a_module_that_treats_rows_alone_is_taken_to(name):
    found = trace((ROWWISE | OTHERS)[name](), (shaped(REAL_KIND, (4,)),), evaluating=False)
    assert (found is not None and found.effect is Effect.ROWWISE) == (name in ROWWISE)


@pytest.mark.parametrize("name", ROWWISE | OTHERS)
def test_training_matches_a_hand_written_loop(objective, device, name):
    ours = (ROWWISE | OTHERS)[name]()
    theirs, batches = copy.deepcopy(ours), torch.randn(5, 2, 5, 4)
    trainer = Trainer(objective(TASK, learners={"f": ours}), lr=0.01, optimizer="sgd")
    seed_all()
    found = [trainer.step({"s": list(pair)}).total for pair in batches]
    seed_all()
    optimizer, wanted = torch.optim.SGD(theirs.parameters(), 0.01), []
    for x, y in batches:
        fx, fy = theirs(x.clone()), theirs(y.clone())
        wanted.append(F.mse_loss(fx, y) + F.mse_loss(fy, x) + fx.square().mean())
        optimizer.zero_grad()
        wanted[-1].backward()
        optimizer.step()
    torch.testing.assert_close((found, ours.state_dict()), (wanted, theirs.state_dict()), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "change",
    [
        lambda module, patch: setattr(module, "body", lambda m, x: m.linear(x - x.mean(0))),
        lambda module, patch: setattr(module, "seen", torch.ones(4)),
        lambda module, patch: patch.setitem(globals(), "SCALE", 5.0),
        lambda module, patch: module.linear.register_forward_hook(lambda module, inputs, output: output.flip(0)),
        lambda module, patch: setattr(module, "linear", nn.BatchNorm1d(4)),
    ],
)
def test_a_change_made_after_planning_is_followed(objective, device, monkeypatch, change):
    module, (x, y) = ROWWISE["residual"](), torch.randn(2, 5, 4)
    trainer = Trainer(objective(TASK, learners={"f": module}))
    for _ in range(4):
        trainer.step({"s": [x, y]})
    change(module, monkeypatch)
    wanted = F.mse_loss(module(x), y)
    torch.testing.assert_close(trainer.step({"s": [x, y]}).laws["A"], wanted)


def test_convolutions_leave_the_layout_of_parameters_and_wires_alone(objective):
    net = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 3, 3, padding=1))
    text = """type P = image[3, 8, 8] source s : P learner f : P -> P process p : P -> real[192]
        task T { draw x from s let y = f(x) law A: p(y) ~ 0 }"""
    made, x = objective(text, learners={"f": net, "p": lambda y: y.view(len(y), -1)}), torch.rand(2, 3, 8, 8)
    wanted = net(x)
    y = Trainer(made).step({"s": [x]}).wires["y"]
    torch.testing.assert_close(y, wanted)
    assert all(tensor.is_contiguous() for tensor in (y, *net.parameters()))
