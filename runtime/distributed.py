"""Splits a step's batch between processes, so that the laws' values and gradients are those of the whole."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch import distributed as dist
from torch.nn import functional as F

from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.schedule.emit import mixes_samples
from lossloom.runtime.tune.tape import as_one_operation

_BUCKET_ELEMENTS = 2**22


class Shard(NamedTuple):
    """A piece of a batch. The batch is cut into `parts` that run in turn, and each part between the `ranks`."""

    part: int = 0
    parts: int = 1
    rank: int = 0
    ranks: int = 1

    def of_all_ranks(self, total: int) -> range:
        """This part's rows, in a batch of `total`."""
        return _cut(range(total), self.part, self.parts)

    def own(self, total: int) -> range:
        """This rank's rows of this part."""
        return _cut(self.of_all_ranks(total), self.rank, self.ranks)


def _cut(rows: range, index: int, count: int) -> range:
    return rows[len(rows) * index // count : len(rows) * (index + 1) // count]


def add_up(tensor: Tensor) -> Tensor:
    """Replaces the tensor with its sum over the ranks."""
    try:
        dist.all_reduce(tensor)
    except RuntimeError as error:
        message = f"rank {dist.get_rank()} lost another rank, which has died or stopped: {str(error).splitlines()[0]}"
        raise user_error("lost-rank", message, hint="start the job again with `--resume`") from None
    return tensor


class _Sum(torch.autograd.Function):
    """A sum over the ranks, with a gradient.

    If it `is_final`, it goes on to a value that every rank computes alike, so one rank's gradient is already the whole.
    """

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, is_final: bool) -> Tensor:
        ctx.is_final = is_final

        def total(term: Tensor) -> tuple[Tensor]:
            return (add_up(term.clone(memory_format=torch.contiguous_format)),)

        return as_one_operation(total, lambda term: (torch.zeros_like(term),), tensor)[0]

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        gradient = upstream if ctx.is_final else _Sum.apply(upstream, False)
        return gradient, None


class Collectives:
    """Wraps the operators that look across rows. `totals` are the step's batch sizes, over all ranks and parts."""

    def __init__(self, shard: Shard, totals: Sequence[int]) -> None:
        # This rank's rows and all the ranks' rows, keyed by how many this rank has.
        self._rows = {len(shard.own(total)): (shard.own(total), shard.of_all_ranks(total)) for total in totals}

    def wrapped(self, name: str, operator: Callable[..., Tensor]) -> Callable[..., Tensor]:
        if name in ("mean", "mean_row_sum"):
            return partial(self._mean, operator)
        return partial(self._gathered, operator) if mixes_samples(name) else operator

    def _mean(self, operator: Callable[..., Tensor], terms: Tensor) -> Tensor:
        local, whole = self._rows[len(terms)]
        result: Tensor = _Sum.apply(operator(terms) * (len(local) / len(whole)), True)
        return result

    def _gathered(self, operator: Callable[..., Tensor], *wires: Tensor, **options: Any) -> Tensor:
        """Applies the operator to every rank's rows, and keeps this rank's rows of the result."""
        local, whole = self._rows[len(wires[0])]
        result = operator(*map(self._all_rows, wires), **options)
        return result[local.start - whole.start : local.stop - whole.start]

    def _all_rows(self, wire: Tensor) -> Any:
        """An all-gather with a gradient: each rank pads its rows with zeros, and the ranks are summed."""
        local, whole = self._rows[len(wire)]
        margins = (0, 0) * (wire.dim() - 1) + (local.start - whole.start, whole.stop - local.stop)
        return _Sum.apply(F.pad(wire, margins), False)


def add_gradients(parameters: Sequence[Tensor]) -> None:
    """Sums `.grad` over the ranks, a bucket at a time. A gradient that no rank has stays None."""
    for bucket in _buckets(parameters):
        gradients = [torch.zeros_like(tensor) if tensor.grad is None else tensor.grad.to_dense() for tensor in bucket]
        has_gradient = bucket[0].new_tensor([tensor.grad is not None for tensor in bucket])
        summed = add_up(torch.cat([*(gradient.flatten() for gradient in gradients), has_gradient]))
        *totals, counts = summed.split([*(tensor.numel() for tensor in bucket), len(bucket)])
        for tensor, gradient, total, count in zip(bucket, gradients, totals, counts.tolist(), strict=True):
            tensor.grad = gradient.copy_(total.view(tensor.shape)) if count else None


def _buckets(parameters: Sequence[Tensor]) -> list[list[Tensor]]:
    """The parameters in runs of one dtype, each large enough to repay a message."""
    buckets: list[list[Tensor]] = []
    filled = 0
    for tensor in parameters:
        if torch.nn.parameter.is_lazy(tensor):  # No rank has called its layer.
            continue
        if not buckets or filled > _BUCKET_ELEMENTS or buckets[-1][0].dtype != tensor.dtype:
            buckets.append([])
            filled = 0
        buckets[-1].append(tensor)
        filled += tensor.numel()
    return buckets
