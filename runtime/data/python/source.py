"""A source from the user's Python: tensors, a data set, a loader, an iterable, or a function that samples a batch."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache, partial
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from lossloom.compiler.diagnostics import noting, suppressing, user_error
from lossloom.compiler.graph.diagram import Box, Spec
from lossloom.runtime.data.digests import digest_wires
from lossloom.runtime.data.layouts import named_splits
from lossloom.runtime.data.python.images import learn_pixel_ranges
from lossloom.runtime.data.python.iterables import iterated, most_rows_kept
from lossloom.runtime.data.python.labels import require_label_order
from lossloom.runtime.data.python.loaders import LoaderTable, fetch, is_indexed_loader, sampled_indices
from lossloom.runtime.data.python.places import places_of
from lossloom.runtime.data.python.samples import checked_wires, collated, wire_values
from lossloom.runtime.data.splits import Context, RowKeys, Splits, keyed_by_values, split_table
from lossloom.runtime.data.streams import Generated, Rows, Source, Split, Table, block_rows, chained, joined_rows
from lossloom.runtime.rng import RngKey, seeded
from lossloom.runtime.user_code import loading

_CHUNK = 256
_ROWS_CHECKED_FOR_LABELS = 16


def python(box: Box, spec: Spec, context: Context) -> Splits:
    """Opens a `python(...)` source. A function that needs one argument is a sampler, and is given the row count."""
    target, options = loading.load(spec)
    if callable(target) and not loading.accepts(target, 0, options) and loading.accepts(target, 1, options):
        return _sampler(box, spec, lambda rows: target(rows, **options))
    if isinstance(target, Iterator):
        hint = "name the function that makes it"
        raise user_error("bad-data", f"`{box.name}` names an iterator, which can be read only once", spec.span, hint)
    return python_data(box, spec, context, partial(target, **options) if callable(target) else lambda: target)


def python_data(box: Box, spec: Spec, context: Context, make: Callable[[], Any]) -> Splits:
    """The data that `make` gives. It is called once, unless it gives an iterator, which each pass uses up."""

    def make_seeded() -> Any:
        # Seeded apart from `--seed`, so that the split doesn't depend on that.
        with loading.user_code(f"making the data of `{box.name}`", spec.span), seeded((context.seed_name,)):
            return make()

    if context.seed_name not in context.python_data:
        context.python_data[context.seed_name] = make_seeded()
    data = context.python_data[context.seed_name]
    if callable(data):
        return _sampler(box, spec, data)
    reader = _Reader(box, spec, context)
    with noting(spec.span, "the data is named here"):
        names = map(str, data) if isinstance(data, Mapping) else ()
        train, held_out_names = named_splits(names, is_format_1=context.rule == 1)
        if train is None:
            return keyed_by_values(reader.split(data, make_seeded), box.cod)
        labelled = reader.first_labelled(data, held_out_names, make_seeded)
        if labelled is None:
            return keyed_by_values(reader.split(data[train], partial(_member, make_seeded, train)), box.cod)
        held_out_name, held_out = labelled
        training = reader.unsplit(data[train], partial(_member, make_seeded, train))
        if context.whole and isinstance(training.train, Table) and isinstance(held_out, Table):
            return split_table(chained(training.train, held_out), whole=True)
        members = {Split.TRAIN: data[train], Split.HELD_OUT: data[held_out_name]}
        places = cache(lambda split: reader.places(members[split]))
        return keyed_by_values(Splits(training.train, held_out, row_keys=places, own_keys=places), box.cod)


class _Reader:
    """Reads one data set of a source. `remake` makes that data set anew."""

    def __init__(self, box: Box, spec: Spec, context: Context) -> None:
        self._box, self._spec, self._context = box, spec, context
        self._row_size = sum(wire.size for wire in box.cod)

    def split(self, data: Any, remake: Callable[[], Any]) -> Splits:
        """Reads the data set, and divides it into training and held-out rows."""
        rows = self._rows(data, remake)
        if not isinstance(rows, Table):
            return rows
        return split_table(rows, self._context.whole, cache(partial(self.places, data)))

    def places(self, data: Any) -> RowKeys:
        """Each row's place in the data set beneath any loaders and subsets."""
        if self._context.rule == 1:
            return {}
        with self._reading(), seeded((self._context.seed_name,)):
            return places_of(data, self._context.datasets)

    def unsplit(self, data: Any, remake: Callable[[], Any]) -> Splits:
        """Reads one split of a dict of data sets. If it is finite, all its rows stand as both splits."""
        if self._context.rule == 1 and self._table(data) is None:
            return self.split(data, remake)
        rows = self._rows(data, remake)
        return Splits(rows, rows) if isinstance(rows, Table) else rows

    def first_labelled(
        self, datasets: Mapping[str, Any], names: Sequence[str], remake: Callable[[], Any]
    ) -> tuple[str, Source] | None:
        """The first of the named data sets that has every wire. A test set may lack its labels, or have -1 for all."""
        for name in names:
            with suppressing("bad-row"):
                rows = self.unsplit(datasets[name], partial(_member, remake, name)).held_out
                with seeded((name,)):
                    wires = zip(self._box.cod, rows.batch((), 0, _ROWS_CHECKED_FOR_LABELS), strict=True)
                if not any(wire.discrete and bool((values < 0).all()) for wire, values in wires):
                    return name, rows
            print(f"the `{name}` set of `{self._box.name}` has no labels, so it is not held out", file=sys.stderr)
        return None

    def _rows(self, data: Any, remake: Callable[[], Any]) -> Table | Splits:
        """A finite data set as a table, or else the splits of a sampler or a stream."""
        if callable(data):
            return _sampler(self._box, self._spec, data)
        if isinstance(data, tuple | list) and any(isinstance(part, DataLoader) for part in data[:1]):
            hint = 'give a dict, as in `{"train": train_loader, "test": test_loader}`'
            raise user_error("bad-data", f"`{self._box.name}` is given a sequence of loaders", self._spec.span, hint)
        if self._context.rule > 1:
            require_label_order(data, self._box)
        if (table := self._table(data)) is not None:
            return table
        start = partial(self._batches, remake if isinstance(data, Iterator) else lambda: data)
        trims_epochs = self._context.rule > 1 and not self._context.whole
        return iterated(self._box.name, start, self._row_size, trims_epochs)

    def _reading(self) -> AbstractContextManager[None]:
        return loading.user_code(f"reading rows of `{self._box.name}`", self._spec.span)

    def _table(self, data: Any) -> Table | None:
        """The data as a table, or None if it has no length and no indices."""
        box = self._box
        if is_indexed_loader(data) and self._context.rule > 1:
            with self._reading(), seeded((self._context.seed_name,)):
                return self._kept_if_fixed(LoaderTable(data, sampled_indices(data), self._batch))
        columns: Sequence[Any]
        if isinstance(data, Mapping):
            columns = wire_values(data, box)
        else:
            columns = data if isinstance(data, tuple | list) else (data,)
        field_count = sum(len(wire.fields) or 1 for wire in box.cod)
        is_columns = len(columns) in (len(box.cod), field_count)
        if is_columns and all(isinstance(column, Tensor | np.ndarray) for column in columns):
            return Table.of(tuple(wire.detach() for wire in checked_wires(columns, box)))
        is_indexed = hasattr(data, "__len__") and hasattr(data, "__getitem__")
        if not is_indexed or isinstance(data, Mapping | str | IterableDataset):
            return None
        if isinstance(data, list) and data and _is_list_of_batches(data, box):
            return None

        schemas = self._context.schemas
        if self._context.rule > 1 and not self._context.whole:
            with self._reading(), seeded((self._context.seed_name,)):
                learn_pixel_ranges(box, len(data), lambda index: fetch(data, [index])[0], schemas)

        def take(indices: Tensor) -> Rows:
            with self._reading():
                return collated(fetch(data, indices.tolist()), box, schemas.get(box.name, ()))

        return Table(len(data), take)

    def _batch(self, read: Callable[[], Any]) -> Rows:
        with self._reading():
            return tuple(wire.detach() for wire in checked_wires(wire_values(read(), self._box), self._box))

    def _kept_if_fixed(self, table: LoaderTable) -> Table:
        """Reads a small table into memory, if it gives the same rows twice. Any other is returned as it is."""
        if table.is_weighted or not 0 < len(table) <= most_rows_kept(self._row_size):
            return table
        pieces = []
        for indices in torch.arange(len(table), device="cpu").split(_CHUNK):
            pieces.append(table.take(indices))
            if not np.array_equal(digest_wires(pieces[-1]), digest_wires(table.take(indices))):
                return table
        return Table.of(joined_rows(pieces))

    def _batches(self, make: Callable[[], Any], pass_number: int) -> Iterator[Rows]:
        """One pass over an iterable. An item is one row, unless its first wire has a batch axis."""
        box, name = self._box, self._context.seed_name
        data = make()
        if not isinstance(data, Iterable) or isinstance(data, Mapping | str):
            hint = "give tensors, a data set, an iterable, or a function of the number of rows"
            raise user_error("bad-data", f"`{box.name}` can't draw from a {type(data).__name__}", self._spec.span, hint)
        items: Iterator[Any] | None = None
        size = 1
        for number in count():
            with self._reading(), seeded((name, number, pass_number) if pass_number else (name, number)):
                if items is None:
                    items = iter(data)
                chunk = list(islice(items, size))
                if not chunk:
                    return
                is_batch = _is_batch(chunk[0], box)
                if is_batch:
                    batches = [checked_wires(wire_values(item, box), box) for item in chunk]
                else:
                    batches = [collated(chunk, box)]
            size = 1 if is_batch else _CHUNK
            for batch in batches:
                yield tuple(wire.detach() for wire in batch)


def _member(make: Callable[[], Any], name: str) -> Any:
    return make()[name]


def _is_batch(item: Any, box: Box) -> bool:
    """Whether an iterable's item is a batch and not one sample, by the shape of its first value."""
    wire, value = box.cod[0], wire_values(item, box)[0]
    if wire.fields:
        wire = wire.parts[0]
        if isinstance(value, tuple | list):
            value = value[0]
    shape = tuple(getattr(value, "shape", ()))
    return bool(shape) and shape != wire.shape and (shape[1:] == wire.shape or wire.discrete or wire.scalar)


def _is_list_of_batches(items: list[Any], box: Box) -> bool:
    """Whether the items are batches.

    The first wire must have exactly one axis more than a sample has, so that no row is taken for a batch.
    """
    wire, value = box.cod[0], wire_values(items[0], box)[0]
    return isinstance(value, Tensor) and value.shape[1:] == wire.shape and len(value) > 1


def _sampler(box: Box, spec: Spec, sample: Callable[[int], Any]) -> Splits:
    """An endless source that calls `sample` with the number of rows that it needs."""

    def make(key: RngKey, rows: int) -> Rows:
        with loading.user_code(f"sampling `{box.name}`", spec.span), seeded(key):
            wires = checked_wires(sample(rows), box)
        if len(wires[0]) != rows:
            message = f"the function of `{box.name}` was asked for {rows} rows, but gave {len(wires[0])}"
            raise user_error("bad-data", message, spec.span, "its first argument is the number of rows to return")
        return tuple(wire.detach() for wire in wires)

    source = Generated(make, min(256, block_rows(sum(wire.size for wire in box.cod))))
    return Splits(source, source)
