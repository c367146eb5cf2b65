"""Gives a column one scale, and one numbering of its labels, in every source that reads it."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from lossloom.compiler.graph.diagram import Box
from lossloom.compiler.types import Type
from lossloom.runtime.types import runtime_type
from lossloom.runtime.types.schema import Column, Schemas, label_key


def share_columns(box: Box, others: Iterable[Box], schemas: Schemas) -> bool:
    """Gives each wire of `box` the scales and labels of the first wire in `others` with its type and column names.

    A learner may read both, and a number or a label must mean the same to it. Returns whether `box`'s schema changed.
    """
    earlier: dict[object, list[Column]] = {}
    for other in others:
        for wire, columns in zip(other.cod, schemas.get(other.name, ()), strict=False):
            earlier.setdefault(_wire_key(wire, columns), columns)
    learned = schemas.get(box.name, [])
    shared = []
    for wire, columns in zip(box.cod, learned, strict=False):
        earlier_columns = earlier.get(_wire_key(wire, columns), columns)
        parts = wire.parts if wire.fields else [wire] * len(columns)
        shared.append(list(map(_merge_column, earlier_columns, columns, parts)))
    if shared == learned:
        return False
    schemas[box.name] = shared
    return True


def _wire_key(wire: Type, columns: Sequence[Column]) -> object:
    return wire, tuple((label_key(column.name), column.is_date, bool(column.log_width)) for column in columns)


def _merge_column(earlier: Column, column: Column, part: Type) -> Column:
    """`earlier` with the name and notation of `column`, or else `column` if the two can't be merged.

    New labels are also added to `earlier`, in place.
    """
    known = set(map(label_key, earlier.labels))
    new_labels = [label for label in column.labels if label_key(label) not in known]
    if earlier.is_constant or len(earlier.labels) + len(new_labels) > runtime_type(part).label_count:
        return column
    earlier.labels += new_labels
    return replace(earlier, name=column.name, labels=list(earlier.labels), notation=column.notation)
