"""Eleven laws over one convolutional autoencoder, batch 32."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss

from tests.bench.parts import down, one_hot, up

ATTRIBUTES = {"shape": 1, "colour": 2}


def modules():
    return {
        "enc": nn.Sequential(*down(3, 64, 64, 64, 64, kernel=5), nn.Flatten(), nn.Linear(256, 32)),
        "dec": nn.Sequential(nn.Linear(32, 256), nn.Unflatten(1, (64, 2, 2)), *up(64, 64, 64, 64, 3, kernel=5)),
        **{f"read_{name}": nn.Linear(32, 3) for name in ATTRIBUTES},
        **{f"{name}_offset": nn.Linear(3, 32) for name in ATTRIBUTES},
    }


def draws():
    labels = torch.randint(3, (6, 32))
    return {"scenes": [(torch.rand(32, 3, 32, 32), *labels[:2])], "shapes": [*labels[2:4]], "colours": [*labels[4:]]}


def law(name, formula):
    def value(m, d):
        def get(x):
            return m[f"read_{name}"](m["enc"](x))

        def put(x, a):
            return m["dec"](m["enc"](x) + m[f"{name}_offset"](a if a.is_floating_point() else one_hot(a, 3)))

        scene = d["scenes"][0]
        return formula(get, put, scene[0], scene[ATTRIBUTES[name]], *d[f"{name}s"])

    return value


FORMULAS = {
    "Lens.Classify": lambda get, put, x, y, b, c: cross_entropy(get(x), y),
    "Lens.PutGet": lambda get, put, x, y, b, c: cross_entropy(get(put(x, b)), b),
    "Lens.GetPut": lambda get, put, x, y, b, c: mse_loss(put(x, get(x).softmax(1)), x),
    "Lens.Undo": lambda get, put, x, y, b, c: mse_loss(put(put(x, b), get(x).softmax(1)), x),
    "Overwriting.PutPut": lambda get, put, x, y, b, c: mse_loss(put(put(x, b), c), put(x, c)),
}
LAWS = {
    "Autoencoder.Reconstruct": lambda m, d: mse_loss(m["dec"](m["enc"](d["scenes"][0][0])), d["scenes"][0][0]),
    **{f"{name.title()}s.{key}": law(name, formula) for name in ATTRIBUTES for key, formula in FORMULAS.items()},
}
WEIGHTS = {}
TRAINS = {}
PHASES = [["enc", "dec", "read_shape", "read_colour", "shape_offset", "colour_offset"]]


def by_hand(m, d, _):
    scene, dec = d["scenes"][0], m["dec"]
    x = scene[0].contiguous(memory_format=torch.channels_last)
    z = m["enc"](x)
    total = mse_loss(dec(z), x)
    for name, column in ATTRIBUTES.items():
        read, offset, (b, c) = m[f"read_{name}"], m[f"{name}_offset"], d[f"{name}s"]
        logits = read(z)
        back, second = offset(logits.softmax(1)), offset(one_hot(c, 3))
        edited = m["enc"](dec(z + offset(one_hot(b, 3))))
        total = total + cross_entropy(logits, scene[column]) + cross_entropy(read(edited), b)
        total = total + mse_loss(dec(z + back), x) + mse_loss(dec(edited + back), x)
        total = total + mse_loss(dec(edited + second), dec(z + second))
    return total


TUNED = [by_hand]
