"""`class[n]` and `class[red, green]`: a probability for each label, summing to 1."""

from typing import Any

from lossloom.compiler.diagnostics import Span, unknown, user_error
from lossloom.compiler.literals import is_whole
from lossloom.compiler.types.base import Type, TypeKind, Types, from_sizes

LABELS_NOT_SIZES = "a class lists its labels and has no shape: use an `image` or a `real` for a value at each place"


class ClassKind(TypeKind):
    arguments = "labels"
    example = "`class[10]` or `class[red, green]`, with at least two labels"
    is_discrete = True
    is_categorical = True
    in_unit_range = True
    returned = "its logits"
    activation = "softmax"
    hardening = "argmax"
    agreement = "class_agreement"
    may_be_missing = True

    def make(self, arguments: tuple[Any, ...]) -> Types | None:
        if not arguments:
            return None
        if len(arguments) == 1:
            return from_sizes(self, arguments) if is_whole(arguments[0], 2) else None
        labels = tuple(map(str, arguments))
        if len(set(labels)) < len(labels):
            hint = LABELS_NOT_SIZES if all(map(is_whole, arguments)) else ""
            raise user_error("duplicate", "this class has the same label twice", hint=hint)
        return (Type(f"class[{', '.join(labels)}]", self, (len(labels),), labels),)

    def default_divergence(self, wire: Type) -> str:
        return "kl"

    def is_label(self, constant: object) -> bool:
        return isinstance(constant, int | str)

    def _single_constant(self, value: Any, wire: Type, span: Span | None) -> tuple[float, ...]:
        label = _label_position(value, wire, span)
        return tuple(float(position == label) for position in range(wire.size))


def _label_position(value: Any, wire: Type, span: Span | None) -> int:
    """A label is written as its name or, unless some names are numbers, as its position."""
    numbering = f"its labels are numbered 0 to {wire.size - 1}"
    if str(value) in wire.labels:
        return wire.labels.index(str(value))
    if isinstance(value, str) or any(label.isdigit() for label in wire.labels):
        raise unknown(f"`{wire}` label", str(value), wire.labels, span, "" if wire.labels else numbering)
    if not is_whole(value, 0) or value >= wire.size:
        raise user_error("bad-value", f"{value} is not a label of `{wire}`", span, numbering)
    return int(value)


CLASS_KIND = ClassKind("class")
