"""The built-in architectures, each for any number of wires in and out."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lossloom.runtime.nets.convolutions import decoder, default_channels, encoder, halvings
from lossloom.runtime.nets.layers import Port, Style, bounded, hidden_layers, linear_head, one_or_all, side_by_side

Ports = Sequence[Port]


class LearnedConstant(nn.Module):
    """A learner with no inputs: one trainable sample for each output."""

    def __init__(self, outputs: Ports) -> None:
        super().__init__()
        self.rows = nn.ParameterList(0.1 * torch.randn(1, *port.shape) for port in outputs)
        self.bounds = nn.ModuleList(nn.Sequential(*bounded(port)) for port in outputs)

    def forward(self) -> Tensor | tuple[Tensor, ...]:
        return one_or_all([bound(row) for row, bound in zip(self.rows, self.bounds, strict=True)])


class Funnel(nn.Module):
    """Reads each input to a flat code, joins the codes, and gives each output a head of its own."""

    def __init__(self, readers: Sequence[nn.Module], trunk: nn.Module, heads: Sequence[nn.Module]) -> None:
        super().__init__()
        self.readers, self.trunk, self.heads = nn.ModuleList(readers), trunk, nn.ModuleList(heads)

    def forward(self, *wires: Tensor) -> Tensor | tuple[Tensor, ...]:
        code = self.trunk(side_by_side([read(wire) for read, wire in zip(self.readers, wires, strict=True)]))
        return one_or_all([head(code) for head in self.heads])


class UNet(nn.Module):
    """A U-Net from images to images of the same size. Other wires join and leave at the bottleneck."""

    def __init__(
        self, inputs: Ports, outputs: Ports, channels: Sequence[int], kernel: int, hidden: Sequence[int], style: Style
    ) -> None:
        super().__init__()
        self.is_picture = tuple(port.is_picture for port in inputs)
        self.draws_picture = tuple(port.is_picture for port in outputs)
        in_channels = sum(port.shape[0] for port in inputs if port.is_picture)
        top = channels[0]
        steps = halvings(next(port for port in inputs if port.is_picture), len(channels), kernel)
        blocks = list(zip(steps, [top, *channels], channels, strict=False))
        self.stem = nn.Sequential(nn.Conv2d(in_channels, top, 3, padding=1), *style.after(top, True))
        self.downs = nn.ModuleList(nn.Sequential(step.down(a, b), *style.after(b, True)) for step, a, b in blocks)
        self.ups = nn.ModuleList(nn.Sequential(step.up(b, a), *style.after(a, True)) for step, a, b in blocks[::-1])
        flat_size = sum(port.size for port in inputs if not port.is_picture)
        widths = [channels[-1] + flat_size, *(hidden or channels[-1:])]
        self.middle = hidden_layers(widths, style)
        self.shift = nn.Sequential(nn.Linear(widths[-1], channels[-1]), nn.Unflatten(1, (channels[-1], 1, 1)))
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Conv2d(top, port.shape[0], 3, padding=1), *bounded(port))
            if port.is_picture
            else linear_head(widths[-1], port)
            for port in outputs
        )

    def forward(self, *wires: Tensor) -> Tensor | tuple[Tensor, ...]:
        marked = list(zip(wires, self.is_picture, strict=True))
        levels = [self.stem(side_by_side([wire for wire, is_picture in marked if is_picture]))]
        for down in self.downs:
            levels = [down(levels[0]), *levels]
        flat = [wire.flatten(1) for wire, is_picture in marked if not is_picture]
        code = self.middle(side_by_side([levels[0].mean((2, 3)), *flat]))
        picture = levels[0] + self.shift(code)
        for up, skip in zip(self.ups, levels[1:], strict=True):
            picture = up(picture) + skip
        return one_or_all(
            [head(picture if draws else code) for head, draws in zip(self.heads, self.draws_picture, strict=True)]
        )


class Codebook(nn.Module):
    """Replaces each vector along axis 1 by the nearest of its entries. The gradient goes to that entry alone."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.entries = nn.Parameter(0.01 * torch.randn(size, width))

    def forward(self, codes: Tensor) -> Tensor:
        vectors, entries = codes.detach().movedim(1, -1), self.entries.detach()
        nearest = (entries.square().sum(1) - 2 * F.linear(vectors, entries)).argmin(-1)
        return F.embedding(nearest, self.entries).movedim(-1, 1)


def codebook(inputs: Ports, outputs: Ports, size: int) -> nn.Module:
    return Codebook(size, inputs[0].shape[0])


def _style(outputs: Ports, norm: str = "auto", **others: Any) -> Style:
    """The hidden layers' style. By default, a network that outputs images has group normalisation.

    With none, training on mostly dark images drives the last sigmoid to black, where it stays.
    """
    if norm == "auto":
        norm = "group" if any(port.is_image for port in outputs) else "none"
    return Style(norm=norm, **others)


def mlp(inputs: Ports, outputs: Ports, hidden: Sequence[int], bias: bool = True, **style: Any) -> nn.Module:
    if not inputs:
        return LearnedConstant(outputs)
    widths = [sum(port.size for port in inputs), *hidden]
    readers = [nn.Flatten() if len(port.shape) > 1 else nn.Sequential() for port in inputs]
    trunk = hidden_layers(widths, _style(outputs, **style))
    heads = [linear_head(widths[-1], port, bias) for port in outputs]
    return Funnel(readers, trunk, heads)


def linear(inputs: Ports, outputs: Ports, bias: bool) -> nn.Module:
    return mlp(inputs, outputs, (), bias)


def cnn(
    inputs: Ports, outputs: Ports, channels: Sequence[int] | None, kernel: int, hidden: Sequence[int], **style: Any
) -> nn.Module:
    if not inputs:
        return LearnedConstant(outputs)
    layers = _style(outputs, **style)
    images_in = [port for port in inputs if port.is_picture]
    images_out = [port for port in outputs if port.is_picture]
    image_sizes = {port.shape[1:] for port in images_in + images_out}
    if images_in and images_out and len(image_sizes) == 1:
        return UNet(inputs, outputs, channels or default_channels(images_in[0]), kernel, hidden, layers)
    readers = [
        encoder(port, channels or default_channels(port), kernel, layers)
        if port.is_picture
        else (nn.Flatten(), port.size)
        for port in inputs
    ]
    # Without a hidden layer, the inputs could only be added to one another.
    if not hidden:
        hidden = [256] if images_in and (len(inputs) > 1 or images_out) else []
    widths = [sum(width for _, width in readers), *hidden]
    heads = [
        decoder(widths[-1], port, channels or default_channels(port), kernel, layers)
        if port.is_picture
        else linear_head(widths[-1], port)
        for port in outputs
    ]
    return Funnel([reader for reader, _ in readers], hidden_layers(widths, layers), heads)


def deconv(inputs: Ports, outputs: Ports, channels: Sequence[int] | None, **options: Any) -> nn.Module:
    return cnn(inputs, outputs, channels and channels[::-1], **options)
