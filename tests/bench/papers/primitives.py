"""Eight laws, each training one of eight sibling MLPs, batch 32."""

import torch
from torch import nn
from torch.nn.functional import mse_loss

from tests.bench.parts import down, mlp

OPERATIONS = {
    "right": lambda x: x.roll(20, 3),
    "left": lambda x: x.roll(-20, 3),
    "up": lambda x: x.roll(-20, 2),
    "down": lambda x: x.roll(20, 2),
    "mirror": lambda x: x.flip(3),
    "flip": lambda x: x.flip(2),
    "turn": lambda x: x.transpose(2, 3),
    "invert": lambda x: 1 - x,
}


class Operation(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.name = name

    def forward(self, x):
        return OPERATIONS[self.name](x)


def modules():
    return {
        "enc": nn.Sequential(*down(1, 8, 16, 16, 16, kernel=3), nn.Flatten()),
        **{name: Operation(name) for name in OPERATIONS},
        **{f"net_{name}": mlp(256, 256, 256) for name in OPERATIONS},
    }


def draws():
    return {"glyphs": [torch.rand(32, 1, 64, 64)]}


def commute(name):
    return lambda m, d: mse_loss(m[f"net_{name}"](m["enc"](d["glyphs"][0])), m["enc"](m[name](d["glyphs"][0])))


LAWS = {f"{name.title()}.Commute": commute(name) for name in OPERATIONS}
WEIGHTS = {}
TRAINS = {}
PHASES = [[f"net_{name}" for name in OPERATIONS]]


def by_hand(m, d, _):
    x = d["glyphs"][0]
    with torch.no_grad():
        z, targets = m["enc"](x), {name: m["enc"](m[name](x)) for name in OPERATIONS}
    return sum(mse_loss(m[f"net_{name}"](z), target) for name, target in targets.items())


TUNED = [by_hand]
