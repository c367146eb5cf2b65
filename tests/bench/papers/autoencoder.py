"""One law over two MLPs, batch 128."""

import torch
from torch.nn.functional import mse_loss

from tests.bench.parts import mlp


def modules():
    return {"enc": mlp(784, 256, 128, 32), "dec": mlp(32, 128, 256, 784)}


def draws():
    return {"rows": [torch.rand(128, 784)]}


def reconstruct(m, d, _=None):
    return mse_loss(m["dec"](m["enc"](d["rows"][0])), d["rows"][0])


LAWS = {"Autoencoder.Reconstruct": reconstruct}
WEIGHTS = {}
TRAINS = {}
PHASES = [["enc", "dec"]]
TUNED = [reconstruct]
