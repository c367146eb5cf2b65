"""A source from the user's Python: tensors, a data set, an iterable, or a function that samples a batch."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import IterableDataset

from lossloom.compiler.diagnostics import counted, fault, noting, unknown
from lossloom.compiler.graph.diagram import Box, Recipe
from lossloom.compiler.graph.types import Type, show
from lossloom.runtime.data.iterables import iterated
from lossloom.runtime.data.schema import label_key
from lossloom.runtime.data.splits import Context, Splits, rows_in
from lossloom.runtime.data.streams import Generated, Rows, Source, Split, Table, block_rows
from lossloom.runtime.execute import user_python
from lossloom.runtime.execute.batches import layouts_of, read_wires
from lossloom.runtime.execute.chance import Key, seeded
from lossloom.runtime.files.layouts import named_splits
from lossloom.runtime.files.pictures import MODES, wire_pixels
from lossloom.runtime.nets.records import by_wire


def python(box: Box, recipe: Recipe, context: Context) -> Splits:
    return Splits(*(_split(box, recipe, split) for split in Split))


def _split(box: Box, recipe: Recipe, split: Split) -> Source:
    found, options = user_python.load(recipe)
    if callable(found) and not user_python.accepts(found, 0, options) and user_python.accepts(found, 1, options):
        return _sampler(box, recipe, lambda rows: found(rows, **options))

    def make() -> Any:
        # Seeded apart from `--seed`, so that both splits are cut from the same data.
        with user_python.user_code(f"making the data of `{box.name}`", recipe.span), seeded((box.name,)):
            return found(**options) if callable(found) else found

    data, own_split = _split_of(make(), split)
    if callable(data):
        return _sampler(box, recipe, data)
    with noting(recipe.span, "the data is named here"):
        if (table := _table(box, recipe, data)) is None:
            if data is found and isinstance(data, Iterator):
                hint = "name the function that makes it"
                raise fault("bad-data", f"`{box.name}` names an iterator, which can be read only once", hint=hint)
            items = partial(_batches, box, recipe, lambda: _split_of(make(), split)[0])
            return iterated(items, sum(wire.size for wire in box.cod), split)
        return table if own_split else table.subset(rows_in(split, table.size or 0))


def _split_of(data: Any, split: Split) -> tuple[Any, bool]:
    """A mapping of data sets, as Hugging Face loads them, may bring its own held-out one."""
    train, others = named_splits(map(str, data)) if isinstance(data, Mapping) else (None, [])
    if train is None:
        return data, False
    return data[others[0] if others and split is Split.HELD_OUT else train], bool(others)


def _fields(item: Any, box: Box) -> list[Any]:
    """One value for each wire. A mapping's keys are the wires' types or a record's fields, or else are in order."""
    if isinstance(item, Mapping):
        keys = {str(key).casefold(): key for key in item}
        names = [name.casefold() for wire in box.cod for name in wire.fields or [wire.name]]
        item = tuple(item[keys[name]] for name in names) if keys.keys() >= set(names) else tuple(item.values())
    is_whole = (
        len(box.cod) == 1 and not box.cod[0].fields and isinstance(item, list) and not isinstance(item[0], Tensor)
    )
    values = [item] if is_whole else by_wire(item, layouts_of(box.cod))
    if len(values) != len(box.cod):
        message = f"a row of `{box.name}` has {counted(len(values), 'value')}, but its type is {show(box.cod)}"
        raise fault("bad-data", message, box.span, "keep only the columns that it needs, in that order")
    return values


def _stacked(values: Sequence[Any], wire: Type) -> Any:
    if wire.fields and isinstance(values[0], tuple | list):
        return tuple(map(_stacked, zip(*values, strict=True), wire.parts))
    if isinstance(values[0], Image.Image) and wire.kind == "image" and wire.shape[0] in MODES:
        return torch.stack([wire_pixels(value, wire.shape) for value in values])
    if isinstance(values[0], str) and wire.labels:
        numbers = {label_key(label): number for number, label in enumerate(wire.labels)}
        for value in (value for value in values if label_key(value) not in numbers):
            raise unknown(f"`{wire}` label", value, wire.labels)
        return torch.tensor([numbers[label_key(value)] for value in values])
    return list(values) if isinstance(values[0], str) else torch.stack(list(map(torch.as_tensor, values)))


def _collated(items: Sequence[Any], box: Box) -> Rows:
    columns = zip(*(_fields(item, box) for item in items), strict=True)
    return checked_wires(list(map(_stacked, columns, box.cod)), box)


def _batches(box: Box, recipe: Recipe, make: Callable[[], Any]) -> Iterator[Rows]:
    """An item is one row, unless its first wire has a batch axis, as a DataLoader's has."""
    if not isinstance(data := make(), Iterable) or isinstance(data, Mapping | str):
        hint = "give tensors, a data set, an iterable, or a function of the number of rows"
        raise fault("bad-data", f"`{box.name}` can't draw from a {type(data).__name__}", recipe.span, hint)
    items: Iterator[Any] | None = None
    wire, size = (box.cod[0].parts if box.cod[0].fields else box.cod)[0], 1
    for number in count():
        with user_python.user_code(f"reading rows of `{box.name}`", recipe.span), seeded((box.name, number)):
            items = items or iter(data)
            if not (chunk := list(islice(items, size))):
                return
            first = _fields(chunk[0], box)[0]
            shape = tuple(
                getattr(first[0] if box.cod[0].fields and isinstance(first, tuple | list) else first, "shape", ())
            )
            is_batch = (
                bool(shape) and shape != wire.shape and (shape[1:] == wire.shape or (wire.discrete or wire.scalar))
            )
            made = [checked_wires(_fields(item, box), box) for item in chunk] if is_batch else [_collated(chunk, box)]
        size = 1 if is_batch else 256
        yield from (tuple(found.detach() for found in rows) for rows in made)


def checked_wires(data: Any, box: Box) -> Rows:
    wires = read_wires(data, box)
    for values, wire in zip(wires, box.cod, strict=True):
        is_fraction = wire.kind == "bit" or (wire.kind == "image" and values.dtype != torch.uint8)
        if is_fraction or (wire.kind == "class" and values.shape[1:] == wire.shape):
            least, most = map(float, values.detach().float().aminmax())
            if least < -1e-4 or most > 1 + 1e-4:
                message = f"`{box.name}` gives values from {least:g} to {most:g} for `{wire}`, which holds 0 to 1"
                raise fault("bad-data", message, box.span, "scale them, or give the wire a `real` type")
    return wires


def _sampler(box: Box, recipe: Recipe, sample: Callable[[int], Any]) -> Source:
    def make(key: Key, rows: int) -> Rows:
        with user_python.user_code(f"sampling `{box.name}`", recipe.span), seeded(key):
            wires = checked_wires(sample(rows), box)
        if len(wires[0]) != rows:
            message = f"the function of `{box.name}` was asked for {rows} rows, but gave {len(wires[0])}"
            raise fault("bad-data", message, recipe.span, "its first argument is the number of rows to return")
        return tuple(wire.detach() for wire in wires)

    return Generated(make, min(256, block_rows(sum(wire.size for wire in box.cod))))


def _table(box: Box, recipe: Recipe, data: Any) -> Table | None:
    """None if it has no length and no indices."""
    columns = _fields(data, box) if isinstance(data, Mapping) else data if isinstance(data, tuple | list) else (data,)
    is_columns = len(columns) in (len(box.cod), sum(len(wire.fields) or 1 for wire in box.cod))
    if is_columns and all(isinstance(column, Tensor | np.ndarray) for column in columns):
        return Table.of(tuple(wire.detach() for wire in checked_wires(columns, box)))
    is_indexed = hasattr(data, "__len__") and hasattr(data, "__getitem__")
    if not is_indexed or isinstance(data, Mapping | str | IterableDataset):
        return None

    def take(indices: Tensor) -> Rows:
        with user_python.user_code(f"reading rows of `{box.name}`", recipe.span):
            chosen = indices.tolist()
            return _collated(
                data.__getitems__(chosen) if hasattr(data, "__getitems__") else [data[at] for at in chosen], box
            )

    return Table(len(data), take)
