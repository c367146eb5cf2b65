"""Reads type expressions."""

from typing import Any

from lossloom.compiler import limits
from lossloom.compiler.diagnostics import noting, user_error
from lossloom.compiler.elaborate.scope import Scope, TypeName, describe
from lossloom.compiler.elaborate.values import by_name, evaluate, is_constant
from lossloom.compiler.literals import Open
from lossloom.compiler.syntax import tree
from lossloom.compiler.syntax.tree import Expr, Name
from lossloom.compiler.types import ABSTRACT_KIND, KINDS, Type, Types


def is_type(expr: Expr, scope: Scope) -> bool:
    if isinstance(expr, Name):
        entity = scope.get(expr.text)
        return isinstance(entity, TypeName) or (entity is None and expr.text in KINDS)
    return isinstance(expr, tree.Index)


def read_type(expr: Expr, scope: Scope) -> Types:
    """The wires that a type expression stands for."""
    match expr:
        case tree.Beside():
            types = tuple(wire for part in expr.parts for wire in read_type(part, scope))
            if len(types) > limits.WIRES:
                raise user_error("limit", f"this stands for more than {limits.WIRES:,} wires", expr.span)
            return types
        case Name() if entity := scope.get(expr.text):
            if not isinstance(entity, TypeName):
                raise user_error("bad-type", f"`{expr.text}` is {describe(entity)}, not a type", expr.span)
            return entity.types
        case Name():
            return _built_in(tree.Index(expr.span, expr, (), ()), expr, scope)
        case tree.Index(head=Name() as head):
            return _built_in(expr, head, scope)
    raise user_error("bad-type", f"`{expr.span.text}` is not a type", expr.span, "write one such as `real[32]`")


def widths(expr: Expr, scope: Scope) -> tuple[int, ...]:
    """How many wires each written part of a type stands for."""
    return tuple(len(read_type(part, scope)) for part in (expr.parts if isinstance(expr, tree.Beside) else [expr]))


def _built_in(expr: tree.Index, head: Name, scope: Scope) -> Types:
    if head.text not in KINDS:
        if isinstance(scope.get(head.text), TypeName):
            raise user_error("bad-type", f"`{head.text}` takes nothing in brackets", expr.span)
        raise scope.missing("type", head, (TypeName,), KINDS)
    kind = KINDS[head.text]
    arguments: list[Any] = []
    has_fields = kind.arguments == "fields"
    if has_fields:
        arguments += [(name, read_type(value, scope)) for name, value in by_name(expr.options, None, "").items()]
    positional = () if has_fields else expr.arguments
    for argument in positional:
        if kind.arguments == "types":
            arguments += read_type(argument, scope)
        elif isinstance(argument, Name) and kind.arguments == "labels" and _is_label(argument, expr, scope):
            arguments.append(argument.text)
        else:
            value = evaluate(argument, scope)
            arguments += value if isinstance(value, tuple) else [value]
    if any(isinstance(argument, Open) for argument in arguments):
        return (Type(expr.span.text, ABSTRACT_KIND),)
    unexpected = expr.arguments if has_fields else expr.options
    with noting(expr.span, "in this type"):
        types = None if unexpected else kind.make(tuple(arguments))
    if types is None:
        raise user_error("bad-type", f"`{expr.span.text}` is not a type", expr.span, f"write {kind.example}")
    return types


def _is_label(name: Name, expr: tree.Index, scope: Scope) -> bool:
    return len(expr.arguments) > 1 or not is_constant(name, scope)
