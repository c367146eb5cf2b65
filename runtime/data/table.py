"""A source that reads a table."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch

from lossloom.compiler.diagnostics import noting
from lossloom.compiler.graph.diagram import Box, Recipe
from lossloom.compiler.graph.types import Type
from lossloom.runtime.data.schema import Schemas
from lossloom.runtime.data.splits import Context, Splits, rows_in
from lossloom.runtime.data.streams import Source, Split, Table
from lossloom.runtime.files.layouts import table_files


def table(box: Box, recipe: Recipe, context: Context) -> Splits:
    return Splits(*(_split(box, recipe, split, context.device, context.schemas) for split in Split))


def _split(box: Box, recipe: Recipe, split: Split, device: torch.device, schemas: Schemas) -> Source:
    # pyarrow loads only for a task that has a table.
    from lossloom.runtime.data.columns import encoded, learned, open_columns, parts_of

    entries = recipe.options["columns"] or [wire.name for wire in box.cod]
    names = [_names(wire, entry) for wire, entry in zip(box.cod, entries, strict=True)]
    with noting(recipe.span, "the data is named here"):
        training, others = table_files(recipe.options["file"])
        held_out = others[0] if others else None
        path = held_out if held_out and split is Split.HELD_OUT else training
        sheet = open_columns(path, recipe, box.cod, names)
        size = sheet.table.num_rows
        own_rows = None if held_out else rows_in(split, size)
        if box.name not in schemas:
            first = sheet if path == training else open_columns(training, recipe, box.cod, names)
            is_training = np.ones(first.table.num_rows, bool)
            if own_rows is not None:
                is_training[:] = split is not Split.TRAIN
                is_training[own_rows.numpy()] = split is Split.TRAIN
            with ThreadPoolExecutor() as pool:
                schemas[box.name] = [
                    list(pool.map(partial(learned, first, training=is_training), own, parts_of(wire)))
                    for wire, own in zip(box.cod, names, strict=True)
                ]
        takes = [encoded(sheet, *found, is_lenient=True) for found in zip(box.cod, schemas[box.name], strict=True)]
        whole = Table(size, lambda indices: tuple(take(indices) for take in takes))
        return whole if own_rows is None else whole.subset(own_rows)


def _names(wire: Type, entry: str | Sequence[object]) -> list[str]:
    if isinstance(entry, tuple) and len(entry) == len(wire.fields or entry):
        return list(map(str, entry))
    return list(wire.fields) or [str(entry)]
