"""Convolutions that halve a picture, and the transposed ones that undo them exactly, at any size."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import nn

from lossloom.runtime.nets.layers import Port, Style, bounded


class Halving(NamedTuple):
    """A convolution of stride 2. `before` is the height and width of its input."""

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
        padding = (kernel - 1) // 2 if min(sides) > 1 else kernel // 2
        steps.append(Halving(kernel, padding, sides))
        sides = steps[-1].after
    return steps


def default_channels(port: Port) -> list[int]:
    """Enough halvings to reach about four pixels a side."""
    count = max(1, (max(port.shape[1:]) - 1).bit_length() - 2)
    return [(32, 64, 64)[level] if level < 3 else 128 for level in range(count)]


def encoder(port: Port, channels: Sequence[int], kernel: int, style: Style) -> tuple[nn.Sequential, int]:
    """The layers from an image to a flat code, and the code's width."""
    steps = halvings(port, len(channels), kernel)
    blocks = zip(steps, [port.shape[0], *channels], channels, strict=False)
    layers: list[nn.Module] = []
    for step, in_channels, out_channels in blocks:
        layers += [step.down(in_channels, out_channels), *style.after(out_channels, spatial=True)]
    return nn.Sequential(*layers, nn.Flatten()), Port((channels[-1], *steps[-1].after)).size


def decoder(width: int, port: Port, channels: Sequence[int], kernel: int, style: Style) -> nn.Sequential:
    """The layers from a flat code to an image. `channels` are in the encoder's order, so they are read backwards."""
    steps = halvings(port, len(channels), kernel)
    start = Port((channels[-1], *steps[-1].after))
    blocks = list(zip(steps, channels, [port.shape[0], *channels], strict=False))[::-1]
    layers: list[nn.Module] = []
    for step, in_channels, out_channels in blocks:
        layers += [*style.after(in_channels, spatial=True), step.up(in_channels, out_channels)]
    return nn.Sequential(nn.Linear(width, start.size), nn.Unflatten(1, start.shape), *layers, *bounded(port))
