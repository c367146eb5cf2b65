"""Checks a caller's batch and turns it into a wire: floats of the type's shape, on the modules' device.

An export carries this file's definitions as source, with each kind's `..._wire` function.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Placement(NamedTuple):
    """The device and the float type of the modules."""

    device: torch.device
    dtype: torch.dtype


class WireSpec(NamedTuple):
    """A type, as far as a batch is checked against it. `convert` is its kind's function, and a record has `fields`."""

    name: str
    shape: tuple[int, ...]
    convert: Callable[..., Tensor]
    fields: tuple[tuple[str, "WireSpec"], ...] = ()


class BatchError(ValueError):
    """A batch that doesn't fit its type. The `problem` completes a sentence that starts with "a batch"."""

    def __init__(self, problem: str) -> None:
        super().__init__(f"a batch {problem}")
        self.problem = problem


def to_wire(batch: Any, spec: WireSpec, place: Placement, check_labels: bool = True) -> Tensor:
    """Without `check_labels`, which has to wait for a GPU, a label that is out of range becomes NaN."""
    return spec.convert(batch, spec, place, check_labels)


def float_wire(batch: Tensor, spec: WireSpec, place: Placement, check_labels: bool) -> Tensor:
    return with_sample_shape(batch, spec).to(place.device, place.dtype)


def with_sample_shape(batch: Tensor, spec: WireSpec, alternative: str = "") -> Tensor:
    """The batch, once its shape is checked. Single numbers may come without their axis of length one."""
    if batch.shape[1:] == spec.shape:
        return batch
    if batch.dim() == 1 and spec.shape == (1,):
        return batch.unsqueeze(1)
    needed = ", ".join(["batch", *map(str, spec.shape)])
    raise BatchError(f"has shape {list(batch.shape)} for `{spec.name}`, which needs [{needed}]{alternative}")


def require_same_rows(batches: list[Tensor]) -> None:
    rows = {len(batch) if batch.dim() else 0 for batch in batches}
    if len(rows) > 1 or 0 in rows:
        shapes = [list(batch.shape) for batch in batches]
        raise BatchError(f"needs the same rows, at least one, on each wire, but got shapes {shapes}")


def listed_draws(given: Any, specs: Sequence[WireSpec]) -> Sequence[Any]:
    """A source's draws in a list, even if its only one came bare. Several wires or fields are a tuple."""
    if not isinstance(given, list | tuple):
        return [given]
    has_several_tensors = len(specs) > 1 or (specs[0].fields and isinstance(given, tuple))
    return [given] if has_several_tensors and given and isinstance(given[0], Tensor) else given
