"""Lowers records. One is its fields side by side, and a field that has just been joined is read without a copy."""

from lossloom.compiler.graph.types import Type
from lossloom.compiler.schedule.emit import Emitter
from lossloom.compiler.schedule.ir import Role

_ACTIVATIONS = {"class": "softmax", "bit": "sigmoid"}


def field_of(out: Emitter, wire: Type, slot: int, position: int) -> int:
    maker = out.makers[slot]
    if maker.role is Role.APPLY and maker.name == "record" and dict(maker.params)["name"] == wire.name:
        return maker.inputs[position]
    return out.apply("field", slot, start=wire.starts[position], shape=wire.parts[position].shape)


def fields_of(out: Emitter, wire: Type, slot: int) -> list[int]:
    return [field_of(out, wire, slot, position) for position in range(len(wire.parts))]


def activated(out: Emitter, wire: Type, slot: int) -> int:
    """The wire's value, from what a module returns for it."""
    if wire.kind == "record" and any(part.discrete for part in wire.parts):
        fields = [activated(out, *found) for found in zip(wire.parts, fields_of(out, wire, slot), strict=True)]
        return out.apply("record", *fields, name=wire.name)
    return out.apply(_ACTIVATIONS[wire.kind], slot) if wire.discrete else slot
