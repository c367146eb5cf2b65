"""Checks the diagrams that fill a pattern's holes, inferring its type arguments from them."""

from collections import Counter
from collections.abc import Mapping, Sequence

from lossloom.compiler.diagnostics import LossloomError, Span, counted, listed, user_error
from lossloom.compiler.elaborate.expressions import ExpressionElaborator, arity
from lossloom.compiler.elaborate.scope import PartialTypes, Scope
from lossloom.compiler.elaborate.sketch import Sketch
from lossloom.compiler.graph.diagram import Box, BoxKey, Diagram, Wires
from lossloom.compiler.syntax.tree import Expr
from lossloom.compiler.types import Type, Types, instantiate, show

Bindings = dict[str, Types]
Arguments = Sequence[tuple[Box, Expr]]


def infer(variables: Sequence[str], arguments: Arguments, scope: Scope, span: Span) -> Bindings:
    """Infers the types that each of a pattern's type parameters stands for.

    What is certain is bound first. The last resort is to guess one wire for each parameter.
    """
    bindings: Bindings = {}
    guess = False
    while len(bindings) < len(variables):
        bound_before = len(bindings)
        for hole, expr in arguments:
            if len(bindings) == bound_before or not guess:
                dom, cod = _signature(hole, expr, bindings, scope, guess)
                _match(hole.dom, dom, bindings, guess)
                _match(hole.cod, cod, bindings, guess)
        if len(bindings) == bound_before and guess:
            missing = listed(name for name in variables if name not in bindings)
            hint = f"give them all in brackets after the pattern's name, in the order [{', '.join(variables)}]"
            raise user_error("cannot-infer", f"the arguments don't tell what type to take for {missing}", span, hint)
        guess = len(bindings) == bound_before
    return bindings


def _variable(pattern: Type) -> Type:
    """The `T` of a generic `gaussian[T]`, or else the type itself."""
    return pattern.parts[0] if pattern.kind.is_distribution and pattern.generic else pattern


def _unbound(patterns: Types, bindings: Bindings) -> Counter[str]:
    """Counts the occurrences of each type parameter that isn't bound yet."""
    variables = map(_variable, patterns)
    return Counter(
        variable.name for variable in variables if variable.kind.is_parameter and variable.name not in bindings
    )


def _signature(
    hole: Box, expr: Expr, bindings: Bindings, scope: Scope, guess: bool
) -> tuple[PartialTypes, PartialTypes]:
    """Infers what it can of an argument's input and output types.

    The argument's own types are tried before the hole's, so that a misfit is reported as one.
    """
    inputs = arity(expr, scope)
    attempts: list[PartialTypes] = [] if inputs.stretches and not guess else [(None,) * inputs.wires]
    if not _unbound(hole.dom, bindings):
        dom = instantiate(hole.dom, bindings)
        if inputs.stretches:
            attempts = [dom]
        elif len(dom) == inputs.wires:
            attempts.append(dom)
    inferred: tuple[PartialTypes, PartialTypes] = (None,), (None,)
    for attempt in attempts:
        sketch = Sketch(attempt, expr.span)
        outputs = ExpressionElaborator(sketch, scope).feed(expr, sketch.inputs)
        sketch.solve(with_defaults=guess)
        inferred = sketch.types_of(sketch.inputs), sketch.types_of(outputs)
        if all(inferred[0] + inferred[1]):
            break
    return inferred


def _match(patterns: Types, inferred: PartialTypes, bindings: Bindings, guess: bool) -> None:
    """Binds the unbound parameters in `patterns` by lining them up with `inferred`, if the wires divide evenly."""
    unbound = _unbound(patterns, bindings)
    if not unbound or (len(unbound) > 1 and not guess):
        return
    fixed = [pattern for pattern in patterns if _variable(pattern).name not in unbound]
    fixed_width = sum(len(instantiate((pattern,), bindings)) for pattern in fixed)
    width, remainder = divmod(len(inferred) - fixed_width, unbound.total())
    if remainder or width < (1 if len(patterns) > 1 else 0) or (len(unbound) > 1 and width > 1):
        return
    start = 0
    for pattern in patterns:
        name = _variable(pattern).name
        end = start + (width if name in unbound else len(instantiate((pattern,), bindings)))
        types = [wire for wire in inferred[start:end] if wire]
        if name in unbound and len(types) == width:
            is_distribution = pattern.kind.is_distribution
            bindings.setdefault(
                name, tuple(wire.parts[0] if is_distribution and wire.parts else wire for wire in types)
            )
        start = end


def fillers(arguments: Arguments, scope: Scope) -> Mapping[BoxKey, Diagram]:
    """Each argument as a diagram of its hole's type, whose parameters are already replaced."""
    return {hole.key: _filler(hole, expr, scope) for hole, expr in arguments}


def _filler(hole: Box, expr: Expr, scope: Scope) -> Diagram:
    inputs = arity(expr, scope)
    width = max(len(hole.dom), inputs.wires) if inputs.stretches else inputs.wires
    sketch = Sketch((None,) * width, expr.span)
    outputs = ExpressionElaborator(sketch, scope).feed(expr, sketch.inputs)
    sketch.solve(with_defaults=False)
    for wires, types in ((sketch.inputs, hole.dom), (outputs, hole.cod)):
        pairs = list(zip(sketch.types_of(wires), types, strict=False))
        if len(wires) != len(types) or any(actual not in (None, wanted) for actual, wanted in pairs):
            raise _misfit(hole, expr, sketch, outputs)
    for wire, wanted in zip(sketch.inputs + outputs, hole.dom + hole.cod, strict=True):
        sketch.expect(wire, wanted, f"`{hole.name}` must give", expr.span, hole.span)
    return sketch.finish(outputs, expr.span)


def _misfit(hole: Box, expr: Expr, sketch: Sketch, outputs: Wires) -> LossloomError:
    inferred = f"{show(sketch.types_of(sketch.inputs))} -> {show(sketch.types_of(outputs))}"
    hint = "the other arguments fix the pattern's types: check them too"
    if len(outputs) > len(hole.cod):
        hint = f"it gives {counted(len(outputs), 'wire')}: drop one as in `data ; id @ discard`"
    notes = [(hole.span, f"`{hole.name}` is declared here")]
    return user_error(
        "type-mismatch", f"`{hole.name}` must be `{hole.signature}`, but this is `{inferred}`", expr.span, hint, notes
    )
