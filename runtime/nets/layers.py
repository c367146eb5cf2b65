"""The parts that the built-in networks share."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

ACTIVATIONS = {
    "relu": nn.ReLU,
    "leaky_relu": lambda: nn.LeakyReLU(0.2),
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "elu": nn.ELU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "softplus": nn.Softplus,
}


class Port(NamedTuple):
    """The type of one sample on a wire.

    An image is kept within [0, 1], a text has a `tokenizer`, and a class may name `labels`.
    """

    shape: tuple[int, ...]
    is_image: bool = False
    tokenizer: str = ""
    is_discrete: bool = False
    labels: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_picture(self) -> bool:
        return len(self.shape) == 3


class Style(NamedTuple):
    """The activation, normalisation and dropout of a network's hidden layers."""

    activation: str = "relu"
    norm: str = "none"
    dropout: float = 0.0

    def after(self, width: int, spatial: bool = False) -> list[nn.Module]:
        """The layers that follow a hidden layer of this width."""
        layers: list[nn.Module] = []
        if self.norm == "batch":
            layers.append(nn.BatchNorm2d(width) if spatial else nn.BatchNorm1d(width))
        elif self.norm != "none":
            layers.append(nn.GroupNorm(math.gcd(8, width), width) if spatial else nn.LayerNorm(width))
        layers.append(ACTIVATIONS[self.activation]())  # type: ignore[operator]
        return [*layers, nn.Dropout(self.dropout)] if self.dropout else layers


def hidden_layers(widths: Sequence[int], style: Style) -> nn.Sequential:
    layers: list[nn.Module] = []
    for in_features, out_features in pairwise(widths):
        layers += [nn.Linear(in_features, out_features), *style.after(out_features)]
    return nn.Sequential(*layers)


def bounded(port: Port) -> list[nn.Module]:
    """The layers that keep an output in its range: a sigmoid for an image, and otherwise none."""
    return [nn.Sigmoid()] if port.is_image else []


def linear_head(width: int, port: Port, bias: bool = True) -> nn.Sequential:
    shaped = [nn.Unflatten(1, port.shape)] if len(port.shape) > 1 else []
    return nn.Sequential(nn.Linear(width, port.size, bias), *bounded(port), *shaped)


def side_by_side(wires: Sequence[Tensor]) -> Tensor:
    return torch.cat(wires, 1) if len(wires) > 1 else wires[0]  # type: ignore[arg-type]


def one_or_all(wires: Sequence[Tensor]) -> Tensor | tuple[Tensor, ...]:
    return tuple(wires) if len(wires) > 1 else wires[0]
