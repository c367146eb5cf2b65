"""What a literal means on a wire of each type."""

from typing import Any

from lossloom.compiler.diagnostics import Span, fault, unknown
from lossloom.compiler.graph.types import Type
from lossloom.compiler.words.options import is_number, is_whole

UNIT_GAUSSIAN = "unit_gaussian"


def constant_values(value: Any, wire: Type, span: Span | None = None) -> tuple[float, ...]:
    """One row's elements, flat, or a single number that fills the row."""
    if wire.kind == "text":
        raise fault("type-mismatch", f"`{wire}` is a text, which has no constants", span, "draw it from a source")
    if isinstance(value, tuple):
        return _listed(value, wire, span)
    if value == UNIT_GAUSSIAN and not wire.labels:
        if wire.kind != "gaussian":
            raise fault("type-mismatch", f"`unit_gaussian` is a gaussian, but this place needs `{wire}`", span)
        return (0.0,)
    if wire.kind == "class":
        label = _label(value, wire, span)
        return tuple(float(position == label) for position in range(wire.size))
    if isinstance(value, str):
        raise fault("type-mismatch", f'"{value}" is a string, but this place needs `{wire}`', span)
    if wire.kind == "bit" and not 0 <= value <= 1:
        raise fault("bad-value", f"`{wire}` is a probability, so it can't be {value}", span, "use a number from 0 to 1")
    return (float(value),)


def _label(value: Any, wire: Type, span: Span | None) -> int:
    if isinstance(value, str):
        if value not in wire.labels:
            raise unknown(f"`{wire}` label", value, wire.labels, span, _numbering(wire) if not wire.labels else "")
        return wire.labels.index(value)
    if str(value) in wire.labels:
        return wire.labels.index(str(value))
    if any(label.isdigit() for label in wire.labels):
        raise unknown(f"`{wire}` label", str(value), wire.labels, span)
    if not is_whole(value, 0) or value >= wire.size:
        raise fault("bad-value", f"{value} is not a label of `{wire}`", span, _numbering(wire))
    return int(value)


def _numbering(wire: Type) -> str:
    return f"its labels are numbered 0 to {wire.size - 1}"


def _listed(value: tuple[Any, ...], wire: Type, span: Span | None) -> tuple[float, ...]:
    flat, shape = list(value), [len(value)]
    while flat and all(isinstance(item, tuple) and len(item) == len(flat[0]) for item in flat):
        shape.append(len(flat[0]))
        flat = [inner for item in flat for inner in item]
    if not all(map(is_number, flat)) or tuple(shape) not in (wire.shape, (wire.size,)):
        raise fault("bad-value", f"this list doesn't fit `{wire}`", span, f"give numbers of shape {list(wire.shape)}")
    return tuple(map(float, flat))
