import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from lossloom.runtime import LossloomError

HEAD = """type X = real[3] source s : X source t : X
learner f : X -> X = linear() learner g : X -> X = linear() learner h : X -> X = linear()
"""


def gradients(made):
    return {name: weight.grad for name, weight in made.learners.named_parameters()}


def assert_gradients(made, terms):
    """`terms` pairs each hand-written loss with the learners that it trains."""
    found = gradients(made)
    made.zero_grad()
    for loss, names in terms:
        loss.backward(
            inputs=[weight for name in names for weight in made.learners[name].parameters()], retain_graph=True
        )
    torch.testing.assert_close(found, gradients(made))


def test_the_gradient_flows_through_a_learner_that_a_law_does_not_train(objective, device):
    made = objective(
        HEAD + "task T { law A on s: f ; g ; h ~ id with trains = [f, h] "
        "law B on s: f ; g ~ 0 with trains = [g], weight = 3 }"
    )
    f, g, h, x = *(made.learners[name] for name in "fgh"), torch.randn(4, 3)
    losses = made({"s": [x, x]})
    (2 * losses.total).backward()
    a, b = F.mse_loss(h(g(f(x))), x), g(f(x)).square().mean()
    torch.testing.assert_close((losses.laws["B"], losses.total), (b, a + 3 * b))
    assert_gradients(made, [(2 * a, "fh"), (6 * b, "g")])


def test_one_laws_value_also_trains_only_its_own_learners(objective):
    made = objective(
        HEAD + "task T { law A on s: f ; g ~ id with trains = [f] law B on s: f ; g ~ 0 with trains = [g] }"
    )
    x = torch.randn(4, 3)
    made({"s": [x, x]}).laws["A"].backward()
    assert_gradients(made, [(F.mse_loss(made.learners["g"](made.learners["f"](x)), x), "f")])


def test_a_compound_function_scales_each_laws_gradient(objective):
    made = objective(
        HEAD
        + """task T { draw x from s
        law A: g(f(x)) ~ x with trains = [f], weight = 2  law B: g(f(x)) ~ 0 with trains = [g]  law Unused: h(x) ~ x
        objective = log(A) * B + min(1, step / 100) * sqrt(B) - 1 / max(A, 0.01) }"""
    )
    x = torch.randn(4, 3)
    losses = made({"s": [x]}, step=25)
    losses.total.backward()
    y = made.learners["g"](made.learners["f"](x))

    def total(a, b):
        return a.log() * b + 0.25 * b.sqrt() - 1 / a

    a, b = 2 * F.mse_loss(y, x), y.square().mean()
    torch.testing.assert_close(losses.total, total(a, b))
    assert_gradients(made, [(total(a, b.detach()), "f"), (total(a.detach(), b), "g")])


def test_a_used_task_brings_its_objective(objective):
    made = objective(HEAD + "task P { law A on s: f ~ id objective = A ** 2 } task T { use P law B on s: g ~ id }")
    losses = made({"s": [torch.randn(4, 3)]})
    torch.testing.assert_close(losses.total, losses.laws["P.A"] ** 2 + losses.laws["B"])


def test_shared_weights_get_the_gradient_of_every_call(objective):
    f, g = nn.Linear(3, 3), nn.Linear(3, 3)
    g.weight = f.weight
    made = objective(
        HEAD + "task T { law A on s: g ; f ~ id with trains = [f] law B on t: g ~ 0 }", learners={"f": f, "g": g}
    )
    x, y = torch.randn(2, 4, 3)
    made({"s": [x], "t": [y]}).total.backward()
    assert_gradients(made, [(F.mse_loss(f(g(x)), x), "f"), (g(y).square().mean(), "g")])


def test_a_process_is_never_trained_and_runs_in_evaluation_mode(objective):
    fixed = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout(0.5))
    made = objective(HEAD + "process p : X -> X task T { law A on s: f ; p ~ id }", learners={"p": fixed})
    x = torch.randn(4, 3)
    made({"s": [x]}).total.backward()
    assert all(weight.grad is None for weight in fixed.parameters())
    assert (fixed.training, fixed[1].num_batches_tracked) == (True, 0)
    assert_gradients(made, [(F.mse_loss(fixed.eval()(made.learners["f"](x)), x), "f")])


def test_a_parameters_hook_runs_once(objective):
    made = objective(HEAD + "task T { law A on s: f ; g ~ id with trains = [f] }")
    seen = []
    next(made.learners["f"].parameters()).register_hook(seen.append)
    made({"s": [torch.randn(4, 3)]}).total.backward()
    assert len(seen) == 1


@pytest.mark.parametrize("options", ["", "with trains = [g]"])
def test_a_draw_that_needs_a_gradient_gets_it(objective, options):
    made = objective(HEAD + f"task T {{ law A on s: f ; g ~ 0 {options} }}").double()
    x = torch.randn(4, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: made({"s": [x]}).total, x)


def test_each_body_numbers_its_draws_from_zero_in_written_order(objective):
    made = objective(
        HEAD
        + """def noisy(x) { draw n from s return x + n }
        task P { draw first from s law A: f(first) ~ 0 }
        task T { draw unused from s  law B on s: f ~ 0  let y = noisy(unused)  draw last from s  use P }"""
    )
    batches = list(torch.randn(4, 5, 3))
    losses = made({"s": batches})
    torch.testing.assert_close(losses.laws["B"], made.learners["f"](batches[1]).square().mean())
    found = [losses.wires[name] for name in ("y", "last", "P.first")]
    torch.testing.assert_close(found, [batches[0] + batches[2], batches[3], batches[0]])


def test_constants_follow_batches_of_different_sizes(objective):
    made = objective(HEAD + "learner c : () -> X task T { law A on s: f ~ c law B on t: f ~ c + 1 law C: s ; f ~~ t }")
    x, y, f, c = torch.randn(4, 3), torch.randn(7, 3), made.learners["f"], made.learners["c"]()
    losses = made({"s": [x, x], "t": [y, y]})
    torch.testing.assert_close(
        [losses.laws[name] for name in "AB"], [(f(x) - c).square().mean(), (f(y) - c - 1).square().mean()]
    )


def test_a_random_box_is_sampled_at_each_call_and_a_wire_is_copied(objective):
    made = objective(
        HEAD + "random process p : X -> X task T { draw x from s let a = p(x) let b = p(x) law A: f(a - a) ~ b }",
        learners={"p": lambda x: x + torch.randn_like(x)},
    )
    losses = made({"s": [torch.zeros(4, 3)]})
    assert not torch.allclose(losses.wires["a"], losses.wires["b"])
    torch.testing.assert_close(losses.laws["A"], F.mse_loss(made.learners["f"](torch.zeros(4, 3)), losses.wires["b"]))


VAE = """import "std/autoencoder" type X = image[1, 4, 4] type Z = real[2] source s : X
task T { use VAE[X, Z](data = s) set VAE.Autoencoder.Reconstruct with divergence = bce }"""


def test_the_vae_is_the_negative_elbo(objective):
    made, x, codes = objective(VAE), torch.rand(6, 1, 4, 4), []
    made.learners["VAE.dec"].register_forward_pre_hook(lambda module, inputs: codes.append(inputs[0]))
    total = made({"s": [x]}).total
    mean, log_variance = made.learners["VAE.enc"](x).chunk(2, 1)
    divergence = -0.5 * (1 + log_variance - mean**2 - log_variance.exp()).sum()
    likelihood = -F.binary_cross_entropy(made.learners["VAE.dec"](codes[0]), x, reduction="sum")
    torch.testing.assert_close(total, (divergence - likelihood) / 6)


def test_noise_is_a_function_of_the_seed_the_step_and_the_row(objective):
    text = HEAD + "task T { draw x from s let n = X(sample(gaussian[X]([1, 1, 1, 2, 2, 2]))) law A: f(x) ~ n }"

    def noise(seed, step, rows):
        return objective(text, seed=seed)({"s": [torch.zeros(rows, 3)]}, step).wires["n"]

    many = noise(0, 5, 4000)
    torch.testing.assert_close(noise(0, 5, 7), many[:7])
    assert not any(torch.equal(many[:7], other) for other in (noise(1, 5, 7), noise(0, 6, 7)))
    assert not torch.equal(noise(0, None, 7), noise(0, None, 7))
    assert (many.mean().item(), many.var().log().item()) == pytest.approx((1, 2), abs=0.08)


def test_a_mixture_chooses_row_by_row(objective):
    made = objective(HEAD + "source m = mix(s, t, X(9), weights = [3, 1, 0]) task T { draw x from m law A: f(x) ~ x }")
    x = made({"s": [torch.zeros(4000, 3)], "t": [torch.ones(4000, 3)]}).wires["x"]
    assert x.unique(dim=0).tolist() == [[0, 0, 0], [1, 1, 1]]
    assert x.mean().item() == pytest.approx(0.25, abs=0.03)


@pytest.mark.parametrize(("step", "values"), [("m @ s ; plus", [1, 2, 3, 4]), ("m @ m ; plus", [1, 2, 4, 8])])
def test_a_recursive_mixture_has_a_uniform_depth(objective, step, values):
    made = objective(
        HEAD + f"def plus(a, b) = a + b source m : X = mix(X(1), {step}) with depth = 3 "
        "task T { draw x from m law A: f(x) ~ s }"
    )
    found, counts = made({"s": [torch.ones(4000, 3)] * 4}).wires["x"][:, 0].unique(return_counts=True)
    assert found.tolist() == values
    assert counts.tolist() == pytest.approx([1000] * 4, abs=100)


def test_a_watch_is_measured_and_changes_nothing(objective):
    norm = nn.BatchNorm1d(3)
    made = objective(HEAD + "task T { law A on s: f ~ id watch W on t: f ; g ~ id }", learners={"f": norm})
    losses = made({"s": [torch.randn(4, 3)], "t": [torch.randn(4, 3)]})
    losses.total.backward()
    assert (losses.total, norm.num_batches_tracked) == (losses.laws["A"], 1)
    assert losses.laws["W"] > 0
    assert all(weight.grad is None for weight in made.learners["g"].parameters())


def test_labels_become_probabilities(objective):
    made = objective(
        "type L = class[a, b, c] source s : (L, bit) learner f : L -> bit task T { draw y, z from s law A: f(y) ~ z }"
    )
    labels, bits = torch.tensor([2, 0]), torch.tensor([True, False])
    losses = made({"s": [(labels, bits)]})
    assert losses.wires["y"].tolist() == [[0, 0, 1], [1, 0, 0]]
    assert losses.total == made({"s": [(F.one_hot(labels, 3).float(), bits[:, None].float())]}).total


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        ({}, "needs 1 draw of `s`, but got 0"),
        ({"s": [torch.zeros(2, 3)]}, r"needs 2 tensors, \(X, L\), but got 1"),
        ({"s": [(torch.zeros(2, 4), torch.tensor([0, 1]))]}, r"shape \[2, 4\] for `X`"),
        ({"s": [(torch.zeros(2, 3), torch.tensor([0, 2]))]}, "label 2 for `L`"),
        ({"s": [(torch.zeros(2, 3), torch.tensor([0]))]}, "the same rows"),
    ],
)
def test_a_bad_batch_is_named(objective, draws, message):
    made = objective(
        "type X = real[3] type L = class[2] source s : (X, L) learner f : X -> L "
        "task T { draw x, y from s law A: f(x) ~ y }"
    )
    with pytest.raises(LossloomError, match=message):
        made(draws)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.Linear(3, 1), r"`f` is declared `X -> X`, but it returned shape \[4, 1\]"),
        (nn.LSTM(3, 3), "`f` is declared `X -> X`, but it returned Tensor, tuple"),
        (nn.Linear(5, 3), r"calling `f` on \[4, 3\] failed with RuntimeError"),
    ],
)
def test_a_module_that_does_not_fit_its_type_is_named(objective, module, message):
    with pytest.raises(LossloomError, match=r"task\.diag:2:9.*" + message):
        objective(HEAD + "task T { law A on s: f ~ id }", learners={"f": module})({"s": [torch.zeros(4, 3)]})


def test_it_copies_and_loads_like_any_module(objective):
    made, other, draws = objective(VAE), objective(VAE), {"s": [torch.rand(2, 1, 4, 4)]}
    total = made(draws, 0).total
    other.load_state_dict(made.state_dict())
    twin = copy.deepcopy(made)
    nn.init.zeros_(next(made.parameters()))
    assert total == other(draws, 0).total == twin(draws, 0).total != made(draws, 0).total


def test_it_notices_a_swapped_learner_and_a_frozen_parameter(objective):
    made, x = objective(HEAD + "task T { law A on s: f ; g ~ id }"), torch.randn(4, 3)
    made({"s": [x]})
    made.learners["g"] = nn.Tanh()
    assert made({"s": [x]}).total == F.mse_loss(made.learners["f"](x).tanh(), x)
    made.requires_grad_(False)
    assert not made({"s": [x]}).total.requires_grad
