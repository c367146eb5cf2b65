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
    """All the rows that its sampler can give, in order."""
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
    if getattr(dataset, "__getitems__", None):
        return list(dataset.__getitems__(indices))
    return [dataset[index] for index in indices]


@dataclass(frozen=True)
class _Batches(data.Dataset[Any]):
    """Batches by their key and indices. Seeding each one makes it the same in any worker."""

    dataset: Any
    collate: Callable[[list[Any]], Any]

    def __getitem__(self, job: tuple[RngKey, list[int]]) -> Any:
        key, indices = job
        with seeded(key):
            return self.collate(fetch(self.dataset, indices))


class LoaderTable(Table):
    """The rows at `indices` of a loader's data set. `convert` makes wires of what a call gives, a collated batch.

    The order is lossloom's own, so a row is known by its index, whatever the loader's shuffling and augmentation.
    """

    def __init__(
        self, loader: data.DataLoader[Any], indices: Tensor, convert: Callable[[Callable[[], Any]], Rows]
    ) -> None:
        super().__init__(len(indices), self._take)
        self._loader, self._dataset_indices, self._convert = loader, indices, convert
        self._streams: dict[tuple[RngKey, int, range], tuple[int, Iterator[Any]]] = {}
        self.is_weighted = isinstance(loader.sampler, data.WeightedRandomSampler)

    def subset(self, indices: Tensor) -> "LoaderTable":
        return LoaderTable(self._loader, self._dataset_indices[indices], self._convert)

    def _take(self, indices: Tensor) -> Rows:
        loader, chosen = self._loader, self._dataset_indices[indices].tolist()
        return self._convert(lambda: loader.collate_fn(fetch(loader.dataset, chosen)))

    def epoch_order(self, key: RngKey) -> Tensor:
        sampler = self._loader.sampler
        if not isinstance(sampler, data.WeightedRandomSampler):
            return super().epoch_order(key)
        weights = sampler.weights[self._dataset_indices]
        shares = (weights / weights.sum()).numpy()
        return torch.from_numpy(generator(key).choice(len(self), len(self), sampler.replacement, shares))

    def batch(self, key: RngKey, step: int, rows: int, own: range | None = None) -> Rows:
        own = own or range(rows)
        expected, batches = self._streams.pop((key, rows, own), (None, None))
        if batches is None or expected != step:
            # The streams of earlier stages would keep their workers.
            self._streams = {stream: state for stream, state in self._streams.items() if stream[0][:2] == key[:2]}
            batches = self._batches_from(key, step, rows, own)
        self._streams[key, rows, own] = step + 1, batches
        return self._convert(batches.__next__)

    def _batches_from(self, key: RngKey, first: int, rows: int, own: range) -> Iterator[Any]:
        jobs = (
            ((*key, step, own.start), self._dataset_indices[self.indices(key, step, rows, own)].tolist())
            for step in count(first)
        )
        loader = self._loader
        workers = data.DataLoader(
            _Batches(loader.dataset, loader.collate_fn),
            batch_size=None,
            sampler=jobs,
            num_workers=loader.num_workers,
            collate_fn=_unchanged,
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context,
            generator=torch.Generator(),  # Starting must not move the generator that dropout draws from.
        )
        return iter(workers)


def _unchanged(batch: Any) -> Any:
    return batch
