"""The measured kernels and the tape give PyTorch's own results."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from lossloom.runtime import Trainer, build
from lossloom.runtime.tune.choices import Choices
from lossloom.runtime.tune.kernels import Kernels
from lossloom.runtime.tune.memory import channels_last


class Always(Choices):
    """Takes the last candidate, which is never PyTorch's default."""

    def run(self, shape, candidates, expected):
        self.made[shape] = list(candidates)[-1]
        return candidates[self.made[shape]]()


def derivatives(function, inputs):
    value = function(*inputs)
    loss = (value * torch.linspace(0, 1, value.numel()).view(value.shape)).tanh().sum()
    first = torch.autograd.grad(loss, inputs, create_graph=True)
    return value, first, torch.autograd.grad(first[0].square().sum(), inputs)


def assert_same(function, inputs):
    inputs = [found.detach().requires_grad_() for found in inputs]
    with Kernels(choices := Always()):
        ours = derivatives(function, inputs)
    for one, other in zip(
        *(torch.utils._pytree.tree_leaves(found) for found in (ours, derivatives(function, inputs))), strict=True
    ):
        assert one.shape == other.shape
        assert (one - other).norm() <= 1e-3 * other.norm() + 1e-4
    return choices.made


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
@pytest.mark.parametrize("shape", [(64, 256), (8, 8, 256)])
def test_a_product_matches_to_second_order(shape):
    assert assert_same(F.linear, [torch.randn(shape) / 16, torch.randn(200, 256), torch.randn(200)])


@pytest.mark.parametrize("terms", [100, 255, 384, 784])
def test_a_forward_product_keeps_every_bit(terms):
    inputs = torch.randn(256, terms), torch.randn(500, terms), torch.randn(500)
    with Kernels(Choices()):
        ours = F.linear(*inputs)
    assert torch.equal(ours, F.linear(*inputs))


@settings(max_examples=40)
@given(
    st.integers(1, 6),
    st.integers(1, 3),
    st.integers(0, 3),
    st.sampled_from([1, 3, 8]),
    st.sampled_from([2, 20]),
    st.booleans(),
    st.integers(0, 2),
    st.booleans(),
)
def test_any_convolution_matches_to_second_order(kernel, stride, padding, narrow, wide, transposed, extra, has_bias):
    torch.manual_seed(0)
    picture = channels_last(
        torch.randn(2**14 // (inputs := wide if transposed else narrow) // 200 + 1, inputs, 13, 16 + extra) / 4
    )
    weight, bias = (
        torch.randn(wide, narrow, kernel, kernel) / 4,
        [torch.randn(narrow if transposed else wide)] * has_bias,
    )
    if transposed:
        assert_same(
            lambda x, w, b=None: F.conv_transpose2d(x, w, b, stride, padding, extra % stride), [picture, weight, *bias]
        )
    else:
        assert_same(lambda x, w, b=None: F.conv2d(x, w, b, stride, padding), [picture, weight, *bias])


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


def test_a_replay_gives_the_bits_of_the_step_that_it_recorded():
    calls, results, modules = [], [], {"f": Busy(), "g": nn.Conv2d(2, 4, 1)}
    batches = [torch.rand(rows, 2, 4, 4) for rows in (6, 6, 3, 6, 3)]
    for without in ((), ("tape",)):
        own = copy.deepcopy(modules) | {"p": lambda x: calls.append(1) or x * len(calls) % 1}
        trainer = Trainer(
            build(text=TASK, learners=own, seed=0, without=["kernels", *without]), phases=[["g"], ["f"]], clip=0.1
        )
        torch.manual_seed(1)
        calls.clear()
        losses = [trainer.step({"s": [x]}) for x in batches]
        results.append(
            (
                [(found.total, found.wires["x"], found.wires["y"]) for found in losses],
                trainer.objective.state_dict(),
                len(calls),
            )
        )
        (stepper, *_) = trainer._steppers.values()
        assert bool(without) != all([stepper._update._gradients._tapes, *stepper._update._gradients._tapes.values()])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


def test_a_hook_that_is_added_later_still_sees_its_gradient():
    made, x = build(text="source s : real learner f : real -> real task T { law A on s: f ~ id }"), torch.randn(4, 1)
    trainer, seen = Trainer(made), []
    for _ in range(3):
        trainer.step({"s": [x]})
    next(made.parameters()).register_hook(seen.append)
    trainer.step({"s": [x]})
    assert len(seen) == 1


def test_bfloat16_is_near_full_precision():
    text, x = "source s : real[64] learner f : real[64] -> real[64] task T { law A on s: f ~ id }", torch.randn(32, 64)
    full, low = (Trainer(build(text=text, seed=0), precision=precision) for precision in ("fp32", "bf16"))
    for _ in range(5):
        exact, rough = (trainer.step({"s": [x]}).total for trainer in (full, low))
    assert rough.dtype == torch.float32
    assert 0 < abs(exact - rough) < 0.02 * exact
