"""The compound function, which combines the laws' losses into one objective, as a sympy expression."""

from collections.abc import Callable, Collection, Mapping

import sympy

from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.graph.task import Formula, Task
from lossloom.compiler.schedule.emit import Emitter
from lossloom.compiler.schedule.ir import Role

# With a space, it can't be the name of a law.
STEP = sympy.Symbol(" step", nonnegative=True)

FUNCTIONS: Mapping[str, Callable[..., sympy.Expr]] = {
    "sum": sympy.Add, "product": sympy.Mul, "power": sympy.Pow, "min": sympy.Min, "max": sympy.Max,
    "exp": sympy.exp, "log": sympy.log, "sqrt": sympy.sqrt, "abs": sympy.Abs,
    "sin": sympy.sin, "cos": sympy.cos, "tanh": sympy.tanh,
}  # fmt: skip
_NAMES = {function: name for name, function in FUNCTIONS.items()}


def compound(task: Task) -> sympy.Expr:
    """The objective, over symbols for the laws' values before their weights."""

    def convert(formula: Formula) -> sympy.Expr:
        match formula.head:
            case "law":
                weight = task.laws[str(formula.value)].weight
                return _number(weight) * sympy.Symbol(formula.value, real=True)
            case "number":
                return _number(float(formula.value))
            case "const":
                return sympy.Symbol(formula.value, real=True)
            case "step":
                return STEP
        return FUNCTIONS[formula.head](*map(convert, formula.arguments))

    try:
        expr = convert(task.objective)
        if not expr.has(sympy.nan, sympy.zoo, sympy.oo, -sympy.oo, sympy.I):
            return expr
    except (ValueError, ArithmeticError):
        pass
    raise user_error("bad-value", f"the objective of `{task.name}` has no finite value", task.span)


def _number(value: float) -> sympy.Expr:
    # Any larger integer could make sympy work out a huge power exactly.
    return sympy.Integer(value) if value in (-1, 0, 1) else sympy.Float(value)


def laws_in(expr: sympy.Expr) -> set[str]:
    return {symbol.name for symbol in expr.free_symbols if symbol != STEP}


def terms_with(expr: sympy.Expr, laws: Collection[str]) -> sympy.Expr:
    """The terms of the sum that the gradient of these laws depends on."""
    return sympy.Add(*(term for term in sympy.Add.make_args(expr) if not laws_in(term).isdisjoint(laws)))


def lower_compound(out: Emitter, expr: sympy.Expr, law: Callable[[str], int]) -> int:
    """Emits the operations that compute `expr`, and returns its slot. `law` gives the slot of a law's value."""
    if expr == STEP:
        return out.emit(Role.STEP, "step")
    if expr.is_Symbol:
        return law(expr.name)
    if expr.is_number:
        return out.emit(Role.CONSTANT, "constant", values=(float(expr),), shape=())
    weighted_terms = [term.as_coeff_Mul() for term in sympy.Add.make_args(expr)]
    weights, terms = zip(*weighted_terms, strict=True)
    if len(terms) > 1 or weights[0] is not sympy.S.One:
        slots = [lower_compound(out, term, law) for term in terms]
        return out.apply("weighted_sum", *slots, weights=tuple(map(float, weights)))
    name = _NAMES[expr.func]
    arguments = [lower_compound(out, argument, law) for argument in expr.args]
    if len(arguments) > 1:
        return out.apply(f"scalar_{name}", *arguments)
    return out.apply("scalar_function", *arguments, name=name)
