"""Hard labels. A class or a bit carries probabilities, and is a label just where `argmax` leaves it as it is.

So "for every label y" is written "for every v, at `argmax(v)`", and applies only to what is shown to be a label.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lossloom.compiler.graph.diagram import Box, Kind
from lossloom.compiler.literals import Open
from lossloom.compiler.reason.statements import Equal
from lossloom.compiler.reason.terms import Signature, Term
from lossloom.compiler.types import BIT_KIND, Type
from lossloom.compiler.words import record_of, source_record

HARD_LABELS = "hard labels"


def label_count(wire: Type) -> int:
    return wire.kind.label_count(wire)


def draws_labels(box: Box) -> bool:
    """Whether a box is a source whose classes and bits are always labels."""
    return source_record(box).draws_labels


def argmax(signature: Signature, term: Term) -> Term:
    wire = signature.type_of(term)
    return signature.call(Box(Kind.BUILTIN, "argmax", (wire,), (wire,)), [term])[0]


def label_of(signature: Signature, term: Term) -> Term:
    """The likeliest label of a class or a bit. A term of any other type is left as it is."""
    is_soft = signature.type_of(term).discrete and not is_label(signature, term)
    return argmax(signature, term) if is_soft else term


def any_value(signature: Signature, wire: Type, name: str = "") -> Term:
    """A term that ranges over a type, or over the labels of a class or a bit."""
    return label_of(signature, signature.variable(wire, name))


def is_label(signature: Signature, term: Term) -> bool:
    """Whether a term's form alone shows that it is a label."""
    box, wire = signature.box_of(term), signature.type_of(term)
    if box is None or not wire.discrete:
        return False
    if box.kind is not Kind.BUILTIN:
        return draws_labels(box)
    if box.name == "constant":
        return wire.kind.is_label(signature.value_of(term))
    operands = _operands(signature, term)
    return box.name == "argmax" or (bool(operands) and all(is_label(signature, operand) for operand in operands))


def is_probability(signature: Signature, term: Term) -> bool:
    """Whether a class is sure to sum to 1, and a class, a bit or an image to lie in [0, 1]. Arithmetic may not."""
    name, wire = signature.builtin_of(term), signature.type_of(term)
    if name in ("", "argmax", "temper") or not wire.kind.in_unit_range:
        return True
    if name == "constant":
        value = signature.value_of(term)
        if isinstance(value, Open):
            return False
        values = wire.kind.constant(value, wire)
        is_normalised = not wire.kind.is_categorical or math.isclose(sum(values), 1)
        return is_normalised and all(0 <= share <= 1 for share in values)
    operands = _operands(signature, term)
    return bool(operands) and all(is_probability(signature, operand) for operand in operands)


def _operands(signature: Signature, term: Term) -> Sequence[Term]:
    """The operands of a renaming, or of `1 - p` or `p * q` on bits, which keep labels and probabilities. Else none."""
    name, kind, arguments = signature.builtin_of(term), signature.type_of(term).kind, term[1:]
    if name == "subtract" and kind == BIT_KIND and signature.value_of(arguments[0]) == 1:
        arguments = arguments[1:]
    elif not (name == "convert" or (name == "multiply" and kind == BIT_KIND)):
        return ()
    return arguments if all(wire.kind == kind for wire in signature.types_of(arguments)) else ()


def told_of_logits(signature: Signature, box: Box, arguments: Sequence[Term]) -> Box:
    """The box, marked with which of its inputs have logits if it takes their logarithms.

    A sure network's logits are not those of the label that it equals, which are clamped. So the two are other boxes.
    """
    if not record_of(box).uses_logits:
        return box
    marks = tuple(_has_logits(signature, argument) for argument in arguments)
    return replace(box, params=(*box.params, ("logits", marks))) if any(marks) else box


def _has_logits(signature: Signature, term: Term) -> bool:
    box = signature.box_of(term)
    if box is None:
        return False
    if box.kind is not Kind.BUILTIN:
        return signature.type_of(term).discrete and box.role is not Kind.SOURCE
    if box.name in ("convert", "mix"):
        return any(_has_logits(signature, argument) for argument in term[1:])
    return record_of(box).keeps_logits


def hardness(signature: Signature, name: str, term: Term) -> Equal:
    """The equation that says that `term` is a label."""
    return Equal(name, argmax(signature, term), term)


def label_axioms(signature: Signature, parts: Sequence[Term]) -> Iterator[Equal]:
    """Says which of the boxes in `parts` give labels. Unless one is an `argmax`, no proof needs to know."""
    discrete = [part for part in parts if not isinstance(part, int) and signature.type_of(part).discrete]
    if not any(signature.builtin_of(part) == "argmax" for part in discrete):
        return
    for wire in dict.fromkeys(signature.types_of(discrete)):
        yield hardness(signature, HARD_LABELS, any_value(signature, wire))
    for part in discrete:
        # `1 - p` is a label wherever `p` is one.
        call = (part[0], *(label_of(signature, argument) for argument in part[1:]))
        if signature.builtin_of(call) != "argmax" and is_label(signature, call):
            yield hardness(signature, HARD_LABELS, call)
