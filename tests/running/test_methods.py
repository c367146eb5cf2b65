"""Each pattern of an everyday method gives the loss and the gradients of its usual hand-written form."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from lossloom.runtime import Trainer, build

TYPES = "type X = real[4] type Z = real[3] type Y = class[3] source x : X source xy : (X, Y) source t : real "


def net(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 8), nn.Tanh(), nn.Linear(8, outputs))


class Views(nn.Module):
    """A random process that hands out known views in turn."""

    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x + 0.3 * self.calls * x.roll(1, 1)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, upstream):
        return -0.3 * upstream


def check(file, text, modules, draws, by_hand, value=None):
    """`by_hand` gives a loss whose gradient is the wanted one, and `value` reads the same number from the laws."""
    theirs = copy.deepcopy(modules)
    losses = build(text=f'import "std/{file}" {TYPES} {text}', learners=modules)(draws)
    losses.total.backward()
    (wanted := by_hand(**theirs)).backward()
    torch.testing.assert_close(value(losses.laws) if value else losses.total, wanted)
    for name, module in modules.items():
        for ours, other in zip(module.parameters(), theirs[name].parameters(), strict=True):
            torch.testing.assert_close(*(torch.zeros_like(w) if w.grad is None else w.grad for w in (ours, other)))


@pytest.fixture
def batch():
    return torch.randn(6, 4), torch.randint(3, (6,)), torch.randn(6, 4)


def test_distillation(batch):
    x, y, _ = batch

    def by_hand(teacher, student):
        soft = F.kl_div((student(x) / 4).log_softmax(1), (teacher(x).detach() / 4).softmax(1), reduction="batchmean")
        return 0.9 * 16 * soft + 0.1 * F.cross_entropy(student(x), y)

    text = "process teacher : X -> Y learner student : X -> Y task T { use Distillation(data = xy, teacher, student) }"
    check("distillation", text, {"teacher": net(4, 3), "student": net(4, 3)}, {"xy": [(x, y)]}, by_hand)


def test_domain_adversarial_training(batch):
    x, y, u = batch

    def by_hand(enc, cls, dsc):
        placed = F.softplus(dsc(Reversed.apply(enc(x)))).mean() + F.softplus(-dsc(Reversed.apply(enc(u)))).mean()
        return F.cross_entropy(cls(enc(x)), y) + placed

    text = """learner enc : X -> Z learner cls : Z -> Y learner dsc : Z -> bit
        task T { use DomainAdversarial(labelled = xy, unlabelled = x, enc, cls, dsc, strength = 0.3) as D }"""
    modules = {"enc": net(4, 3), "cls": net(3, 3), "dsc": net(3, 1)}
    check(
        "adaptation",
        text,
        modules,
        {"xy": [(x, y)], "x": [u]},
        by_hand,
        lambda laws: laws["D.Classify"] + laws["D.Place"],
    )


def test_fixmatch(batch):
    x, y, u = batch

    def by_hand(cls, weak, strong):
        sure, guess = cls(weak(u)).softmax(1).detach().max(1)
        assert 0 < (sure > 0.42).sum() < 6
        return (
            F.cross_entropy(cls(weak(x)), y)
            + (F.cross_entropy(cls(strong(u)), guess, reduction="none") * (sure > 0.42)).mean()
        )

    text = """learner cls : X -> Y process weak : X -> X process strong : X -> X
        task T { use FixMatch(labelled = xy, unlabelled = x, weak, strong, cls, threshold = 0.42) }"""
    check(
        "adaptation",
        text,
        {"cls": net(4, 3), "weak": nn.Tanh(), "strong": nn.ReLU()},
        {"xy": [(x, y)], "x": [u]},
        by_hand,
    )


def test_simclr(batch):
    def by_hand(enc, view):
        scores = F.normalize(enc(view(batch[0]))) @ F.normalize(enc(view(batch[0]))).T / 0.1
        return (F.cross_entropy(scores, torch.arange(6)) + F.cross_entropy(scores.T, torch.arange(6))) / 2

    text = "learner enc : X -> Z random process view : X -> X task T { use SimCLR(data = x, view, enc) }"
    check("contrastive", text, {"enc": net(4, 3), "view": Views()}, {"x": [batch[0]]}, by_hand)


@pytest.mark.parametrize("loop", ["trainer", "own"])
def test_byol_and_its_moving_copy(batch, loop):
    text = f"""import "std/contrastive" {TYPES} learner online : X -> Z learner predict : Z -> Z random process view : X
    -> X
        process target : X -> Z = ema(online, decay = 0.9) task T {{ use BYOL(data = x, view, online, target, predict)
        }}"""
    ours = {"online": net(4, 3), "predict": net(3, 3), "view": Views()}
    online, predict, view = copy.deepcopy(ours).values()
    target, made, x = copy.deepcopy(online), build(text=text, learners=ours), batch[0]
    trainer, optimizer = Trainer(made, 0.5, "sgd"), torch.optim.SGD([*online.parameters(), *predict.parameters()], 0.5)
    for _ in range(4):
        if loop == "trainer":
            total = trainer.step({"x": [x]}).total
        else:
            made.zero_grad()
            (total := made({"x": [x]}).total).backward()
            trainer.optimizers[0].step()
        one, other = view(x), view(x)
        pairs = ((one, other), (other, one))
        loss = sum(
            (F.normalize(predict(online(a))) - F.normalize(target(b).detach())).square().sum(1).mean() for a, b in pairs
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for slow, fast in zip(target.parameters(), online.parameters(), strict=True):
            slow.data = 0.9 * slow.data + 0.1 * fast.data
        torch.testing.assert_close(total, loss)


def test_triplet_loss():
    rows = tuple(torch.randn(3, 6, 4))
    text = "source triplets : (X, X, X) learner enc : X -> Z task T { use Triplet(triplets, enc, margin = 0.2) }"
    check(
        "contrastive",
        text,
        {"enc": net(4, 3)},
        {"triplets": [rows]},
        lambda enc: F.triplet_margin_loss(*map(enc, rows), margin=0.2, eps=0),
    )


def test_vq_vae(batch):
    text = (
        "learner enc : X -> Z learner book : Z -> Z = codebook(size = 5) learner "
        "dec : Z -> X task T { use VQVAE(data = x, enc, book, dec) }"
    )
    x, book = batch[0], build(text=f'import "std/autoencoder" {TYPES} {text}').learners["book"]

    def by_hand(enc, book, dec):
        z = enc(x)
        entry = book.entries[torch.cdist(z, book.entries).argmin(1)]
        return (
            F.mse_loss(dec(z + (entry - z).detach()), x)
            + F.mse_loss(entry, z.detach())
            + 0.25 * F.mse_loss(z, entry.detach())
        )

    check("autoencoder", text, {"enc": net(4, 3), "book": book, "dec": net(3, 4)}, {"x": [x]}, by_hand)


def test_wgan_with_gradient_penalty(batch):
    (x, _, n), t = batch, torch.rand(6, 1)

    def by_hand(gen, critic):
        between = torch.lerp(x, (fake := gen(n)).detach(), t).requires_grad_()
        (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
        fooled = -copy.deepcopy(critic)(fake).mean()
        return critic(fake.detach()).mean() - critic(x).mean() + 10 * (slope.norm(dim=1) - 1).square().mean() + fooled

    text = (
        "source n : X learner gen : X -> X learner critic : X -> real task T { "
        "use WGAN(data = x, noise = n, blends = t, gen, critic) }"
    )
    check("gan", text, {"gen": net(4, 4), "critic": net(4, 1)}, {"x": [x], "n": [n], "t": [t]}, by_hand)


def test_diffusion(batch):
    (x, _, e), t = batch, torch.rand(6, 1)

    def by_hand(denoise):
        kept = (t * torch.pi / 2).cos().square()
        return F.mse_loss(denoise(kept.sqrt() * x + (1 - kept).sqrt() * e, t), e)

    text = (
        "source e : X learner denoise : (X, real) -> X task T { use "
        "Diffusion(data = x, noise = e, times = t, denoise) }"
    )
    check("diffusion", text, {"denoise": nn.Bilinear(4, 1, 4)}, {"x": [x], "e": [e], "t": [t]}, by_hand)


def test_equivariance(batch):
    text = "learner f : X -> Z task T { use Equivariance(data = x, on_input = -1 * id, on_output = -1 * id, net = f) }"
    check("equivariance", text, {"f": net(4, 3)}, {"x": [batch[0]]}, lambda f: F.mse_loss(f(-batch[0]), -f(batch[0])))


def test_the_vae_example_is_the_negative_elbo():
    made, x = build("vae"), torch.rand(5, 1, 28, 28)
    seen = []
    made.learners["dec"].register_forward_hook(lambda module, inputs, output: seen.append(output))
    total = made({"digits": [x]}).total
    mean, log_variance = made.learners["enc"](x).chunk(2, 1)
    kl = torch.distributions.kl_divergence(
        torch.distributions.Normal(mean, (log_variance / 2).exp()), torch.distributions.Normal(0, 1)
    )
    torch.testing.assert_close(total, (F.binary_cross_entropy(seen[0], x, reduction="sum") + kl.sum()) / 5)
