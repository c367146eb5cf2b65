"""Channels-last convolutions. A transposed one is the gradient of a plain one, so both share three kernels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from lossloom.runtime.tune.choices import Choices
from lossloom.runtime.tune.memory import laid_out

# A kernel fills its vector registers with output channels, and so wastes them on fewer than this.
_VECTOR = 16
_LEAST_OUTPUT = 2**14


class Window(NamedTuple):
    stride: Sequence[int]
    padding: Sequence[int]


def _widened(picture: Tensor, weight: Tensor, bias: Tensor | None, window: Window, times: int) -> Tensor:
    """Computes `times` neighbouring pixels as one, with that many more channels. In memory that is the same."""
    rows, columns = window.stride
    shifted = [F.pad(weight, (columns * place, columns * (times - 1 - place))) for place in range(times)]
    biases = None if bias is None else torch.cat([bias] * times)
    wide = F.conv2d(picture, torch.cat(shifted), biases, (rows, columns * times), tuple(window.padding))
    return wide.permute(0, 2, 3, 1).reshape(len(wide), wide.shape[2], -1, len(weight)).permute(0, 3, 1, 2)


def down(choices: Choices, picture: Tensor, weight: Tensor, bias: Tensor | None, window: Window) -> Tensor:
    """A convolution."""

    def default() -> Tensor:
        return F.conv2d(picture, laid_out(weight, torch.channels_last), bias, window.stride, window.padding)

    width = (picture.shape[3] + 2 * window.padding[1] - weight.shape[3]) // window.stride[1] + 1
    options = [times for times in (2, 4, 8) if len(weight) * times <= 2 * _VECTOR and not width % times]
    if not options or len(weight) >= _VECTOR or picture.numel() < _LEAST_OUTPUT:
        return default()
    candidates: dict[str, Callable[[], Tensor]] = {"default": default}
    candidates |= {f"widened {times}": partial(_widened, picture, weight, bias, window, times) for times in options}
    expected = list(candidates)[-1] if len(weight) < _VECTOR // 2 else "default"
    return choices.run(f"down {list(picture.shape)} {list(weight.shape)} {window}", candidates, expected)


def _shuffled(picture: Tensor, weight: Tensor, bias: Tensor | None, window: Window, size: Sequence[int]) -> Tensor:
    """Each position within a stride is a convolution of its own. They run as one, and are then interleaved."""
    (inputs, outputs, _, kernel), step, padding = weight.shape, window.stride[0], window.padding[0]
    taps, start = -(-kernel // step), padding % step
    phases = F.pad(weight, (0, taps * step - kernel) * 2).reshape(inputs, outputs, taps, step, taps, step).flip(2, 4)
    phases = phases.permute(3, 5, 1, 2, 4, 0).reshape(-1, taps, taps, inputs).permute(0, 3, 1, 2)
    biases = None if bias is None else torch.cat([bias] * step**2)
    pixels = F.conv2d(picture, phases, biases, 1, taps - 1 - padding // step).permute(0, 2, 3, 1)
    rows, height, width, _ = pixels.shape
    pixels = pixels.reshape(rows, height, width, step, -1).transpose(2, 3).reshape(rows, height * step, -1, outputs)
    return pixels[:, start : start + size[0], start : start + size[1]].contiguous().permute(0, 3, 1, 2)


def _spreads(picture: Tensor, weight: Tensor, window: Window) -> list[int]:
    """The height and width of a transposed convolution with no output padding."""
    axes = zip(picture.shape[2:], weight.shape[2:], window.stride, window.padding, strict=True)
    return [(side - 1) * step - 2 * padding + kernel for side, kernel, step, padding in axes]


def up(
    choices: Choices, picture: Tensor, weight: Tensor, bias: Tensor | None, window: Window, size: Sequence[int]
) -> Tensor:
    """A transposed convolution, to a picture of this height and width."""
    extra = [side - least for side, least in zip(size, _spreads(picture, weight, window), strict=True)]

    def default() -> Tensor:
        return F.conv_transpose2d(
            picture, laid_out(weight, torch.channels_last), bias, window.stride, window.padding, extra
        )

    kernel, step, padding = weight.shape[2], window.stride[0], window.padding[0]
    is_square = (kernel, step, padding) == (weight.shape[3], window.stride[1], window.padding[1])
    margin = -(-kernel // step) - 1 - padding // step
    reached = (step * (side + margin - padding // step) - padding % step for side in picture.shape[2:])
    fits = is_square and margin >= 0 and all(have >= side for have, side in zip(reached, size, strict=True))
    if not fits or step == 1 or weight.shape[1] > _VECTOR or picture.numel() < _LEAST_OUTPUT:
        return default()
    candidates: dict[str, Callable[[], Tensor]] = {
        "default": default,
        "shuffled": partial(_shuffled, picture, weight, bias, window, size),
    }
    return choices.run(f"up {list(picture.shape)} {list(weight.shape)} {window}", candidates, "shuffled")


def _weight_gradient(large: Tensor, small: Tensor, weight: Tensor, window: Window) -> Tensor:
    # Only its shape is read, and in this layout it isn't copied.
    like = torch.empty_like(weight, memory_format=torch.channels_last)
    gradient: Tensor = torch.ops.aten.convolution_backward.default(
        small, large, like, None, *window, [1, 1], False, [0, 0], 1, [False, True, False]
    )[1]
    return gradient


def forward(
    choices: Choices,
    picture: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    window: Window,
    extra: Sequence[int] | None,
) -> Tensor:
    """`extra` is the output padding of a transposed convolution, and None for a plain one."""
    if extra is None:
        return down(choices, picture, weight, bias, window)
    size = [least + more for least, more in zip(_spreads(picture, weight, window), extra, strict=True)]
    return up(choices, picture, weight, bias, window, size)


def backward(
    choices: Choices,
    upstream: Tensor,
    picture: Tensor,
    weight: Tensor,
    window: Window,
    transposed: bool,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    """The gradients of the picture, the weight and the bias."""
    upstream, for_picture = laid_out(upstream, torch.channels_last), None
    if wanted[0] and transposed:
        for_picture = down(choices, upstream, weight, None, window)
    elif wanted[0]:
        for_picture = up(choices, upstream, weight, None, window, picture.shape[2:])
    large, small = (upstream, picture) if transposed else (picture, upstream)
    return (
        for_picture,
        _weight_gradient(large, small, weight, window) if wanted[1] else None,
        # In two steps, so that the long sum runs along whole rows of pixels.
        upstream.permute(0, 2, 3, 1).flatten(2).sum((0, 1)).view(-1, upstream.shape[1]).sum(0) if wanted[2] else None,
    )
