"""Matrix products."""

from functools import cache

import torch
from torch import Tensor

from lossloom.runtime.tune.choices import Choices, processor

# Below this many multiplications, oneDNN's set-up costs more than it saves.
_LEAST_WORK = 2**21
# On AMD processors, MKL adds up a product in runs of this many terms, or in halves if there are under two runs.
_RUN = 192


@cache
def _expected() -> str:
    """On AMD processors the default, Intel's MKL, multiplies at about half the rate of PyTorch's own oneDNN."""
    return "onednn" if "AMD" in processor() and torch.backends.mkl.is_available() else "default"


def _in_rows(matrix: Tensor) -> Tensor:
    # With a third axis, PyTorch transposes on every thread.
    return matrix if matrix.is_contiguous() else matrix.unsqueeze(0).contiguous()[0]


def _onednn(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    weight = right.T if right.is_contiguous() else right.T.contiguous()
    bias = None if bias is None else bias.contiguous()
    result: Tensor = torch.ops.mkldnn._linear_pointwise.default(_in_rows(left), weight, bias, "none", [], "")
    return result


def _onednn_in_runs(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    terms = left.shape[1]
    run = _RUN if terms <= _RUN or terms >= 2 * _RUN else -(-terms // 2)
    first, *rest = zip(left.split(run, 1), right.split(run), strict=True)
    total = _onednn(*first, bias)
    for part in rest:
        total += _onednn(*part, None)
    return total


def product(choices: Choices, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    def default() -> Tensor:
        return torch.mm(left, right) if bias is None else torch.addmm(bias, left, right)

    sizes = (*left.shape, right.shape[1])
    if left.numel() * sizes[2] < _LEAST_WORK or min(sizes) < 8 or (bias is not None and bias.shape != sizes[2:]):
        return default()
    if torch._C._current_graph_task_id() < 0:
        # Other rounding in a forward pass can switch a ReLU, which changes a gradient by far more than rounding.
        shape = f"forward product {[1 << sizes[0].bit_length() - 1, *sizes[1:]]} {bias is not None}"
        return choices.run(shape, {"default": default, "onednn": lambda: _onednn_in_runs(left, right, bias)}, None)
    shape = f"product {[1 << size.bit_length() - 1 for size in sizes]}" + " transposed" * (not left.is_contiguous())
    return choices.run(shape, {"default": default, "onednn": lambda: _onednn(left, right, bias)}, _expected())
