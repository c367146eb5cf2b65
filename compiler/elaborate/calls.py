"""Adds calls to a `Sketch`, a diagram under construction, with the rules that infer their wires' types.

A rule returns whether it is finished, and is retried until it is. With `guess`, it may fall back on a default.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from lossloom.compiler.diagnostics import Span, counted, noting, unknown, user_error
from lossloom.compiler.elaborate.scope import Arity, Instance, PartialTypes, Template
from lossloom.compiler.elaborate.sketch import Sketch
from lossloom.compiler.graph.diagram import Box, Params, Wires
from lossloom.compiler.types import REAL, Type, gaussian, joined, show
from lossloom.compiler.words import BOXES, builtin

# The number of inputs for each kind of signature. `words/records.py` gives their types.
ARITIES: Mapping[str, Arity] = {
    "same": Arity(1),
    "score": Arity(1),
    "sample": Arity(1),
    "compare": Arity(2),
    "arithmetic": Arity(2),
    "concat": Arity(2, stretches=True),
    "derive": Arity(2),
    "field": Arity(1),
}


def arity_of(name: str) -> Arity | None:
    word = BOXES[name]
    return Arity(word.inputs) if word.inputs else ARITIES.get(word.signature)


def check_arity(sketch: Sketch, name: str, arity: Arity, inputs: Wires, span: Span, box: Box | None = None) -> None:
    if len(inputs) == arity.wires or (arity.stretches and len(inputs) > arity.wires):
        return
    got = f"{len(inputs)}, {show(sketch.types_of(inputs))}" if inputs else "none"
    at_least = "at least " if arity.stretches else ""
    message = f"`{name}` takes {at_least}{counted(arity.wires, 'wire')}, but gets {got}"
    hint = f"its signature is `{box.signature}`" if box else "`id` passes a wire on, and `discard` drops one"
    if not inputs:
        hint = "give it its inputs in brackets, or feed a point-free law with `law Name on source: ...`"
    raise user_error("arity", message, span, hint, [(box.span if box else None, f"`{name}` is declared here")])


def call_box(sketch: Sketch, box: Box, inputs: Wires, span: Span, argument_spans: Sequence[Span] = ()) -> Wires:
    """Adds a call of a declared box to the sketch. `argument_spans` locate its arguments, if they are written."""
    check_arity(sketch, box.name, Arity(len(box.dom)), inputs, span, box)
    for position, (wire, wanted) in enumerate(zip(inputs, box.dom, strict=True)):
        subject = f"`{box.name}` expects" if len(inputs) == 1 else f"input {position + 1} of `{box.name}` must be"
        sketch.expect(wire, wanted, subject, argument_spans[position] if argument_spans else span, box.span)
    sketch.mentions.update(box.body.mentions if box.body else [box.key])
    return sketch.add(lambda dom, cod: box, inputs, box.cod, span)


def call_template(sketch: Sketch, name: str, template: Template, inputs: Wires, span: Span) -> Wires:
    """Adds a call of a `def` whose types depend on its caller, and returns its outputs."""
    check_arity(sketch, name, template.arity, inputs, span)
    sketch.mentions |= template.mentions

    def instantiate(dom: PartialTypes, cod: PartialTypes | None, guess: bool) -> Instance:
        with noting(span, f"`{name}` is called here"):
            return template.instance(dom, cod, guess)

    def rule(guess: bool) -> bool:
        inferred = instantiate(sketch.types_of(inputs), sketch.types_of(outputs), guess)
        for wire, wanted in zip(inputs + outputs, inferred.dom + inferred.cod, strict=True):
            sketch.expect(wire, wanted, f"`{name}` expects", span)
        return sketch.known(inputs + outputs) is not None

    cod = instantiate(sketch.types_of(inputs), None, guess=False).cod
    outputs = sketch.add(lambda dom, cod: instantiate(dom, cod, guess=True).box, inputs, cod, span)
    sketch.require(rule)
    return outputs


def call_builtin(
    sketch: Sketch, name: str, inputs: Wires, span: Span, params: Params = (), gives: Type | None = None
) -> int:
    """Adds a call of a built-in box, and returns its one output. `gives` is that output's type, if known."""
    signature = BOXES[name].signature
    if arity := arity_of(name):
        check_arity(sketch, name, arity, inputs, span)
    if signature in ("score", "compare"):
        gives = REAL
    (output,) = sketch.add(lambda dom, cod: builtin(name, dom, cod, params, span), inputs, (gives,), span)
    if signature in ("same", "modulate", "derive"):
        like_output = inputs[1] if signature == "derive" else inputs[0]  # The input whose type the output has.
        sketch.unify(like_output, output, "", span)
        if signature == "modulate":
            for other in inputs[1:]:
                sketch.require(partial(_real_or_same_type, sketch, name, inputs[0], other, span))
    elif signature == "field":
        sketch.require(lambda guess: _field(sketch, dict(params)["name"], inputs[0], output, span))
    elif signature == "compare":
        sketch.unify(inputs[0], inputs[1], f"the wires that `{name}` compares", span)
    elif signature in _RULES:
        sketch.require(lambda guess: _RULES[signature](sketch, inputs, output, span, guess))
    return output


def constant(sketch: Sketch, value: Any, span: Span, gives: Type | None = None) -> int:
    """Adds a literal to the sketch. Its type is `gives`, or else is inferred from its use."""
    wire = call_builtin(sketch, "constant", (), span, (("value", value),), gives)
    if gives is None and not isinstance(value, tuple | str):
        sketch.numbers.add(wire)
    return wire


def _real_or_same_type(sketch: Sketch, name: str, wire: int, other: int, span: Span, guess: bool) -> bool:
    """The rule that `other` is a `real` or has the type of `wire`. `temper` takes any scalar."""
    if other in sketch.numbers and not sketch.type_of(other):
        sketch.expect(other, REAL, "", span)
    other_type = sketch.type_of(other)
    is_temperature = name == "temper" and other_type and other_type.scalar
    if other_type != REAL and not is_temperature and (other_type or guess):
        sketch.unify(wire, other, f"the inputs of `{name}`", span)
    return bool(other_type) or guess


def _field(sketch: Sketch, name: str, wire: int, output: int, span: Span) -> bool:
    """The rule that `output` has the type of the field `name` of the record on `wire`."""
    if (record := sketch.type_of(wire)) is None:
        return False
    if name not in record.fields:
        raise unknown(
            f"`{record}` field", name, record.fields, span, "" if record.fields else "only a record has fields"
        )
    sketch.expect(output, record.parts[record.fields.index(name)], f"the field `{name}` is", span)
    return True


def _sample(sketch: Sketch, inputs: Wires, output: int, span: Span, guess: bool) -> bool:
    """The rule `gaussian[T] -> T`."""
    given, wanted = sketch.type_of(inputs[0]), sketch.type_of(output)
    if given is None:
        if guess and wanted:
            sketch.expect(inputs[0], gaussian(wanted), "", span)
        return False
    if not given.kind.is_distribution:
        message = f"`sample` expects a `gaussian[...]`, but this wire carries `{given}`"
        raise user_error(
            "type-mismatch", message, span, f"let its learner give `gaussian[{given}]`", [sketch.origin(inputs[0])]
        )
    sketch.expect(output, given.parts[0], "`sample` gives", span)
    return True


def _concat(sketch: Sketch, inputs: Wires, output: int, span: Span, guess: bool) -> bool:
    """The rule that the output has the inputs' joined type, unless its use gives it another."""
    if guess and not sketch.type_of(output) and (parts := sketch.known(inputs)):
        sketch.expect(output, joined(parts), "", span)
    return sketch.type_of(output) is not None


def _arithmetic(sketch: Sketch, inputs: Wires, output: int, span: Span, guess: bool) -> bool:
    """The rule `(T, T) -> T`, where either operand may be a `real` instead."""
    for wire in inputs:
        if wire in sketch.numbers and not sketch.type_of(wire):
            sketch.expect(wire, REAL, "", span)
    left, right = inputs
    types = sketch.types_of(inputs)
    if REAL in types:
        sketch.unify(right if types[0] == REAL else left, output, "this arithmetic and its place", span)
        return True
    if all(types) or guess or sketch.type_of(output) == REAL:
        sketch.unify(left, right, "the operands of this arithmetic", span)
        sketch.unify(left, output, "this arithmetic and its place", span)
        return True
    sketch.expect(output, types[0] or types[1], "this arithmetic gives", span)
    return False


_RULES: Mapping[str, Callable[[Sketch, Wires, int, Span, bool], bool]] = {
    "sample": _sample,
    "concat": _concat,
    "arithmetic": _arithmetic,
}
