"""The maths words, derivatives, row weights and records, against plain PyTorch."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from lossloom.runtime import LossloomError, Trainer, build

HEAD = "type X = real[3] type L = class[3] source s : (X, X, real) learner f : X -> X "


@pytest.mark.parametrize(
    ("written", "formula"),
    [
        *(
            (f"{name}(y)", lambda y, x, r, name=name: getattr(y, name)())
            for name in ("exp", "abs", "square", "sin", "cos", "tanh", "relu")
        ),
        ("log(square(y))", lambda y, x, r: y.square().log()),
        ("sqrt(abs(y))", lambda y, x, r: y.abs().sqrt()),
        ("min(y, x) + max(0.1, y)", lambda y, x, r: y.minimum(x) + y.clamp(min=0.1)),
        ("clamp(y, -0.2, r)", lambda y, x, r: y.clamp(torch.full_like(r, -0.2), r)),
        ("y * above(y, x) * above(r, 0.5)", lambda y, x, r: y * (y > x) * (r > 0.5)),
        ("sum(y) + max(y)", lambda y, x, r: y.sum(1, keepdim=True) + y.amax(1, keepdim=True)),
        ("norm(y) * dot(y, x)", lambda y, x, r: y.norm(dim=1, keepdim=True) * (y * x).sum(1, keepdim=True)),
        ("(y, x) ; max", lambda y, x, r: y.maximum(x)),
    ],
)
def test_a_word_has_its_usual_value_and_gradient(device, written, formula):
    net, a, x, r = nn.Linear(3, 3), torch.randn(5, 3), torch.randn(5, 3), torch.rand(5, 1)
    text = HEAD + f"task T {{ draw a, x, r from s let y = f(a) let z = {written} law A: z ~ 1 }}"
    losses, wanted = build(text=text, learners={"f": net})({"s": [(a, x, r)]}), formula(net(a), x, r)
    torch.testing.assert_close(losses.wires["z"], wanted)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, net.weight) for loss in (losses.total, (wanted - 1).square().mean()))
    )


def test_a_temperature_works_from_logits():
    text = (
        "type L = class[3] source s : (real[3], L) learner f : real[3] -> L "
        "task T { draw x, y from s law A: temper(f(x), 2) ~ y }"
    )
    net, x, y = nn.Linear(3, 3), 400 * torch.randn(6, 3), torch.randint(3, (6,))
    torch.testing.assert_close(
        build(text=text, learners={"f": net})({"s": [(x, y)]}).total, F.cross_entropy(net(x) / 2, y)
    )


HEAT = """source s : (real, real) learner u : (real, real) -> real
task T { draw x, t from s law Heat: gradient(u(x, t), t) ~ gradient(gradient(u(x, t), x), x) law Start: u(x, 0) ~ x }"""


class Field(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))

    def forward(self, x, t):
        return self.net(torch.cat([x, t], 1))


def test_second_derivatives_train_as_by_hand_and_evaluate_without_autograd(device):
    ours, theirs = (net := Field()), copy.deepcopy(net)
    made = build(text=HEAT, learners={"u": ours})
    trainer, optimizer = Trainer(made, 0.1, "sgd"), torch.optim.SGD(theirs.parameters(), 0.1)
    for x, t in torch.rand(4, 2, 7, 1):
        with torch.no_grad():
            measured = made({"s": [(x, t)]}).total
        total = trainer.step({"s": [(x, t)]}).total
        x, t = x.clone().requires_grad_(), t.clone().requires_grad_()
        u_x, u_t = torch.autograd.grad(theirs(x, t).sum(), (x, t), create_graph=True)
        (u_xx,) = torch.autograd.grad(u_x.sum(), x, create_graph=True)
        loss = F.mse_loss(u_t, u_xx) + F.mse_loss(theirs(x, 0 * t), x)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        torch.testing.assert_close((total, measured), (loss, loss))
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_a_derivative_of_something_unrelated_is_refused():
    with pytest.raises(LossloomError, match="doesn't depend on its second"):
        build(text=HEAT.replace("gradient(u(x, t), t)", "gradient(u(x, x), t)"))


def test_a_row_weight_takes_no_gradient():
    net, a, x, r = nn.Linear(3, 3), torch.randn(5, 3), torch.randn(5, 3), torch.rand(5, 1)
    text = HEAD + "task T { draw a, x, r from s law A: f(a) ~ x with weight = r * sum(f(a)) set A with weight = 3 }"
    total, y = build(text=text, learners={"f": net})({"s": [(a, x, r)]}).total, net(a)
    wanted = 3 * ((y - x).square() * r * y.sum(1, keepdim=True).detach()).mean()
    torch.testing.assert_close(*((loss, torch.autograd.grad(loss, net.weight)) for loss in (total, wanted)))


def test_known_tells_a_missing_cell_from_any_zero():
    text = """type L = class[2] source s : (real, L) learner f : () -> real
        task T { draw y, l from s let has, labelled = (known(y), known(l)) law A: f ~ y with weight = has }"""
    y, labels = torch.tensor([0.0, -0.0, torch.nan, 2]), torch.tensor([[1.0, 0], [0, 0], [0, 1], [0, 0]])
    losses = build(text=text)({"s": [(y, labels)]})
    assert [losses.wires[name].flatten().tolist() for name in ("has", "labelled", "y")] == [
        [1, 1, 0, 1],
        [1, 0, 1, 0],
        [0, 0, 0, 2],
    ]


RECORDS = """type Job = class[3] type P = record[age: real, job: Job, member: bit] source s : P learner f : P -> P
task T { draw p from s let q = f(p) let r = P(member = q.member, age = p.age, job = q.job)
law A: q ~ p law B: r.age ~ q.age }"""


class OnTuple(nn.Linear):
    def forward(self, person):
        out = F.linear(torch.cat([person.age, person.job, person.member], 1), self.weight, self.bias)
        return out[:, :1], 50 * out[:, 1:4], out[:, 4]


class OnFields(OnTuple):
    def forward(self, age, job, member):
        out = F.linear(torch.cat([age, job, member], 1), self.weight, self.bias)
        return ((out[:, :1], 50 * out[:, 1:4], out[:, 4]),)


@pytest.mark.parametrize("kind", [OnTuple, OnFields])
@pytest.mark.parametrize(
    "nest",
    [
        lambda fields: fields,
        lambda fields: (fields,),
        lambda fields: (dict(zip(("age", "job", "member"), fields, strict=True)),),
    ],
)
def test_a_record_is_the_sum_of_its_fields(kind, nest):
    net, age, job, member = kind(5, 5), torch.randn(6), torch.randint(3, (6,)), torch.randint(2, (6,)).float()
    losses = build(text=RECORDS, learners={"f": net})({"s": [nest((age, job, member))]})
    out = F.linear(torch.cat([age[:, None], F.one_hot(job, 3), member[:, None]], 1), net.weight, net.bias)
    wanted = (
        F.mse_loss(out[:, 0], age)
        + F.cross_entropy(50 * out[:, 1:4], job)
        + F.binary_cross_entropy_with_logits(out[:, 4], member)
    )
    torch.testing.assert_close((losses.laws["A"], losses.laws["B"]), (wanted, F.mse_loss(out[:, 0], age)))
    torch.testing.assert_close(losses.wires["r"].job, (50 * out[:, 1:4]).softmax(1))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("r.age", "r.agee", "did you mean `age`"),
        ("age = p.age, ", "", "needs its `age`"),
        ("job = q.job", "job = q.age", "field `job`"),
    ],
)
def test_a_wrong_field_is_named(old, new, message):
    with pytest.raises(LossloomError, match=message):
        build(text=RECORDS.replace(old, new))


PICTURES = (
    "type P = image[1, 8, 8] source s : P learner f : P -> P {} task T {{ "
    "draw x from s let y, z = (v(x), v(x)) law A: f(y) ~ z }}"
)


def test_two_views_differ_in_training_and_are_the_picture_in_evaluation():
    made = build(
        text=PICTURES.format(
            'random process v : P -> P = augment(crop = 0.5, shift = 1, rotate = 20, policy = "trivial")'
        )
    )
    draws = {"s": [x := torch.rand(64, 1, 8, 8)]}
    wires = made(draws, step=1).wires
    assert not torch.equal(wires["y"], wires["z"])
    assert 0 <= wires["y"].min() <= wires["y"].max() <= 1
    assert torch.equal(made({"s": [x[:5]]}, step=1).wires["y"], wires["y"][:5])
    assert torch.equal(made.eval()(draws).wires["y"], x)


def test_a_shift_stays_within_its_pixels():
    made, x = (
        build(text=PICTURES.format("random process v : P -> P = augment(shift = 2, always = 1)")),
        torch.zeros(200, 1, 8, 8),
    )
    x[:, :, 4, 4] = 1
    rows = (made.eval()({"s": [x]}).wires["y"].sum(3)[:, 0] * torch.arange(8)).sum(1) - 4
    assert 1.8 < rows.abs().max() <= 2


@pytest.mark.parametrize(
    ("options", "wanted"),
    [("rotate = 90", lambda x: x.rot90(1, (2, 3))), ("shift = [2, 0]", lambda x: F.pad(x, (2, -2)))],
)
def test_a_warp(options, wanted):
    x = torch.rand(3, 1, 8, 8)
    torch.testing.assert_close(
        build(text=PICTURES.format(f"process v : P -> P = warp({options})"))({"s": [x]}).wires["y"], wanted(x)
    )


@pytest.mark.parametrize(
    ("law", "by_hand"),
    [
        ("sigmoid(f(x)) ~ y", lambda logits, y: (logits.sigmoid() - y).square().mean()),
        (
            "sigmoid(100 * f(x)) ~ y with divergence = bce",
            lambda logits, y: F.binary_cross_entropy_with_logits(100 * logits, y),
        ),
    ],
)
def test_sigmoid(objective, law, by_hand):
    ours = objective(f"""type V = real[3] source s : (V, V) learner f : V -> V = mlp(activation = sigmoid)
        task T {{ draw x, y from s law A: {law} }}""")
    (x, y), weights = torch.rand(2, 5, 3), list(ours.parameters())
    total, expected = ours({"s": [(x, y)]}).total, by_hand(ours.learners["f"](x), y)
    total.backward()
    torch.testing.assert_close(total, expected)
    torch.testing.assert_close([weight.grad for weight in weights], torch.autograd.grad(expected, weights))
