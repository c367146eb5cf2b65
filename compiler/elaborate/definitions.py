"""Checks a `def`."""

from functools import cache

from lossloom.compiler.diagnostics import counted, user_error
from lossloom.compiler.elaborate.bindings import bind, name_wires
from lossloom.compiler.elaborate.expressions import ExpressionElaborator, arity
from lossloom.compiler.elaborate.scope import Arity, Declared, Instance, PartialTypes, Scope, Template
from lossloom.compiler.elaborate.sketch import Sketch
from lossloom.compiler.elaborate.types import read_type, widths
from lossloom.compiler.graph.diagram import BoxKey, Wires, named
from lossloom.compiler.syntax import tree
from lossloom.compiler.syntax.tree import Expr
from lossloom.compiler.types import show


def define(definition: tree.Def, scope: Scope) -> Declared | Template:
    """Elaborates a `def`: a plain box if its body fixes its types, else a template that each call completes."""
    mentions: set[BoxKey] = set()

    @cache
    def instance(dom: PartialTypes, cod: PartialTypes | None, with_defaults: bool) -> Instance:
        sketch = Sketch(dom, definition.name.span)
        outputs = _elaborate_body(definition, ExpressionElaborator(sketch, scope.inner()))
        for wire, wanted in zip(outputs, cod or (), strict=False):
            sketch.expect(wire, wanted, "the caller expects", definition.body.result.span)
        sketch.solve(with_defaults)
        mentions.update(sketch.mentions)
        body = sketch.diagram(outputs)
        box = named(definition.name.text, body, definition.name.span) if body else None
        return Instance(sketch.types_of(sketch.inputs), sketch.types_of(outputs), box)

    inputs = _arity(definition, scope)
    general = instance((None,) * inputs.wires, None, False)
    if general.box:
        return Declared(general.box, widths(definition.cod, scope) if definition.cod else ())
    return Template(inputs, instance, frozenset(mentions))


def _arity(definition: tree.Def, scope: Scope) -> Arity:
    """How many wires the `def` takes."""
    if definition.parameters is not None:
        return Arity(sum(_width(parameter, scope) for parameter in definition.parameters))
    if definition.dom:
        return Arity(len(read_type(definition.dom, scope)))
    return Arity(0) if definition.body.steps else arity(definition.body.result, scope)


def _width(parameter: tree.Parameter, scope: Scope) -> int:
    return len(read_type(parameter.type, scope)) if parameter.type else 1


def _elaborate_body(definition: tree.Def, elaborator: ExpressionElaborator) -> Wires:
    """Adds the `def`'s body to the sketch, checks it against the annotations, and returns its output wires."""
    sketch, scope, name = elaborator.sketch, elaborator.scope, definition.name.text
    outer = Scope(*scope.names.maps[1:])

    def check_annotation(wires: Wires, annotation: Expr | None, preamble: str, at: Expr) -> None:
        if not annotation:
            return
        types = read_type(annotation, outer)
        if len(types) != len(wires):
            message = f"{preamble} {show(types)}, but there are {counted(len(wires), 'wire')}"
            raise user_error("arity", message, at.span, "check the signature", [(annotation.span, "it is stated here")])
        for wire, wanted in zip(wires, types, strict=True):
            sketch.expect(wire, wanted, preamble, at.span, annotation.span)

    check_annotation(sketch.inputs, definition.dom, f"`{name}` expects", definition.name)
    parameter_wires, remaining = [], iter(sketch.inputs)
    for parameter in definition.parameters or ():
        wires = tuple(next(remaining) for _ in range(_width(parameter, outer)))
        parameter_wires.append(wires)
        check_annotation(wires, parameter.type, f"`{name}` expects", parameter.name)
        for wire in wires:
            sketch.origins[wire] = parameter.name.span
    name_wires(scope, [parameter.name for parameter in definition.parameters or ()], parameter_wires)
    for step in definition.body.steps:
        if isinstance(step, tree.Relation):
            hint = "filter the rows in a source: `source s { draw ... where ... return ... }`"
            raise user_error("misplaced", "`where` can't stand in a `def`", step.sides[0].span, hint)
        bind(elaborator, step)
    outputs = elaborator.feed(definition.body.result, tuple(remaining))
    check_annotation(outputs, definition.cod, f"`{name}` must give", definition.body.result)
    return outputs
