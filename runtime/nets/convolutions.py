"""Convolutions that halve a picture, and the transposed ones that undo them exactly, at any size."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import nn

from lossloom.runtime.nets.layers import Port, Style, bounded


class Halving(NamedTuple):
    kernel: int
    padding: int
    before: tuple[int, ...]

    @property
    def after(self) -> tuple[int, ...]:
        return tuple((side + 2 * self.padding - self.kernel) // 2 + 1 for side in self.before)

    def down(self, inputs: int, outputs: int) -> nn.Module:
        return nn.Conv2d(inputs, outputs, self.kernel, 2, self.padding)

    def up(self, inputs: int, outputs: int) -> nn.Module:
        rows, columns = ((side + 2 * self.padding - self.kernel) % 2 for side in self.before)
        return nn.ConvTranspose2d(inputs, outputs, self.kernel, 2, self.padding, (rows, columns))


def halvings(port: Port, count: int, kernel: int) -> list[Halving]:
    steps, sides = [], port.shape[1:]
    for _ in range(count):
        steps.append(Halving(kernel, (kernel - 1) // 2 if min(sides) > 1 else kernel // 2, sides))
        sides = steps[-1].after
    return steps


def default_channels(port: Port) -> list[int]:
    """Enough halvings to reach about four pixels a side."""
    count = max(1, (max(port.shape[1:]) - 1).bit_length() - 2)
    return [(32, 64, 64)[level] if level < 3 else 128 for level in range(count)]


def encoder(port: Port, channels: Sequence[int], kernel: int, style: Style) -> tuple[nn.Sequential, int]:
    """From a picture to a flat code, with the code's width."""
    steps = halvings(port, len(channels), kernel)
    blocks = zip(steps, [port.shape[0], *channels], channels, strict=False)
    layers = [layer for step, a, b in blocks for layer in (step.down(a, b), *style.after(b, spatial=True))]
    return nn.Sequential(*layers, nn.Flatten()), Port((channels[-1], *steps[-1].after)).size


def decoder(width: int, port: Port, channels: Sequence[int], kernel: int, style: Style) -> nn.Sequential:
    """From a flat code to a picture. `channels` are in the encoder's order, so it runs through them backwards."""
    steps = halvings(port, len(channels), kernel)
    start = Port((channels[-1], *steps[-1].after))
    blocks = list(zip(steps, channels, [port.shape[0], *channels], strict=False))[::-1]
    layers = [layer for step, a, b in blocks for layer in (*style.after(a, spatial=True), step.up(a, b))]
    return nn.Sequential(nn.Linear(width, start.size), nn.Unflatten(1, start.shape), *layers, *bounded(port))
