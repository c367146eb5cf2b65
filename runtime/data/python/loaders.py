"""A DataLoader's data set as a finite source, whose rows are fetched as they are drawn."""

from collections.abc import Callable, Iterator, Sized
from dataclasses import dataclass
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.utils import data

from lossloom.runtime.data.streams import Rows, Table
from lossloom.runtime.rng import RngKey, generator, seeded


def is_indexed_loader(loader: Any) -> bool:
    """Whether it is a DataLoader that batches a finite data set by index."""
    if not isinstance(loader, data.DataLoader) or isinstance(loader.dataset, data.IterableDataset):
        return False
    return isinstance(loader.batch_sampler, Sized) and isinstance(loader.sampler, Sized)


def sampled_indices(loader: data.DataLoader[Any]) -> Tensor:
    """The indices that a loader's sampler can give, sorted and without repeats."""
    assert loader.batch_sampler is not None
    sampler = getattr(loader.batch_sampler, "sampler", None)
    if isinstance(sampler, data.WeightedRandomSampler):
        indices = sampler.weights.nonzero()[:, 0].tolist()
    elif isinstance(sampler, data.RandomSampler | data.SequentialSampler):
        indices = list(range(len(sampler.data_source)))
    elif isinstance(sampler, data.SubsetRandomSampler):
        indices = list(map(int, sampler.indices))
    else:
        with seeded(("sampling",)):
            indices = [int(index) for batch in loader.batch_sampler for index in batch]
    return torch.tensor(sorted(set(indices)), dtype=torch.long, device="cpu")


def fetch(dataset: Any, indices: list[int]) -> list[Any]:
    """The samples at `indices`, fetched as a DataLoader does."""
    if getattr(dataset, "__getitems__", None):
        return list(dataset.__getitems__(indices))
    return [dataset[index] for index in indices]


@dataclass(frozen=True)
class _Batches(data.Dataset[Any]):
    """A data set whose items are whole batches. Each is seeded with its key, so it is the same in any worker."""

    dataset: Any
    collate: Callable[[list[Any]], Any]

    def __getitem__(self, request: tuple[RngKey, list[int]]) -> Any:
        key, indices = request
        with seeded(key):
            return self.collate(fetch(self.dataset, indices))


class LoaderTable(Table):
    """The rows at `indices` of a loader's data set.

    `convert` takes a function that loads a collated batch, calls it, and returns a tensor for each wire.
    The order is lossloom's own, so a row is known by its index, whatever the loader's shuffling and augmentation.
    """

    def __init__(
        self, loader: data.DataLoader[Any], indices: Tensor, convert: Callable[[Callable[[], Any]], Rows]
    ) -> None:
        super().__init__(len(indices), self._take)
        self._loader, self._dataset_indices, self._convert = loader, indices, convert
        # For each stream of batches: its next step, and an iterator that starts there.
        self._streams: dict[tuple[RngKey, int, range], tuple[int, Iterator[Any]]] = {}
        self.is_weighted = isinstance(loader.sampler, data.WeightedRandomSampler)

    def subset(self, indices: Tensor) -> "LoaderTable":
        return LoaderTable(self._loader, self._dataset_indices[indices], self._convert)

    def _take(self, indices: Tensor) -> Rows:
        loader = self._loader
        dataset_indices = self._dataset_indices[indices].tolist()
        return self._convert(lambda: loader.collate_fn(fetch(loader.dataset, dataset_indices)))

    def epoch_order(self, key: RngKey) -> Tensor:
        sampler = self._loader.sampler
        if not isinstance(sampler, data.WeightedRandomSampler):
            return super().epoch_order(key)
        weights = sampler.weights[self._dataset_indices]
        probabilities = (weights / weights.sum()).numpy()
        order = generator(key).choice(len(self), size=len(self), replace=sampler.replacement, p=probabilities)
        return torch.from_numpy(order)

    def batch(self, key: RngKey, step: int, rows: int, shard_rows: range | None = None) -> Rows:
        shard_rows = shard_rows or range(rows)
        next_step, batches = self._streams.pop((key, rows, shard_rows), (None, None))
        if batches is None or next_step != step:
            # Drop the streams of earlier stages, so that their workers exit. A key starts with the seed and the stage.
            self._streams = {stream: state for stream, state in self._streams.items() if stream[0][:2] == key[:2]}
            batches = self._batches_from(key, step, rows, shard_rows)
        self._streams[key, rows, shard_rows] = step + 1, batches
        return self._convert(batches.__next__)

    def _batches_from(self, key: RngKey, first_step: int, rows: int, shard_rows: range) -> Iterator[Any]:
        requests = (
            ((*key, step, shard_rows.start), self._dataset_indices[self.indices(key, step, rows, shard_rows)].tolist())
            for step in count(first_step)
        )
        loader = self._loader
        batch_loader = data.DataLoader(
            _Batches(loader.dataset, loader.collate_fn),
            batch_size=None,
            sampler=requests,
            num_workers=loader.num_workers,
            collate_fn=_unchanged,
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context,
            generator=torch.Generator(),  # Starting must not move the generator that dropout draws from.
        )
        return iter(batch_loader)


def _unchanged(batch: Any) -> Any:
    return batch
