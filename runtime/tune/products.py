"""Matrix products."""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from lossloom.runtime.tune.choices import Choices, fastest, processor
from lossloom.runtime.tune.memory import laid_out

# Below this many multiplications, oneDNN's set-up costs more than it saves.
_LEAST_WORK = 2**21
# On AMD processors, MKL adds up a product in runs of this many terms, or in halves if there are under two runs.
_RUN = 192


@cache
def _expected() -> str:
    """On AMD processors the default, Intel's MKL, multiplies at about half the rate of PyTorch's own oneDNN."""
    return "onednn" if "AMD" in processor() and torch.backends.mkl.is_available() else "default"


def _as_weight(right: Tensor) -> Tensor:
    # With gaps in it, oneDNN would take a thousand times as long.
    return right.T if right.is_contiguous() else right.T.contiguous()


def _onednn(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    bias = None if bias is None else bias.contiguous()
    result: Tensor = torch.ops.mkldnn._linear_pointwise.default(laid_out(left), _as_weight(right), bias, "none", [], "")
    return result


def _onednn_in_runs(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    terms = left.shape[1]
    run = _RUN if terms <= _RUN or terms >= 2 * _RUN else -(-terms // 2)
    first, *rest = zip(left.split(run, 1), right.split(run), strict=True)
    total = _onednn(*first, bias)
    for columns, rows in rest:
        total = torch.ops.mkldnn._linear_pointwise.binary(laid_out(columns), total, _as_weight(rows), None, "add")
    return total


def _default(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    return torch.mm(left, right) if bias is None else torch.addmm(bias, left, right)


_FORWARD = {"default": _default, "onednn": _onednn_in_runs}


def _fastest_exact(*operands: Tensor | None) -> str:
    """Judged on random numbers, since any two ways agree on such inputs as zeros."""
    with _disable_current_modes():
        generator = torch.Generator().manual_seed(0)
        probes: list[Any] = [
            None if each is None else torch.empty_like(each).normal_(generator=generator) for each in operands
        ]
        runs = {name: partial(kernel, *probes) for name, kernel in _FORWARD.items()}
        return fastest(runs, "default", 0.8) if torch.equal(*(run() for run in runs.values())) else "default"


def product(choices: Choices, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    sizes = (*left.shape, right.shape[1])
    if left.numel() * sizes[2] < _LEAST_WORK or min(sizes) < 8 or (bias is not None and bias.shape != sizes[2:]):
        return _default(left, right, bias)
    if torch._C._current_graph_task_id() < 0:
        # Other rounding in a forward pass can switch a ReLU, which changes a gradient by far more than rounding.
        shape = f"forward product {[1 << sizes[0].bit_length() - 1, *sizes[1:]]} {bias is not None}"
        return _FORWARD[choices.decide(shape, _FORWARD, partial(_fastest_exact, left, right, bias))](left, right, bias)
    shape = f"product {[1 << size.bit_length() - 1 for size in sizes]}"
    candidates = {"default": partial(_default, left, right, bias), "onednn": partial(_onednn, left, right, bias)}
    return choices.run(shape, candidates, _expected())
