"""Converts between a record's flat row and the tuple of fields that users' code sees."""

import inspect
from collections import namedtuple
from collections.abc import Callable, Sequence
from functools import cache
from math import prod
from typing import Any

import torch
from torch import Tensor

# Each field's name and shape. A wire that is no record has none.
Layout = tuple[tuple[str, tuple[int, ...]], ...]


@cache
def record_class(names: tuple[str, ...]) -> Any:
    return namedtuple("Record", names, rename=True)


def as_fields(wire: Tensor, layout: Layout) -> Any:
    """Splits a record's wire into a named tuple. Any other wire is returned as it is."""
    if not layout:
        return wire
    pieces = zip(wire.split([prod(shape) for _, shape in layout], 1), layout, strict=True)
    fields = [piece.unflatten(1, shape) for piece, (_, shape) in pieces]
    names = tuple(name for name, _ in layout)
    return record_class(names)(*fields)


def by_wire(values: Any, layouts: Sequence[Layout]) -> list[Any]:
    """One item for each wire, whether a record's fields come in a tuple of their own or spread among the others."""
    items = list(values) if isinstance(values, tuple | list) else [values]
    widths = [len(layout) or 1 for layout in layouts]
    if len(items) == len(layouts) or len(items) != sum(widths):
        return items
    rest = iter(items)
    return [tuple(next(rest) for _ in layout) if layout else next(rest) for layout in layouts]


def as_row(fields: Any, layout: Layout) -> Any:
    """Joins a record's fields into one wire. Anything else is returned as it is."""
    if not layout or not isinstance(fields, tuple | list):
        return fields
    sizes = [prod(field.shape[1:]) for field in fields]
    if sizes != [prod(shape) for _, shape in layout]:
        raise ValueError(f"a record needs the fields {dict(layout)}, but got shapes {[tuple(f.shape) for f in fields]}")
    return torch.cat([field.reshape(len(field), -1) for field in fields], 1)


def on_fields(module: Any, inputs: Sequence[Layout], outputs: Sequence[Layout]) -> Callable[..., Any]:
    """Wraps a module so that it gets each record as a named tuple, or field by field if its signature asks for that."""
    try:
        inspect.signature(getattr(module, "function", module.forward)).bind(*inputs)
        spreads = False
    except (TypeError, ValueError):
        spreads = True

    def call(*wires: Tensor) -> Any:
        arguments = list(map(as_fields, wires, inputs))
        if spreads:
            arguments = [field for wire in arguments for field in (wire if isinstance(wire, tuple) else (wire,))]
        results = by_wire(module(*arguments), outputs)
        return tuple(map(as_row, results, outputs)) if len(results) == len(outputs) else results

    return call
