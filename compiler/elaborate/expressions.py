"""Turns an expression into boxes and wires.

Every expression is a diagram. A named wire or a constant is one with no inputs, and `f(x, y)` is `x @ y ; f`,
so the point-free and the named notation are the same thing here.
"""

from collections.abc import Sequence

from lossloom.compiler import limits
from lossloom.compiler.diagnostics import Span, counted, listed, noting, user_error
from lossloom.compiler.elaborate import calls
from lossloom.compiler.elaborate.scope import Arity, Constant, Declared, NamedWires, Scope, Template, TypeName
from lossloom.compiler.elaborate.sketch import Sketch
from lossloom.compiler.elaborate.types import is_type, read_type
from lossloom.compiler.elaborate.values import by_name, evaluate, is_constant, read_options, require_options
from lossloom.compiler.graph.diagram import Wires
from lossloom.compiler.syntax import tree
from lossloom.compiler.syntax.tree import Expr, Name
from lossloom.compiler.types import CLASS_KIND, UNIT_GAUSSIAN, Type, show
from lossloom.compiler.words import ARCHITECTURES, BOXES, PROCESSES, SOURCES
from lossloom.compiler.words.boxes import OPERATORS, WIRING


def arity(expr: Expr, scope: Scope) -> Arity:
    """How many wires an expression takes as inputs."""
    if is_type(expr, scope):
        return Arity(len(read_type(expr, scope)))
    match expr:
        case Name():
            return _arity_of_name(expr, scope)
        case tree.Then():
            # In `id ; f` it is `f` that says how many wires the `id` meets.
            return arity(next((part for part in expr.parts if not _is_id(part, scope)), expr.parts[0]), scope)
        case tree.Beside():
            return _side_by_side(expr.parts, scope)
        case tree.Call() if expr.options and is_type(expr.head, scope):
            return Arity(0)
        case tree.Call():
            return _side_by_side(expr.arguments, scope) if expr.arguments else arity(expr.head, scope)
        case tree.Arithmetic():
            arities = [arity(part, scope) for part in expr.parts]
            if with_inputs := [operand for operand in arities if operand.wires]:
                widest = max(operand.wires for operand in with_inputs)
                return Arity(widest, stretches=all(operand.stretches for operand in with_inputs))
    return Arity(0)


def _is_id(expr: Expr, scope: Scope) -> bool:
    return isinstance(expr, Name) and expr.text == "id" and scope.get("id") is None


def _side_by_side(parts: Sequence[Expr], scope: Scope) -> Arity:
    arities = [arity(part, scope) for part in parts]
    return Arity(sum(part.wires for part in arities), sum(part.stretches for part in arities) == 1)


def _arity_of_name(name: Name, scope: Scope) -> Arity:
    match scope.get(name.text):
        case Declared(box):
            return Arity(len(box.dom))
        case Template(template_arity):
            return template_arity
        case None if name.text in WIRING:
            return Arity(WIRING[name.text].inputs, WIRING[name.text].stretches)
        case None if name.text == "max":
            return Arity(1, stretches=True)
        case None if is_box_word(name):
            return calls.arity_of(name.text) or Arity(0)
        case None if name.text != UNIT_GAUSSIAN and not _record_wire(name, scope):
            _class_label(name, scope)  # Raises if the name is unknown.
    return Arity(0)


def is_box_word(name: Name) -> bool:
    """Whether a built-in box has this name. Ask only about a name that the user hasn't declared."""
    with noting(name.span, "it is used here"):
        return name.text in BOXES and BOXES[name.text].is_named


def _record_wire(name: Name, scope: Scope) -> Wires:
    """The wire of a name such as `p.age`."""
    owner, _, field = name.text.partition(".")
    entity = scope.get(owner) if field else None
    return entity.wires if isinstance(entity, NamedWires) else ()


def _class_label(name: Name, scope: Scope) -> tuple[Type, str]:
    """The class and label of a name such as `Colour.red`, which is all that an undeclared name can be."""
    owner, _, label = name.text.partition(".")
    entity = scope.get(owner)
    if label and isinstance(entity, TypeName) and [wire.kind for wire in entity.types] == [CLASS_KIND]:
        return entity.types[0], label
    is_source = name.text == "mix" or name.text in SOURCES
    if is_source or name.text in ARCHITECTURES or name.text in PROCESSES:
        keyword = "learner" if name.text in ARCHITECTURES else "process"
        owner = "source s : T" if is_source else f"{keyword} f : A -> B"
        hint = f"declare it first: `{owner} = {name.text}(...)`"
        raise user_error("misplaced", f"`{name.text}` can't stand inside a diagram", name.span, hint)
    kinds = (Declared, Template, NamedWires, Constant, TypeName)
    raise scope.missing("box or wire", name, kinds, [*WIRING, *BOXES.usable(lambda word: word.is_named), UNIT_GAUSSIAN])


def is_literal(expr: Expr, scope: Scope) -> bool:
    """Whether `expr` is a constant or the unit Gaussian, whose type comes from its context."""
    unit = isinstance(expr, Name) and expr.text == UNIT_GAUSSIAN and scope.get(expr.text) is None
    return unit or is_constant(expr, scope)


class ExpressionElaborator:
    """Feeds wires of one sketch through expressions of one scope."""

    def __init__(self, sketch: Sketch, scope: Scope) -> None:
        self.sketch = sketch
        self.scope = scope

    def feed(self, expr: Expr, inputs: Wires = (), places: Sequence[Span] = ()) -> Wires:
        """Adds the expression's boxes on `inputs`, and returns its outputs. `places` has each input's span."""
        outputs = self._feed(expr, inputs, places)
        if len(outputs) > limits.WIRES:
            raise user_error("limit", f"this gives more than {limits.WIRES:,} wires", expr.span)
        return outputs

    def offer(self, expr: Expr, inputs: Wires) -> Wires:
        """Like `feed`, but a diagram with no inputs ignores them."""
        return self.feed(expr, inputs if inputs and arity(expr, self.scope).wires else ())

    def _feed(self, expr: Expr, inputs: Wires, places: Sequence[Span]) -> Wires:
        if is_literal(expr, self.scope):
            calls.check_arity(self.sketch, expr.span.text, Arity(0), inputs, expr.span)
            return (self._literal(expr, None),)
        if is_type(expr, self.scope):
            return self._convert(expr, inputs)
        match expr:
            case tree.Then():
                for part in expr.parts:
                    inputs = self.feed(part, inputs)
                return inputs
            case tree.Beside():
                return sum(self._beside(expr.parts, inputs, expr.span), ())
            case tree.Arithmetic():
                return self._arithmetic(expr, inputs)
            case tree.Call():
                return self._call(expr, inputs)
        assert isinstance(expr, Name)
        return self._name(expr, inputs, places, ())

    def _literal(self, expr: Expr, gives: Type | None, span: Span | None = None) -> int:
        value = evaluate(expr, self.scope) if is_constant(expr, self.scope) else UNIT_GAUSSIAN
        return calls.constant(self.sketch, value, span or expr.span, gives)

    def _convert(self, expr: Expr, inputs: Wires) -> Wires:
        types = read_type(expr, self.scope)
        if len(types) == 1 and len(inputs) == len(types[0].fields) > 1:
            return self._record(types[0], inputs, [expr.span] * len(inputs), expr.span)
        calls.check_arity(self.sketch, expr.span.text, Arity(len(types)), inputs, expr.span)
        pairs = zip(inputs, types, strict=True)
        return tuple(calls.call_builtin(self.sketch, "convert", (wire,), expr.span, gives=to) for wire, to in pairs)

    def _record(self, record: Type, fields: Wires, places: Sequence[Span], span: Span) -> Wires:
        for wire, name, wanted, place in zip(fields, record.fields, record.parts, places, strict=True):
            self.sketch.expect(wire, wanted, f"the field `{name}` of `{record}` must be", place)
        return (calls.call_builtin(self.sketch, "record", fields, span, gives=record),)

    def _named_fields(self, expr: tree.Call, record: Type) -> Wires:
        given = by_name(expr.options, record.fields, f"`{record}`")
        missing = [name for name in record.fields if name not in given]
        if expr.arguments or missing:
            message = f"`{record}` needs " + ("each field by name" if expr.arguments else f"its {listed(missing)} too")
            raise user_error("arity", message, expr.span, f"its fields are {listed(record.fields)}")
        wires = [self.feed(given[name]) for name in record.fields]
        places = [given[name].span for name in record.fields]
        for name, field_wires, place in zip(record.fields, wires, places, strict=True):
            calls.check_arity(self.sketch, name, Arity(1), field_wires, place)
        return self._record(record, sum(wires, ()), places, expr.span)

    def _beside(self, parts: Sequence[Expr], inputs: Wires, span: Span) -> list[Wires]:
        if not inputs:
            return [self.feed(part) for part in parts]
        arities = [arity(part, self.scope) for part in parts]
        spare = len(inputs) - sum(part_arity.wires for part_arity in arities)
        if spare < 0 or (spare and sum(part_arity.stretches for part_arity in arities) != 1):
            message = (
                f"this takes {counted(len(inputs) - spare, 'wire')}, "
                f"but gets {len(inputs)}, {show(self.sketch.types_of(inputs))}"
            )
            hint = "give each wire a part of its own: `id` passes one on, and `discard` drops one"
            raise user_error(
                "arity", message, span, hint, [(self.sketch.origins[inputs[0]], "the wires come from here")]
            )
        outputs, start = [], 0
        for part, part_arity in zip(parts, arities, strict=True):
            end = start + part_arity.wires + (spare if part_arity.stretches else 0)
            outputs.append(self.feed(part, inputs[start:end]))
            start = end
        return outputs

    def _arithmetic(self, expr: tree.Arithmetic, inputs: Wires) -> Wires:
        """Each operand that takes wires gets its own copy of them, so `id + f` is a residual block."""
        if inputs and not arity(expr, self.scope).wires:
            calls.check_arity(self.sketch, expr.span.text, Arity(0), inputs, expr.span)
        result = self.offer(expr.parts[0], inputs)
        for sign, part in zip(expr.operators, expr.parts[1:], strict=True):
            other = self.offer(part, inputs)
            span = expr.span.to(part.span)
            if len(result) != 1 or len(other) != 1:
                message = f"`{sign}` joins one wire with one wire, but gets {len(result)} and {len(other)}"
                raise user_error("arity", message, span, "name the wires with `let` first")
            result = (calls.call_builtin(self.sketch, OPERATORS[sign], result + other, span),)
        return result

    def _call(self, expr: tree.Call, inputs: Wires) -> Wires:
        head, arguments = expr.head, expr.arguments
        arity(head, self.scope)  # An unknown head is the error to report, rather than one in its arguments.
        if expr.options and is_type(head, self.scope) and (types := read_type(head, self.scope)) and types[0].fields:
            calls.check_arity(self.sketch, expr.span.text, Arity(0), inputs, expr.span)
            return self._named_fields(expr, types[0])
        if is_type(head, self.scope) and len(arguments) == 1 and is_literal(arguments[0], self.scope):
            calls.check_arity(self.sketch, expr.span.text, Arity(0), inputs, expr.span)
            return tuple(self._literal(arguments[0], to, expr.span) for to in read_type(head, self.scope))
        places: list[Span] = []
        if arguments:
            groups = self._beside(arguments, inputs, expr.span)
            places = [argument.span for argument, group in zip(arguments, groups, strict=True) for _ in group]
            inputs = sum(groups, ())
        if isinstance(head, Name) and self.scope.get(head.text) is None and is_box_word(head):
            return self._name(head, inputs, places, expr.options)
        if expr.options:
            hint = "give its wires in order, without names"
            raise user_error("bad-value", f"`{head.span.text}` takes no options", expr.options[0].name.span, hint)
        return self.feed(head, inputs, places)

    def _name(self, name: Name, inputs: Wires, places: Sequence[Span], options: Sequence[tree.Option]) -> Wires:
        sketch, text, span = self.sketch, name.text, name.span
        match self.scope.get(text):
            case Declared(box):
                return calls.call_box(sketch, box, inputs, span, places)
            case Template() as template:
                return calls.call_template(sketch, text, template, inputs, span)
            case NamedWires(wires):
                calls.check_arity(sketch, text, Arity(0), inputs, span)
                return wires
        if text == "max" and len(inputs) == 1 and not options:
            return (calls.call_builtin(sketch, "greatest", inputs, span),)
        calls.check_arity(sketch, text, arity(name, self.scope), inputs, span)
        if record := _record_wire(name, self.scope):
            return (calls.call_builtin(sketch, "field", record, span, (("name", text.partition(".")[2]),)),)
        if text in WIRING:
            return WIRING[text].rewire(inputs)
        if is_box_word(name):
            word = BOXES[text]
            given = by_name(options, word.options, f"`{text}`")
            require_options(text, word, given, span)
            params = read_options(word, given, self.scope)
            return (calls.call_builtin(sketch, text, inputs, span, tuple(params.items())),)
        owner, label = _class_label(name, self.scope)
        return (calls.constant(sketch, label, span, owner),)
