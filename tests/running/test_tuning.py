"""The measured kernels give PyTorch's own results."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from lossloom.runtime import Trainer, build
from lossloom.runtime.train.optimizers import take_step
from lossloom.runtime.tune.choices import Choices
from lossloom.runtime.tune.kernels import Kernels
from lossloom.runtime.tune.memory import channels_last


class Always(Choices):
    """Takes the last candidate, which is never PyTorch's default."""

    def decide(self, subject, names, measure):
        return self.made.setdefault(subject, list(names)[-1])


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


@given(st.lists(st.integers(1, 20), min_size=4, max_size=4), st.permutations(range(4)), st.booleans(), st.booleans())
def test_a_copy_in_another_layout_is_pytorchs_own(shape, order, is_matrix, to_channels_last):
    tensor = torch.randn(shape).permute(order)
    tensor = tensor.flatten(0, 2).T if is_matrix else tensor
    layout = torch.channels_last if to_channels_last and not is_matrix else torch.contiguous_format
    with Kernels(Choices()):
        ours = tensor.clone(memory_format=layout)
    assert torch.equal(ours, tensor)
    assert ours.is_contiguous(memory_format=layout)
    assert ours.data_ptr() != tensor.data_ptr()


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW])
def test_the_direct_adam_step_is_the_optimizers_own(kind):
    results, gradients = [], torch.randn(5, 3, 7)
    for step in (kind.step, take_step):
        weights = [nn.Parameter(torch.ones(7)) for _ in range(3)]
        optimizer = kind(weights, 0.1, (0.5, 0.9), weight_decay=0.2, fused=True)
        for number, found in enumerate(gradients):
            for at, (weight, gradient) in enumerate(zip(weights, found, strict=True)):
                weight.grad = None if at == number else gradient.clone()
            step(optimizer)
        results.append((weights, optimizer.state_dict()["state"]))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_bfloat16_is_near_full_precision():
    text, x = "source s : real[64] learner f : real[64] -> real[64] task T { law A on s: f ~ id }", torch.randn(32, 64)
    full, low = (Trainer(build(text=text, seed=0), precision=precision) for precision in ("fp32", "bf16"))
    for _ in range(5):
        exact, rough = (trainer.step({"s": [x]}).total for trainer in (full, low))
    assert rough.dtype == torch.float32
    assert 0 < abs(exact - rough) < 0.02 * exact
