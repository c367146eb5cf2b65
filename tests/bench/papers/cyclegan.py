"""Eight laws over two generators and two discriminators, batch 32."""

import torch
from torch import nn
from torch.nn.functional import l1_loss

from tests.bench.parts import bce, down, up

SIDES = {"right": "left", "left": "right"}


def modules():
    made = {}
    for side in SIDES:
        made[f"to_{side}"] = nn.Sequential(*down(3, 32, 64, 64, kernel=3), *up(64, 64, 32, 3, kernel=3))
        made[f"is_{side}"] = nn.Sequential(*down(3, 32, 64, 64, kernel=3), nn.Flatten(), nn.Linear(1024, 1))
    return made


def draws():
    return {side: [torch.rand(32, 3, 32, 32)] for side in SIDES}


LAWS, WEIGHTS, TRAINS = {}, {}, {}
for side, other in SIDES.items():
    gan, cycle = f"C.{side.title()}", f"C.{other.title()}Cycle.Reconstruct"
    LAWS[f"{gan}.True"] = lambda m, d, s=side: bce(m[f"is_{s}"](d[s][0]), 1)
    LAWS[f"{gan}.Fake"] = lambda m, d, s=side, o=other: bce(m[f"is_{s}"](m[f"to_{s}"](d[o][0])), 0)
    LAWS[f"{gan}.Fool"] = lambda m, d, s=side, o=other: bce(m[f"is_{s}"](m[f"to_{s}"](d[o][0])), 1)
    LAWS[cycle] = lambda m, d, s=side, o=other: l1_loss(m[f"to_{o}"](m[f"to_{s}"](d[o][0])), d[o][0])
    WEIGHTS[cycle] = 10
    TRAINS |= {f"{gan}.True": [f"is_{side}"], f"{gan}.Fake": [f"is_{side}"]}
    # Each Fool law reaches one generator only, so naming both changes nothing and saves a backward pass.
    TRAINS |= {f"{gan}.Fool": ["to_right", "to_left"], cycle: ["to_right", "to_left"]}
PHASES = [["is_left", "is_right"], ["to_right", "to_left"]]


def prepare(m, d):
    real = {side: d[side][0].contiguous(memory_format=torch.channels_last) for side in SIDES}
    return real, {side: m[f"to_{side}"](real[other]) for side, other in SIDES.items()}


def discriminate(m, d, kept):
    real, fake = kept
    return sum(bce(m[f"is_{s}"](real[s]), 1) + bce(m[f"is_{s}"](fake[s].detach()), 0) for s in SIDES)


def generate(m, d, kept):
    real, fake = kept
    return sum(bce(m[f"is_{s}"](fake[s]), 1) + 10 * l1_loss(m[f"to_{o}"](fake[s]), real[o]) for s, o in SIDES.items())


TUNED = [discriminate, generate]
