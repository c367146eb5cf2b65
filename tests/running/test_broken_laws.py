"""What only the modules or the data can show: a cut gradient, a flat derivative, a value that is not finite."""

import copy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from lossloom.compiler import load_program
from lossloom.compiler.diagnostics import LossloomWarning
from lossloom.runtime import LossloomError, Trainer, build
from lossloom.runtime.apps.cli.training.checks import try_stages
from lossloom.runtime.train.model import Model

pytestmark = pytest.mark.filterwarnings("error::lossloom.compiler.diagnostics.LossloomWarning")


class Layer(nn.Linear):
    """A linear layer, with a function of its result."""

    def __init__(self, after=lambda y: y, width=2):
        super().__init__(width, width)
        self.after = after

    def forward(self, x):
        return self.after(super().forward(x))


def zeroed(module):
    for weight in module.parameters():
        nn.init.zeros_(weight)
    return module


CHAIN = """type X = real[2] source s : X learner f : X -> X = linear() learner g : X -> X = linear()
process p : X -> X task T { draw x from s %s }"""
CUTS = {
    "detach": lambda y: y.detach(),
    "no_grad": torch.no_grad()(lambda y: y * 2),
    "data": lambda y: y.data,
    "numpy": lambda y: torch.from_numpy(y.detach().numpy()),
    "argmax": lambda y: nn.functional.one_hot(y.argmax(1), 2).float(),
    "round": lambda y: y.round() / 2,
    "floor": lambda y: torch.div(y, 2, rounding_mode="floor"),
    "sign": torch.sign,
}


def two_steps(laws, **learners):
    trainer = Trainer(build(text=CHAIN % laws, learners={"p": nn.Identity(), **learners}))
    for x in torch.randn(2, 8, 2):
        trainer.step({"s": [x]})
    return trainer


@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("inside", ["f", "p"])
def test_a_cut_gradient_names_the_learner_and_the_module_that_cuts_it(cut, inside):
    module = Layer(CUTS[cut]) if inside == "f" else CUTS[cut]
    with pytest.warns(LossloomWarning, match=f"`f` gets no gradient from `A`.* inside `{inside}`") as caught:
        two_steps("law A: g(p(f(x))) ~ x", **{inside: module})
    assert [warning.message.diagnostic.span.text for warning in caught] == [inside]


def test_looking_for_a_cut_changes_no_buffer_and_no_random_number():
    f = nn.Sequential(nn.BatchNorm1d(2), nn.Dropout(), Layer(CUTS["detach"]))
    twin, x = copy.deepcopy(f), torch.randn(8, 2)
    trainer = Trainer(build(text=CHAIN % "law A: g(f(x)) ~ x", learners={"f": f}))
    torch.manual_seed(1)
    with pytest.warns(LossloomWarning):
        trainer.step({"s": [x]})
    following = torch.rand(3)
    torch.manual_seed(1)
    twin(x)
    torch.testing.assert_close((f.state_dict(), following), (twin.state_dict(), torch.rand(3)))


def test_a_learner_with_requires_grad_off_is_named_unless_it_is_frozen():
    made = build(text=CHAIN % "law A: g(f(x)) ~ x", learners={"f": Layer().requires_grad_(False)})
    Trainer(made, freeze=["f"])
    with pytest.warns(LossloomWarning, match="`f` gets no gradient.*requires_grad"):
        Trainer(made)


def with_spare_parameter():
    layer = Layer()
    layer.spare = nn.Parameter(torch.ones(1))
    return layer


class Checkpointed(Layer):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=True)


@pytest.mark.parametrize(
    ("laws", "make"),
    [
        ("law A: g(f(x)) ~ x", lambda: zeroed(Layer())),
        ("law A: g(f(x)) ~ x", with_spare_parameter),
        ("law A: g(f(x)) ~ x", lambda: Layer(lambda y: y + (y.round() - y).detach())),
        ("law A: g(f(x)) ~ x", lambda: zeroed(Checkpointed())),
        ("law A: g(x) ~ x law B: f(x) ~ x objective = A + min(1, step / 100) * B", Layer),
        ("law A: g(f(x)) ~ x with weight = above(sum(x), 100) watch W: f(s) ~ s", Layer),
        ("law A: minimize relu(g(f(x)) - 100)", Layer),
    ],
)
def test_a_gradient_that_is_only_zero_for_now_gets_no_warning(laws, make):
    assert sorted(two_steps(laws, g=make()).trained) == ["f", "g"]


def test_train_names_a_law_that_trains_nothing_though_its_learner_learns(write):
    write("def cut(x):\n    return x.detach()", "own.py")
    text = CHAIN.replace("s : X", "s : X = normal()").replace("p : X -> X", 'p : X -> X = python("own.py:cut")')
    program = load_program(write(text % "law A: f(x) ~ x law B: p(f(x)) ~ 0" + " train main = T"))
    with pytest.warns(LossloomWarning, match="`B` trains nothing: the gradient stops inside `p`"):
        try_stages(Model(program, 0, torch.device("cpu")), program.stages)


CURVE = "source s : real learner u : real -> real task T { draw t from s law A: gradient(gradient(u(t), t), t) ~ 1 }"


@pytest.mark.parametrize("activation", [nn.ReLU(), nn.LeakyReLU(), nn.PReLU(), nn.Hardtanh(), None])
def test_a_second_derivative_through_a_piecewise_linear_module(activation):
    learners = {"u": nn.Sequential(nn.Linear(1, 8), activation, nn.Linear(8, 1))} if activation else {}
    with pytest.warns(LossloomWarning, match="second derivative in `A` is zero everywhere"):
        build(text=CURVE, learners=learners)


@pytest.mark.parametrize("activation", [nn.Tanh(), nn.ELU(), nn.Sequential(nn.ReLU(), Layer(torch.square, 8))])
def test_a_curved_module_gets_no_warning_though_its_head_is_zero(activation):
    u = nn.Sequential(nn.Linear(1, 8), activation, zeroed(nn.Linear(8, 1)))
    assert Trainer(build(text=CURVE, learners={"u": u})).step({"s": [torch.rand(4, 1)]}).total == 1


def failure(laws, bad, wire="real", f=None):
    """The error at a step whose first row is `bad`, after enough good steps for a recording."""
    text = f"source s : real learner f : real -> {wire} = linear() task T {{ draw x from s {laws} }}"
    trainer = Trainer(build(text=text, learners={"f": f} if f else {}), lr=1e-6)
    for _ in range(4):
        trainer.step({"s": [torch.tensor([0.5, 0.6])]})
    with pytest.raises(LossloomError, match="at step 4") as caught:
        trainer.step({"s": [torch.tensor([bad, 0.6])]})
    return caught.value.diagnostics[0]


@pytest.mark.parametrize(
    ("laws", "bad", "place", "cause"),
    [
        ("law A: f(x) ~ log(x)", -2.0, "log", "`log` got a negative number, -2"),
        ("law A: f(x) ~ sqrt(x) watch W: f(s) ~ s", -2.0, "sqrt", "`sqrt` got a negative number"),
        ("law A: f(log(x)) ~ 1", 0.0, "log", "`log` got zero"),
        ("law A: f(x) / x ~ 1", 0.0, "f(x) / x", "division by zero"),
        ("law A: f(x) ~ x ** 0.5", -1.0, "x ** 0.5", "root of a negative number"),
        ("law A: f(x) ~ exp(x)", 200.0, "exp", "`exp` overflowed at 200"),
        ("law A: f(x) ~ x * x", 1e15, "A", "`mse` overflowed"),
        ("law A: f(x) ~ 1", torch.inf, "s", "the batch of `s` holds inf"),
        ("law A: f(x) ~ 1", torch.nan, "s", "the batch of `s` holds nan"),
        ("law A: sqrt(square(f(x) * x)) ~ 1", 0.0, "sqrt", "`sqrt` has no finite derivative"),
        ("law A: minimize square(f(x) * (x - 0.6)) objective = log(A)", 0.6, "T", "the objective is -inf"),
        ("law A: minimize square(f(x) * (x - 0.6)) objective = sqrt(A)", 0.6, "T", "gradient of the objective"),
        # The first operation of each makes a value that never reaches the loss or the weights.
        ("law A: f(x) ~ above(log(x), 0) + sqrt(x)", -1.0, "sqrt", "`sqrt` got a negative"),
        ("law A: square(f(x) * x) ** 0.5 + sqrt(relu(f(x) - 99)) ~ 1", 0.0, "square(f(x) * x) ** 0.5", "`**` has no"),
    ],
)
def test_a_value_that_is_not_finite_names_its_operation(device, laws, bad, place, cause):
    user_error = failure(laws, bad)
    assert (user_error.code, user_error.span.text) == ("not-finite", place)
    assert cause in user_error.message


class Root(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(1))

    def forward(self, x):
        return (self.scale * x).sqrt()


@pytest.mark.parametrize(("bad", "cause"), [(-1.0, "`f` returned nan"), (0.0, "derivative of `sqrt` inside `f`")])
def test_a_learner_that_is_not_finite_is_named(device, bad, cause):
    user_error = failure("law A: f(x) ~ 1", bad, f=Root())
    assert cause in user_error.message
    assert user_error.span.text == "f"


def test_weights_that_are_not_finite_are_named():
    f = Layer()
    nn.init.constant_(f.bias, torch.nan)
    with pytest.raises(LossloomError, match="the weights `bias` of `f` are not finite"):
        two_steps("law A: g(f(x)) ~ x", f=f)


@pytest.mark.parametrize("bad", [-0.5, 3.0])
@pytest.mark.parametrize(
    ("wire", "law"),
    [
        ("real", "x + f(x) / 1e9 ~ 1 with divergence = bce"),
        ("real", "x + f(x) / 1e9 ~ 0 with divergence = bce"),
        ("bit", "f(x) ~ bit(x)"),
        ("bit", "f(x) ~ bit(x) with divergence = cross_entropy"),
        ("bit", "f(x) / 1e9 + x ~ 1"),
        ("class[2]", "f(x) / 1e9 + x ~ 1"),
        ("image[1, 2, 2]", "f(x) / 1e9 + x ~ 0.5 with divergence = kl"),
    ],
)
def test_a_probability_outside_the_unit_range_stops_training(device, wire, law, bad):
    user_error = failure(f"law A: {law}", bad, wire)
    assert user_error.code == "out-of-range"
    assert user_error.message.endswith(f"probabilities in [0, 1], but got {bad:g}")


MISSING = """source s : (real, real) learner f : real -> bit = linear()
task T { draw x, y from s let labelled = known(y) law A: %s }"""


@pytest.mark.parametrize("divergence", ["kl", "bce"])
def test_a_missing_target_is_never_out_of_range(divergence):
    trainer = Trainer(build(text=MISSING % f"f(x) ~ bit(y - 1) with divergence = {divergence}"))
    assert trainer.step({"s": [(torch.ones(3), torch.tensor([1, 2, torch.nan]))]}).total.isfinite()


def test_a_missing_value_is_not_blamed():
    trainer = Trainer(build(text=MISSING % "real(f(x)) ~ log(y)"))
    with pytest.raises(LossloomError, match="`log` got a negative number, -3"):
        trainer.step({"s": [(torch.ones(3), torch.tensor([torch.nan, 2, -3]))]})


def test_a_probability_may_be_out_by_rounding():
    text = "source s : bit learner f : bit -> bit task T { law A on s: f ~ id with divergence = bce }"
    assert build(text=text)({"s": [torch.tensor([-1e-7, 0, 1, 1 + 1e-6])]}).total.isfinite()


def test_a_large_batch_from_python_is_refused_by_a_pairwise_loss():
    trainer = Trainer(build(text=CHAIN % "law A: f(x) ~~ x"))
    with pytest.raises(LossloomError, match="at most 16,384 at a time, not 20,000"):
        trainer.step({"s": [torch.zeros(20_000, 2)]})
    with pytest.raises(LossloomError, match="at most 16,384"):
        trainer.objective({"s": [torch.zeros(20_000, 2)]})


@pytest.mark.parametrize(("wire", "activation"), [("class[2]", nn.Softmax(1)), ("bit[2]", nn.Sigmoid())])
def test_a_module_that_returns_probabilities_is_pointed_out(wire, activation):
    text = f"source s : (real[2], {wire}) learner f : real[2] -> {wire} task T {{ draw x, y from s law A: f(x) ~ y }}"
    batch = {"s": [(torch.randn(4, 2), torch.full((4, 2), 0.5))]}
    Trainer(build(text=text, learners={"f": nn.Linear(2, 2)})).step(batch)
    with pytest.warns(LossloomWarning, match="takes logits, so it is applied twice"):
        Trainer(build(text=text, learners={"f": nn.Sequential(nn.Linear(2, 2), activation)})).step(batch)
