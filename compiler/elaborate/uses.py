"""Specialises a pattern for a `use` or a `refines`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from lossloom.compiler.diagnostics import Span, counted, noting, unknown, user_error
from lossloom.compiler.elaborate.arguments import fillers, infer
from lossloom.compiler.elaborate.instantiate import Instantiation
from lossloom.compiler.elaborate.scope import NamedWires, Scope
from lossloom.compiler.elaborate.types import read_type
from lossloom.compiler.elaborate.values import by_name, evaluate
from lossloom.compiler.graph.diagram import Box, BoxKey, Diagram, Kind, named
from lossloom.compiler.graph.substitute import fill
from lossloom.compiler.graph.task import Body, Equation, Law, Property, Task, qualified, trainable
from lossloom.compiler.literals import Value
from lossloom.compiler.syntax import tree
from lossloom.compiler.syntax.tree import Expr, Name


@dataclass(frozen=True)
class Pattern:
    """A task that can be used. `check` checks it with values for its `const` holes."""

    written: tree.Task
    check: Callable[[Mapping[str, Value]], Task]
    is_staged: bool


def parts_of(expr: Expr) -> tuple[Name, tuple[Expr, ...], list[tree.Option]]:
    """The name, the type arguments and the arguments of `P[A, B](hole = diagram, other)`."""
    arguments: list[tree.Option] = []
    if isinstance(expr, tree.Call):
        for bare in expr.arguments:
            if not isinstance(bare, Name):
                raise user_error(
                    "bad-value", "this argument doesn't say which hole it fills", bare.span, "write `hole = ...`"
                )
            arguments.append(tree.Option(bare, bare))
        arguments = sorted([*arguments, *expr.options], key=lambda option: option.name.span.start)
        expr = expr.head
    head, types = (expr.head, expr.arguments) if isinstance(expr, tree.Index) else (expr, ())
    if not isinstance(head, Name):
        raise user_error("bad-value", "this place needs the name of a task", expr.span)
    return head, types, arguments


def specialise(pattern: Pattern, expr: Expr, alias: str | None, scope: Scope) -> Task:
    """Substitutes the arguments in `expr` into a pattern, and prefixes its names with `alias`.

    With no alias, as in a `refines`, unfilled learners stay holes.
    """
    name, type_arguments, options = parts_of(expr)
    given = by_name(options, None, "")
    consts = {hole.name.text: hole for hole in pattern.written.holes if isinstance(hole, tree.Const)}
    for const, hole in consts.items():
        if hole.value is None and const not in given:
            raise _unfilled(name, "const", const, expr.span, hole.name.span)
    with noting(expr.span, f"`{name.text}` is used here"):
        task = pattern.check({const: evaluate(given[const], scope) for const in consts if const in given})
    replaceable = {**task.boxes(Kind.LEARNER, Kind.PROCESS, Kind.SOURCE), **{hole.name: hole for hole in task.holes}}
    for option in options:
        if option.name.text not in replaceable and option.name.text not in consts:
            raise unknown(f"`{name.text}` hole", option.name.text, [*replaceable, *consts], option.name.span)
        _refuse_wires(option.value, scope)
    arguments = [(replaceable[hole], value) for hole, value in given.items() if hole not in consts]
    unfilled = [hole for hole in task.holes if hole.name not in given]
    for box in unfilled:
        if box.role is not Kind.LEARNER:
            raise _unfilled(name, box.role, box.name, expr.span, box.span)
    if type_arguments and len(type_arguments) != len(task.variables):
        message = f"`{name.text}` takes {counted(len(task.variables), 'type')}, but gets {len(type_arguments)}"
        raise user_error("arity", message, expr.span, f"its parameters are [{', '.join(task.variables)}]")
    explicit_types = {key: read_type(value, scope) for key, value in zip(task.variables, type_arguments, strict=False)}
    instantiation = Instantiation(explicit_types or infer(task.variables, arguments, scope, expr.span))
    diagrams = dict(fillers([(instantiation.box(hole), value) for hole, value in arguments], scope))
    # A learner that an earlier `use` made moves under the new name, unless a stage trains it under its old one.
    new_learners = [box for box in task.boxes(Kind.LEARNER).values() if "." in box.name and not pattern.is_staged]
    holes = []
    for box in map(instantiation.box, unfilled + new_learners):
        if box.key not in diagrams:
            if alias is None and box.kind is Kind.HOLE:
                open_hole = replace(box, name=qualified(name.text, box.name))
                holes.append(open_hole)
                diagrams[Kind.HOLE, open_hole.name.removeprefix(f"{name.text}.")] = Diagram.of(open_hole)
            else:
                renamed = qualified(alias or name.text, box.name)
                span = expr.span if box.kind is Kind.HOLE else box.span
                diagrams[box.key] = Diagram.of(replace(box, kind=Kind.LEARNER, name=renamed, params=(), span=span))
    with noting(expr.span, f"`{name.text}` is used here"):
        return _substitute_task(task, instantiation, diagrams, alias or "", tuple(holes))


def _unfilled(pattern: Name, role: str, hole: str, span: Span, declared: Span | None) -> Exception:
    notes = [(declared, f"`{hole}` is declared here")]
    return user_error(
        "unfilled-hole", f"`{pattern.text}` needs its {role} `{hole}`", span, f"add `{hole} = ...`", notes
    )


def _refuse_wires(expr: Expr, scope: Scope) -> None:
    for inner, _ in tree.walk(expr):
        if isinstance(inner, Name) and isinstance(scope.names.get(inner.text), NamedWires):
            hint = "a used task makes its own draws: pass a source or a diagram, such as `data ; enc`"
            raise user_error("misplaced", f"`{inner.text}` is a wire, so it can't fill a hole", inner.span, hint)


def _substitute_task(
    task: Task, instantiation: Instantiation, diagrams: Mapping[BoxKey, Diagram], prefix: str, holes: tuple[Box, ...]
) -> Task:
    """A copy of the task with its types instantiated, its boxes replaced by `diagrams`, and its names prefixed."""
    fillings = ((hole, diagrams[hole.key]) for hole in task.holes if hole.role is Kind.LEARNER)
    folded_fillings = {
        hole.key: Diagram.of(named(qualified(prefix, hole.name), filling))
        for hole, filling in fillings
        if len(filling.nodes) > 1
    }

    def filled(keys: frozenset[BoxKey]) -> frozenset[BoxKey]:
        return trainable(
            inner_key for key in keys for inner_key in (diagrams[key].mentions if key in diagrams else [key])
        )

    def move_body(body: Body) -> Body:
        parts = {name: filled(keys) for name, keys in body.parts.items()}
        folded = (
            fill(body.folded or body.diagram, {**diagrams, **folded_fillings})
            if folded_fillings or body.folded
            else None
        )
        return Body(fill(body.diagram, diagrams), body.ports, parts, folded)

    def move_law(law: Law) -> Law:
        return replace(
            law,
            path=qualified(prefix, law.path),
            divergence=law.divergence and fill(instantiation.diagram(law.divergence), diagrams),
            named=law.named and tuple(map(filled, law.named)),
        )

    def move_assumption(assumption: Equation | Property) -> Equation | Property:
        if isinstance(assumption, Equation):
            return replace(assumption, path=qualified(prefix, assumption.path))
        return replace(
            assumption,
            name=qualified(prefix, assumption.name),
            subject=fill(instantiation.diagram(assumption.subject), diagrams),
        )

    return Task(
        task.name,
        task.span,
        {qualified(prefix, path): move_body(instantiation.body(body)) for path, body in task.bodies.items()},
        {law.name: law for law in map(move_law, task.laws.values())},
        task.objective.within(prefix),
        tuple(map(move_assumption, task.assumptions)),
        holes=holes,
    )
