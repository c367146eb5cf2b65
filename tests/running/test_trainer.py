import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from lossloom.runtime import LossloomError, Trainer
from lossloom.runtime.train.replay import is_in_a_graph

GAN = """import "std/gan" type X = real[2] source real_data : X source noise : X
learner gen : X -> X learner dsc : X -> bit task T { use GAN(data = real_data, noise, gen, dsc) }"""
FIT = """type X = real[2] source s : X learner f : X -> X learner g : X -> X
task T { draw x from s let y = f(x) law Fine: g(x) ~ x law Root: (y * y * x * x) ** 0.5 ~ 1 }"""


def net(outputs):
    return nn.Sequential(nn.Linear(2, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, outputs, bias=False))


@pytest.mark.parametrize("choice", ["adam", torch.optim.Adam, partial(torch.optim.Adam, eps=1e-8), "instance"])
def test_phases_match_a_hand_written_gan(objective, device, choice):
    ours = nn.ModuleDict({"gen": net(2), "dsc": net(1)})
    theirs = copy.deepcopy(ours)
    choice = torch.optim.Adam(ours.parameters(), 0.01) if choice == "instance" else choice
    trainer = Trainer(objective(GAN, learners=ours), 0.01, choice, phases=[["dsc"], ["gen"]], clip=0.5)
    optimizers = {name: torch.optim.Adam(module.parameters(), 0.01) for name, module in theirs.items()}

    def update(name, loss):
        theirs.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(theirs[name].parameters(), 0.5)
        optimizers[name].step()
        return loss

    history = []
    for step, (x, n) in enumerate(torch.randn(6, 2, 16, 2)):
        for optimizer in (*trainer.optimizers, *optimizers.values()):
            optimizer.param_groups[0]["lr"] = 0.01 / (1 + step)
        losses, fake = trainer.step({"real_data": [x], "noise": [n]}), theirs["gen"](n)
        told = update("dsc", F.softplus(-theirs["dsc"](x)).mean() + F.softplus(theirs["dsc"](fake.detach())).mean())
        fooled = update("gen", F.softplus(-theirs["dsc"](fake)).mean())
        history.append((losses, (told + fooled, fooled, fake)))
    for losses, wanted in history:
        torch.testing.assert_close(
            (losses.total, losses.laws["GAN.Fool"], losses.wires["GAN.fake"]), wanted, rtol=1e-3, atol=1e-4
        )
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=1e-3, atol=1e-4)


def test_a_frozen_learner_runs_in_evaluation_mode_and_stays_still(objective, device):
    made = objective(GAN, learners={"gen": net(2), "dsc": net(1)})
    before, trainer, x = copy.deepcopy(made.learners["dsc"]), Trainer(made, freeze=["dsc"]), torch.randn(8, 2)
    for _ in range(5):
        losses = trainer.step({"real_data": [x], "noise": [x]})
    torch.testing.assert_close(made.learners["dsc"].state_dict(), before.state_dict())
    torch.testing.assert_close(losses.laws["GAN.True"], F.softplus(-before.eval()(x)).mean())
    assert trainer.trained == ["gen"]


@pytest.mark.parametrize(
    ("value", "message"), [(torch.nan, "the loss of `Fine`, `Root` is nan"), (0.0, "the gradient of `Root` is not")]
)
def test_a_step_that_is_not_finite_changes_nothing_and_names_its_law(objective, device, value, message):
    made, x = objective(FIT, learners={"f": net(2)}), torch.rand(4, 2) + 1
    twin = copy.deepcopy(made)
    trainer, other = Trainer(made), Trainer(twin)
    for _ in range(4):
        trainer.step({"s": [x]}), other.step({"s": [x]})
    with pytest.raises(LossloomError, match=f"at step 4, {message}"):
        trainer.step({"s": [x.index_fill(0, torch.tensor(0), value)]})
    torch.testing.assert_close(made.state_dict(), twin.state_dict())
    trainer.step({"s": [x]}), other.step({"s": [x]})
    torch.testing.assert_close(made.state_dict(), twin.state_dict())


def test_a_bad_label_is_named_at_any_step(objective, device):
    trainer = Trainer(objective("type L = class[3] source s : L learner f : L -> L task T { law A on s: f ~ id }"))
    for _ in range(4):
        trainer.step({"s": [torch.tensor([0, 1, 2])]})
    with pytest.raises(LossloomError, match="label 3"):
        trainer.step({"s": [torch.tensor([0, 1, 3])]})


def test_steps_count_for_the_objective_and_the_noise(objective, device):
    text = """type X = real[2] source s : X learner f : X -> gaussian[X]
        task T { law A on s: f ; sample ~ id objective = (1 + step) * A }"""
    made, draws = objective(text), {"s": [torch.randn(4, 2)]}
    trainer = Trainer(made)
    for step in range(6):
        wanted = made(draws, step).total
        torch.testing.assert_close(trainer.step(draws).total, wanted)


def test_an_unknown_learner_in_a_phase_is_named(objective):
    with pytest.raises(LossloomError, match="did you mean `dsc`"):
        Trainer(objective(GAN), phases=[["disc"], ["gen"]])


ONE_LAW = "type X = real[4] source s : X learner f : X -> X task T { law Same on s: f ~ id }"


def test_a_weight_is_in_a_graph_while_its_loss_is_held():
    weight = nn.Parameter(torch.ones(2))
    assert not is_in_a_graph(weight)
    loss = (2 * weight).sum()
    loss.backward()
    assert is_in_a_graph(weight)
    del loss
    assert not is_in_a_graph(weight)


def test_a_module_that_is_swapped_in_is_trained(objective, device):
    made, x = objective(ONE_LAW), torch.randn(8, 4)
    trainer = Trainer(made, 0.05)
    for _ in range(4):
        trainer.step({"s": [x]})
    made.learners["f"] = nn.Linear(4, 4)
    losses = [trainer.step({"s": [x]}).total for _ in range(20)]
    assert losses[-1] < losses[0] / 2


def test_a_parameter_that_is_a_strided_view_updates_only_itself(objective, device):
    whole, x, ours = torch.randn(4, 8), torch.randn(8, 4), nn.Linear(4, 4)
    ours.weight, before = nn.Parameter(whole[:, :4]), whole.clone()
    theirs = copy.deepcopy(ours)
    Trainer(objective(ONE_LAW, learners={"f": ours}), 0.1).step({"s": [x]})
    F.mse_loss(theirs(x), x).backward()
    torch.optim.Adam(theirs.parameters(), 0.1).step()
    torch.testing.assert_close((ours.weight, whole[:, 4:]), (theirs.weight, before[:, 4:]))
