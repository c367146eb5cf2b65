"""Reads a task's `objective`: the formula that combines its laws into one loss."""

from collections.abc import Mapping

from lossloom.compiler.diagnostics import counted, unknown, user_error
from lossloom.compiler.elaborate.scope import Constant, Scope
from lossloom.compiler.elaborate.values import evaluate, is_constant
from lossloom.compiler.graph.task import Formula
from lossloom.compiler.literals import Open
from lossloom.compiler.syntax import tree
from lossloom.compiler.syntax.tree import Expr, Name
from lossloom.compiler.words.boxes import FORMULA_FUNCTIONS

_MINUS_ONE = Formula("number", value=-1)


def read_formula(expr: Expr, terms: Mapping[str, Formula], scope: Scope) -> Formula:
    """Reads the expression of an `objective`.

    `terms` are the laws by name, and each used task's whole objective by its alias.
    """
    match expr:
        case Name(text=name) if name in terms:
            return terms[name]
        case Name(text="step"):
            return Formula("step")
        case Name() if not is_constant(expr, scope):
            consts = [name for name, entity in scope.names.items() if isinstance(entity, Constant)]
            raise unknown("law or const", expr.text, [*terms, "step", *consts], expr.span)
        case Name() | tree.Literal():
            value = evaluate(expr, scope)
            if isinstance(value, Open):
                return Formula("const", value=value.name)
            if isinstance(value, int | float):
                return Formula("number", value=value + 0)  # Adding 0 makes a bool an int.
        case tree.Arithmetic():
            return _arithmetic(expr.operators, [read_formula(part, terms, scope) for part in expr.parts])
        case tree.Call(head=Name(text=name), options=()):
            if name not in FORMULA_FUNCTIONS:
                raise unknown("function", name, FORMULA_FUNCTIONS, expr.head.span)
            wanted, count = FORMULA_FUNCTIONS[name], len(expr.arguments)
            if count != wanted and (wanted or count < 2):
                message = f"`{name}` takes {counted(wanted, 'argument') if wanted else 'two or more arguments'}"
                raise user_error("arity", message, expr.span)
            return Formula(name, tuple(read_formula(argument, terms, scope) for argument in expr.arguments))
    raise user_error("bad-value", "an objective is arithmetic on laws, numbers and `step`", expr.span)


def _arithmetic(operators: tuple[str, ...], parts: list[Formula]) -> Formula:
    if operators == ("**",):
        return Formula("power", tuple(parts))
    for position, sign in enumerate(operators, 1):
        if sign == "-":
            parts[position] = Formula("product", (parts[position], _MINUS_ONE))
        elif sign == "/":
            parts[position] = Formula("power", (parts[position], _MINUS_ONE))
    return Formula("sum" if operators[0] in "+-" else "product", tuple(parts))
