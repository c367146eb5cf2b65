"""Lowers records, which hold their fields side by side. A part that has just been joined is read without a copy."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, groupby
from math import prod
from typing import NamedTuple

from lossloom.compiler.schedule.emit import Emitter
from lossloom.compiler.schedule.ir import Role
from lossloom.compiler.types import REAL_KIND, Type, shaped


class Part(NamedTuple):
    """A field of a record, or a run of fields that are one number each. A table may have thousands of those."""

    start: int
    type: Type
    is_run: bool = False


@lru_cache(64)
def parts_of(record: Type) -> list[Part]:
    parts = []
    for are_numbers, group in groupby(map(Part, record.starts, record.parts), lambda part: part.type.scalar):
        fields = list(group)
        if are_numbers:
            parts.append(Part(fields[0].start, shaped(REAL_KIND, (len(fields),)), is_run=True))
        else:
            parts += fields
    return parts


def join(out: Emitter, slots: Sequence[int], types: Sequence[Type]) -> int:
    return out.apply("record", *slots, shapes=tuple(wire.shape for wire in types))


def read_part(out: Emitter, slot: int, part: Part) -> int:
    producer = out.producers[slot]
    is_joined = producer.role is Role.APPLY and producer.name == "record"
    positions = _positions(dict(producer.params)["shapes"]) if is_joined else {}
    if (part.start, part.type.shape) in positions:
        return producer.inputs[positions[part.start, part.type.shape]]
    return out.apply("field", slot, start=part.start, shape=part.type.shape)


@lru_cache(64)
def _positions(shapes: tuple[tuple[int, ...], ...]) -> dict[tuple[int, tuple[int, ...]], int]:
    """The index of each of a joined record's parts, by its start and shape."""
    starts = accumulate(map(prod, shapes), initial=0)
    return {place: position for position, place in enumerate(zip(starts, shapes, strict=False))}


def activated(out: Emitter, wire: Type, slot: int) -> int:
    """The wire's value, from what a module returns for it."""
    if wire.fields and any(part.kind.activation for part in wire.parts):
        parts = parts_of(wire)
        values = [activated(out, part.type, read_part(out, slot, part)) for part in parts]
        return join(out, values, [part.type for part in parts])
    return out.apply(wire.kind.activation, slot) if wire.kind.activation else slot
