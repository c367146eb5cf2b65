"""Where each row of a loader or a `Subset` lies in the data set beneath it.

Augmented copies of one sample never have equal values, so only their place shows that they are the same row.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data

from lossloom.runtime.data.digests import combined
from lossloom.runtime.data.python.loaders import fetch, is_indexed_loader, sampled_indices
from lossloom.runtime.data.splits import PLACE, RowKeys

_ROWS_COMPARED, _MIN_ROWS = 64, 32


def beneath(dataset: Any) -> tuple[Any, np.ndarray | None]:
    """The data set under any loaders and subsets, and the indices that those take from it, or None for all."""
    indices = None
    while isinstance(dataset, data.Subset) or is_indexed_loader(dataset):
        taken = np.asarray(dataset.indices if isinstance(dataset, data.Subset) else sampled_indices(dataset))
        indices = taken if indices is None else taken[indices]
        dataset = dataset.dataset
    return dataset, indices


def places_of(dataset: Any, known: list[Any]) -> RowKeys:
    """A key for each row. `known` has the different data sets that were met so far, and grows."""
    base, indices = beneath(dataset)
    if not isinstance(base, data.Dataset) or isinstance(base, data.IterableDataset) or not hasattr(base, "__len__"):
        return {}
    number = next((number for number, other in enumerate(known) if _are_same(base, other)), len(known))
    if number == len(known):
        known.append(base)
    places = (np.arange(len(base)) if indices is None else indices % len(base)).astype(np.uint64)
    return {PLACE: combined([np.full_like(places, number), places])}


def _are_same(one: Any, other: Any) -> bool:
    """Whether they hold the same samples in the same order, as one data set does under two transforms."""
    if one is other:
        return True
    if type(one) is not type(other) or len(one) != len(other) or len(one) < _MIN_ROWS:
        return False
    try:
        first, second = _first_values(one), _first_values(other)
    except (TypeError, ValueError):  # They are not arrays of one shape.
        return False
    if first.shape != second.shape:
        return False
    nearest = torch.cdist(first, second).argmin(1)
    return 2 * int((nearest == torch.arange(len(first), device="cpu")).sum()) > len(first)


def _first_values(dataset: Any) -> Tensor:
    """The first part of each of its first samples, flat."""
    rows = []
    for sample in fetch(dataset, list(range(min(len(dataset), _ROWS_COMPARED)))):
        parts = list(sample.values()) if isinstance(sample, Mapping) else sample
        value = parts[0] if isinstance(parts, tuple | list) else parts
        rows.append(np.asarray(value.detach().cpu() if isinstance(value, Tensor) else value, np.float32).ravel())
    return torch.from_numpy(np.stack(rows))
