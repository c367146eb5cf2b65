"""Checks the statements that only the prover reads: `covers`, `positive` and `refines`."""

from collections.abc import Callable

from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.elaborate.expressions import ExpressionElaborator, arity
from lossloom.compiler.elaborate.laws import learners_named
from lossloom.compiler.elaborate.scope import Declared, Scope
from lossloom.compiler.elaborate.sketch import Sketch
from lossloom.compiler.elaborate.uses import Pattern, parts_of, specialise
from lossloom.compiler.elaborate.values import by_name
from lossloom.compiler.graph.diagram import Kind
from lossloom.compiler.graph.task import Property, Refinement
from lossloom.compiler.syntax import tree
from lossloom.compiler.syntax.tree import Name
from lossloom.compiler.types import show


def read_property(law: tree.Law, scope: Scope) -> Property:
    predicate = law.relation.sign
    (expr,) = law.relation.sides
    sketch = Sketch((None,) * arity(expr, scope).wires, expr.span)
    subject = sketch.finish(ExpressionElaborator(sketch, scope).feed(expr, sketch.inputs), expr.span)
    dom, cod = subject.dom, subject.cod
    half = len(dom) // 2
    if predicate == "covers":
        fits, wanted = not dom, "a source"
    else:
        fits = bool(dom) and dom[:half] == dom[half:] and len(cod) == 1 and cod[0].scalar
        wanted = "a diagram `(T, T) -> real`"
    if not fits:
        message = f"`{predicate}` needs {wanted}, but this is `{show(dom)} -> {show(cod)}`"
        raise user_error("type-mismatch", message, expr.span)
    return Property(law.name.text, predicate, subject, law.name.span)


def read_refinement(law: tree.Law, pattern: Callable[[Name], Pattern], scope: Scope) -> Refinement:
    (expr,) = law.relation.sides
    goal = specialise(pattern(parts_of(expr)[0]), expr, None, scope)
    # `excluding` may also name a learner of the goal, by its full name or by its hole's.
    by_full_name = goal.boxes(Kind.LEARNER) | {hole.name: hole for hole in goal.holes}
    by_hole_name = {hole.name.partition(".")[2]: hole for hole in goal.holes}
    file_first = Scope(*scope.names.maps, {name: Declared(box) for name, box in (by_hole_name | by_full_name).items()})
    given = by_name(law.options, ["excluding"], "`refines`")
    excluded = learners_named(given["excluding"], file_first) if given else []
    if given:
        # An open hole and a learner of the file may share a name.
        holes_first = Scope({name: Declared(box) for name, box in by_hole_name.items()}, *file_first.names.maps)
        excluded = [*excluded, *learners_named(given["excluding"], holes_first)]
    return Refinement(law.name.text, goal, frozenset(excluded), law.name.span)
