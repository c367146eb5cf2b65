"""Gives a column one scale, and one numbering of its labels, in every source that reads it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from lossloom.compiler.graph.diagram import Box
from lossloom.compiler.types import Type
from lossloom.runtime.types import runtime_type
from lossloom.runtime.types.schema import Column, Schemas, label_key


def share_columns(box: Box, others: Iterable[Box], schemas: Schemas) -> bool:
    """Makes each wire of `box` like the first of the `others` that has its type and its columns' names.

    A learner may read both, and a number or a label must mean the same to it. Says whether anything changed.
    """
    earlier: dict[object, list[Column]] = {}
    for other in others:
        for wire, columns in zip(other.cod, schemas.get(other.name, ()), strict=False):
            earlier.setdefault(_identity(wire, columns), columns)
    learned = schemas.get(box.name, [])
    shared = []
    for wire, columns in zip(box.cod, learned, strict=False):
        firsts = earlier.get(_identity(wire, columns), columns)
        parts = wire.parts if wire.fields else [wire] * len(columns)
        shared.append(list(map(_like, firsts, columns, parts)))
    if shared == learned:
        return False
    schemas[box.name] = shared
    return True


def _identity(wire: Type, columns: Sequence[Column]) -> object:
    return wire, tuple((label_key(column.name), column.is_date, bool(column.log_width)) for column in columns)


def _like(first: Column, own: Column, part: Type) -> Column:
    """Each table keeps its own way of writing cells."""
    known = set(map(label_key, first.labels))
    new_labels = [label for label in own.labels if label_key(label) not in known]
    if first.is_constant or len(first.labels) + len(new_labels) > runtime_type(part).label_count:
        return own
    first.labels += new_labels
    return replace(first, name=own.name, labels=list(first.labels), notation=own.notation)
