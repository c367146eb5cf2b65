"""A source from the user's Python: tensors, a data set, or a function that samples a batch."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from lossloom.compiler.diagnostics import fault
from lossloom.compiler.graph.diagram import Box, Recipe
from lossloom.runtime.data.streams import Generated, Rows, Source, Split, Table, block_rows
from lossloom.runtime.execute import user_python
from lossloom.runtime.execute.batches import read_wires
from lossloom.runtime.execute.chance import Key, generator, seeded

_HELD_OUT_SHARE = 10


def python(box: Box, recipe: Recipe, split: Split, device: torch.device) -> Source:
    found, options = user_python.load(recipe)
    if callable(found):
        if not user_python.accepts(found, 0, options) and user_python.accepts(found, 1, options):
            return _sampler(box, recipe, lambda rows: found(rows, **options))
        # Seeded apart from `--seed`, so that both splits are cut from the same data.
        with user_python.user_code(f"making the data of `{box.name}`", recipe.span), seeded((box.name,)):
            data = found(**options)
    else:
        data = found
    if callable(data):
        return _sampler(box, recipe, data)
    table = _table(box, recipe, data)
    if not table.size or table.size < 2:
        raise fault("bad-data", f"`{box.name}` needs at least two rows, since some are held out", recipe.span)
    order = torch.from_numpy(generator(("split",)).permutation(table.size))
    held = max(1, table.size // _HELD_OUT_SHARE)
    return table.subset(order[held:] if split is Split.TRAIN else order[:held])


def _wires(data: Any, box: Box) -> Rows:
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
            wires = _wires(sample(rows), box)
        if len(wires[0]) != rows:
            message = f"the function of `{box.name}` was asked for {rows} rows, but gave {len(wires[0])}"
            raise fault("bad-data", message, recipe.span, "its first argument is the number of rows to return")
        return tuple(wire.detach() for wire in wires)

    return Generated(make, min(256, block_rows(sum(wire.size for wire in box.cod))))


def _table(box: Box, recipe: Recipe, data: Any) -> Table:
    columns = data if isinstance(data, tuple | list) else (data,)
    if len(columns) == len(box.cod) and all(isinstance(column, Tensor | np.ndarray) for column in columns):
        return Table.of(tuple(wire.detach() for wire in _wires(columns, box)))
    if not (hasattr(data, "__len__") and hasattr(data, "__getitem__")) or isinstance(data, Mapping | str):
        hint = "give tensors, a data set with `__len__` and `__getitem__`, or a function of the number of rows"
        raise fault("bad-data", f"`{box.name}` can't draw from a {type(data).__name__}", recipe.span, hint)

    def take(indices: Tensor) -> Rows:
        with user_python.user_code(f"reading rows of `{box.name}`", recipe.span):
            rows = (data[index] for index in indices.tolist())
            fields = (row if len(box.cod) > 1 or isinstance(row, tuple) else (row,) for row in rows)
            return _wires(default_collate([tuple(map(torch.as_tensor, row)) for row in fields]), box)

    return Table(len(data), take)
