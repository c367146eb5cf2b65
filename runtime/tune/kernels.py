"""Puts the measured kernels in the place of PyTorch's, beneath autograd, so that every derivative stays right."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from lossloom.runtime.tune import convolutions
from lossloom.runtime.tune.choices import Choices
from lossloom.runtime.tune.convolutions import Window
from lossloom.runtime.tune.memory import laid_out, shuffled_to
from lossloom.runtime.tune.products import product

aten = torch.ops.aten


def _is_usual(picture: Tensor, window: Window, dilation: Sequence[int], extra: Sequence[int], groups: int) -> bool:
    is_plain = groups == 1 and all(step == 1 for step in dilation) and all(len(each) == 2 for each in (*window, extra))
    return is_plain and picture.dim() == 4 and picture.stride(1) == 1 and min(picture.shape[2:]) > 1


def _convolution(choices: Choices, picture: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Any:
    stride, padding, dilation, transposed, extra, groups = options
    if not _is_usual(picture, window := Window(stride, padding), dilation, extra, groups):
        return None
    return convolutions.forward(choices, picture, weight, bias, window, extra if transposed else None)


def _convolution_backward(choices: Choices, upstream: Tensor, picture: Tensor, weight: Tensor, *options: Any) -> Any:
    _, stride, padding, dilation, transposed, extra, groups, wanted = options
    if not _is_usual(picture, window := Window(stride, padding), dilation, extra, groups):
        return None
    return convolutions.backward(choices, upstream, picture, weight, window, transposed, wanted)


def _in_layout_of(upstream: Tensor, saved: Tensor) -> Tensor:
    """One copy is quicker than an elementwise kernel on two layouts, and keeps the layers below channels-last."""
    differs = saved.dim() == 4 and saved.stride(1) == 1 != upstream.stride(1) and saved.shape[1] > 1
    return laid_out(upstream, torch.channels_last) if differs else upstream


def _activation_backward(operator: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda choices, upstream, saved, *options: operator(_in_layout_of(upstream, saved), saved, *options)


_ACTIVATIONS = (aten.leaky_relu_backward, aten.threshold_backward, aten.sigmoid_backward, aten.tanh_backward)
# Each gives None where it doesn't apply.
_KERNELS: dict[Any, Callable[..., Any]] = {
    aten.mm.default: product,
    aten.addmm.default: lambda choices, bias, left, right: product(choices, left, right, bias),
    aten.clone.default: lambda choices, tensor, memory_format=None: shuffled_to(tensor, memory_format),
    aten.convolution.default: _convolution,
    aten.convolution_backward.default: _convolution_backward,
    **{found.default: _activation_backward(found.default) for found in _ACTIVATIONS},
}


def _is_plain(value: Any) -> bool:
    if not isinstance(value, Tensor):
        return True
    is_dense = type(value) in (Tensor, torch.nn.Parameter) and value.layout is torch.strided
    return is_dense and value.is_cpu and value.dtype is torch.float32 and value.numel() > 0


class Kernels(TorchDispatchMode):
    def __init__(self, choices: Choices) -> None:
        super().__init__()
        self._choices = choices

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        applies = func in _KERNELS and kwargs.keys() <= {"memory_format"} and all(map(_is_plain, args))
        result = (
            _KERNELS[func](self._choices, *args, **kwargs) if applies and torch.backends.mkldnn.is_available() else None
        )
        return func(*args, **kwargs) if result is None else result
