"""The statements that name wires or relate them, in the body of a task, a `def` or a source."""

from collections.abc import Sequence

from lossloom.compiler.diagnostics import counted, user_error
from lossloom.compiler.elaborate.expressions import ExpressionElaborator, is_literal
from lossloom.compiler.elaborate.scope import Declared, NamedWires, Scope
from lossloom.compiler.elaborate.types import read_type
from lossloom.compiler.graph.diagram import Box, Kind, Wires
from lossloom.compiler.syntax import tree
from lossloom.compiler.syntax.tree import Expr, Name
from lossloom.compiler.types import Type, show


def bind(elaborator: ExpressionElaborator, statement: tree.Bind) -> dict[str, Wires]:
    """Runs a `draw`, `let` or `forall`, and returns the names that it adds to the elaborator's scope."""
    names, value = statement.names, statement.value
    if statement.keyword == "forall":
        types = read_type(value, elaborator.scope)
        groups = [_any_value(elaborator, name, types) for name in names]
    else:
        groups = _group_wires(elaborator, names, elaborator.feed(value), value)
    return name_wires(elaborator.scope, names, groups)


def name_wires(scope: Scope, names: Sequence[Name], groups: Sequence[Wires]) -> dict[str, Wires]:
    named: dict[str, Wires] = {}
    for name, wires in zip(names, groups, strict=True):
        if name.text in named:
            raise user_error(
                "duplicate", f"`{name.text}` names two wires here", name.span, "write `_` for one that is unused"
            )
        if name.text != "_":
            named[name.text] = wires
    scope.names.update({name: NamedWires(wires) for name, wires in named.items()})
    return named


def _any_value(elaborator: ExpressionElaborator, name: Name, types: tuple[Type, ...]) -> Wires:
    box = Box(Kind.FORALL, name.text, (), types, random=True, span=name.span)
    return elaborator.sketch.add(lambda dom, cod: box, (), types, name.span)


def _group_wires(elaborator: ExpressionElaborator, names: Sequence[Name], wires: Wires, value: Expr) -> list[Wires]:
    """Divides the wires among the names.

    Each name gets one wire, or a single name gets them all, or else the last box's signature groups them.
    """
    while isinstance(value, tree.Then | tree.Call):
        value = value.parts[-1] if isinstance(value, tree.Then) else value.head
    last = elaborator.scope.get(value.text) if isinstance(value, Name) else None
    signature_widths = last.groups if isinstance(last, Declared) else ()
    one_each = (1,) * len(wires)
    all_in_one = (len(wires),) if wires else ()
    for widths in (one_each, all_in_one, signature_widths):
        if len(widths) == len(names):
            remaining = iter(wires)
            return [tuple(next(remaining) for _ in range(width)) for width in widths]
    message = (
        f"there are {len(names)} names for {counted(len(wires), 'wire')}, {show(elaborator.sketch.types_of(wires))}"
    )
    raise user_error(
        "arity", message, names[0].span.to(names[-1].span), "name each wire, with `_` for one that is unused"
    )


def relate(elaborator: ExpressionElaborator, relation: tree.Relation, inputs: Wires = ()) -> tuple[Wires, Wires]:
    """Builds the two sides of `a ~ b`, each offered `inputs`, and unifies their types.

    A side that is just a literal is repeated for every wire of the other side.
    """
    sides = [elaborator.offer(side, inputs) for side in relation.sides]
    for position, side in enumerate(relation.sides):
        while is_literal(side, elaborator.scope) and len(sides[position]) < len(sides[1 - position]):
            sides[position] += elaborator.feed(side)
    left, right = sides
    span = relation.sides[0].span.to(relation.sides[1].span)
    if len(left) != len(right) or not left:
        types = [show(elaborator.sketch.types_of(side)) for side in sides]
        hint = "both sides must give the same wires, and at least one"
        raise user_error(
            "arity", f"the left side gives `{types[0]}`, but the right side gives `{types[1]}`", span, hint
        )
    for one, other in zip(left, right, strict=True):
        elaborator.sketch.unify(one, other, f"the sides of `{relation.sign}`", span)
    return left, right
