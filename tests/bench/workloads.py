"""Training steps written twice: as a task, and by hand as a careful engineer would."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F


class Workload(NamedTuple):
    task: str
    modules: Callable
    draws: Callable
    # For each phase, its learners and its loss. A loss may leave values in `kept` for the next.
    phases: list[tuple[list[str], Callable]]


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, x):
        return x + self.down(F.gelu(self.up(self.norm(x))))


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.qkv, self.block, self.out = (
            nn.Linear(16, 64),
            nn.Linear(64, 192),
            Residual(64),
            nn.Linear(64, 32),
        )

    def forward(self, x):
        tokens = self.embed(x)
        q, k, v = self.qkv(tokens).view(x.shape[0], 24, 3, 4, 16).permute(0, 2, 3, 1, 4).unbind(1)
        tokens = tokens + F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        return self.out(self.block(tokens).mean(1))


class Gated(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.norm, self.local = nn.GroupNorm(4, channels), nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        self.mix = nn.Conv2d(channels, 2 * channels, 1)

    def forward(self, x):
        value, gate = self.mix(self.local(self.norm(x))).chunk(2, 1)
        return x + value * gate.sigmoid()


def gated_modules():
    return {
        "enc": nn.Sequential(nn.Conv2d(3, 20, 3, 2, 1), Gated(20), nn.SiLU(), nn.Conv2d(20, 4, 3, padding=1)),
        "dec": nn.Sequential(
            nn.Conv2d(4, 20, 3, padding=1), Gated(20), nn.Upsample(scale_factor=2), nn.Conv2d(20, 3, 3, padding=1)
        ),
    }


def settle(m, d, kept):
    code = m["enc"](x := d["pictures"][0])
    again = m["dec"](code)
    return F.l1_loss(again, x) + F.mse_loss(m["enc"](again), code)


def cycle(m, d, kept):
    a, b = d["a"][0], d["b"][0]
    there = m["f"](a)
    return F.mse_loss(m["g"](there), a) + F.mse_loss(m["f"](m["g"](b)), b) + F.mse_loss(there, b)


def tell(m, d, kept):
    kept["fake"] = m["gen"](d["noise"][0])
    return F.softplus(-m["dsc"](d["pictures"][0])).mean() + F.softplus(m["dsc"](kept["fake"].detach())).mean()


def agree(m, d, kept):
    one, other, label = d["views"][0]
    code = m["enc"](one)
    return F.cross_entropy(m["head"](code), label) + F.mse_loss(code, m["enc"](other))


def conv_modules():
    def block(layer, a, b):
        return layer(a, b, 4, 2, 1, bias=False), nn.BatchNorm2d(b), nn.LeakyReLU(0.2)

    up = [*block(nn.ConvTranspose2d, 48, 24), nn.ConvTranspose2d(24, 3, 4, 2, 1), nn.Sigmoid()]
    return {
        "gen": nn.Sequential(nn.Linear(20, 48 * 36), nn.Unflatten(1, (48, 6, 6)), *up),
        "dsc": nn.Sequential(*block(nn.Conv2d, 3, 24), *block(nn.Conv2d, 24, 48), nn.Flatten(), nn.Linear(48 * 36, 1)),
    }


def residual_cycle(width, rows):
    return Workload(
        f"""type X = real[{width}] source a : X source b : X learner f : X -> X learner g : X -> X
        task T {{ draw x from a draw y from b law A: g(f(x)) ~ x law B: f(g(y)) ~ y law C: f(x) ~ y }}""",
        lambda: {name: nn.Sequential(Residual(width), Residual(width)) for name in "fg"},
        lambda: {name: [torch.randn(rows, width)] for name in "ab"},
        [(["f", "g"], cycle)],
    )


WORKLOADS = {
    "tiny residual": residual_cycle(8, 8),
    "wide residual": residual_cycle(384, 200),
    "batch-norm GAN": Workload(
        """import "std/gan" type P = image[3, 24, 24] type N = real[20] source pictures : P source noise : N
        learner gen : N -> P learner dsc : P -> bit task T { use GAN(data = pictures, noise, gen, dsc) }""",
        conv_modules,
        lambda: {"pictures": [torch.rand(48, 3, 24, 24)], "noise": [torch.randn(48, 20)]},
        [(["dsc"], tell), (["gen"], lambda m, d, kept: F.softplus(-m["dsc"](kept["fake"])).mean())],
    ),
    "gated convolutions": Workload(
        """type P = real[3, 40, 40] type Z = real[4, 20, 20] source pictures : P
        learner enc : P -> Z learner dec : Z -> P
        task T { draw x from pictures law A: dec(enc(x)) ~ x with divergence = l1 law B: enc(dec(enc(x))) ~ enc(x) }""",
        gated_modules,
        lambda: {"pictures": [torch.rand(12, 3, 40, 40)]},
        [(["enc", "dec"], settle)],
    ),
    "attention": Workload(
        """type X = real[24, 16] type Z = real[32] type L = class[7] source views : (X, X, L)
        learner enc : X -> Z learner head : Z -> L
        task T { draw a, b, y from views law Read: head(enc(a)) ~ y law Agree: enc(a) ~ enc(b) }""",
        lambda: {"enc": Attending(), "head": nn.Linear(32, 7)},
        lambda: {"views": [(*torch.randn(2, 40, 24, 16), torch.randint(7, (40,)))]},
        [(["enc", "head"], agree)],
    ),
}
