"""Six laws over four small MLPs, batch 64."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss

from tests.bench.parts import Joined, mlp, one_hot


def modules():
    return {
        "enc": nn.Sequential(nn.Flatten(), *mlp(784, 256, 128, 32)),
        "dec": nn.Sequential(*mlp(32, 128, 256, 784), nn.Sigmoid(), nn.Unflatten(1, (1, 28, 28))),
        "read": mlp(32, 128, 10),
        "edit": Joined(mlp(42, 128, 32)),
    }


def draws():
    x, (y, b, c) = torch.rand(64, 1, 28, 28), torch.randint(10, (3, 64))
    return {"digits": [(x, y)], "targets": [b, c]}


def law(formula):
    def value(m, d):
        def get(x):
            return m["read"](m["enc"](x))

        def put(x, a):
            return m["dec"](m["edit"](m["enc"](x), a if a.is_floating_point() else one_hot(a, 10)))

        return formula(get, put, *d["digits"][0], *d["targets"])

    return value


LAWS = {
    "Autoencoder.Reconstruct": lambda m, d: mse_loss(m["dec"](m["enc"](d["digits"][0][0])), d["digits"][0][0]),
    "Lens.Classify": law(lambda get, put, x, y, b, c: cross_entropy(get(x), y)),
    "Lens.PutGet": law(lambda get, put, x, y, b, c: cross_entropy(get(put(x, b)), b)),
    "Lens.GetPut": law(lambda get, put, x, y, b, c: mse_loss(put(x, get(x).softmax(1)), x)),
    "Lens.Undo": law(lambda get, put, x, y, b, c: mse_loss(put(put(x, b), get(x).softmax(1)), x)),
    "Overwriting.PutPut": law(lambda get, put, x, y, b, c: mse_loss(put(put(x, b), c), put(x, c))),
}
WEIGHTS = {"Lens.Classify": 0.1, "Lens.PutGet": 0.1}
TRAINS = {}
PHASES = [["enc", "dec", "read", "edit"]]


def by_hand(m, d, _):
    (x, y), (b, c) = d["digits"][0], d["targets"]

    def write(z, a):
        return m["dec"](m["edit"](z, a))

    z = m["enc"](x)
    logits = m["read"](z)
    seen, second = logits.softmax(1), one_hot(c, 10)
    edited = m["enc"](write(z, one_hot(b, 10)))
    return (
        mse_loss(m["dec"](z), x)
        + 0.1 * (cross_entropy(logits, y) + cross_entropy(m["read"](edited), b))
        + mse_loss(write(z, seen), x)
        + mse_loss(write(edited, seen), x)
        + mse_loss(write(edited, second), write(z, second))
    )


TUNED = [by_hand]
