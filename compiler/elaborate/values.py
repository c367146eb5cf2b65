"""Evaluates constants and checks them as options."""

import math
import operator
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeGuard

from lossloom.compiler import limits
from lossloom.compiler.diagnostics import Span, counted, noting, unknown, user_error
from lossloom.compiler.elaborate.scope import Constant, Scope, TypeName, describe
from lossloom.compiler.graph.diagram import Spec
from lossloom.compiler.literals import Open, Text, Value, is_number
from lossloom.compiler.syntax import tree
from lossloom.compiler.syntax.tree import Expr, Name
from lossloom.compiler.types import Types
from lossloom.compiler.words import is_plugin
from lossloom.compiler.words.options import REQUIRED, Option
from lossloom.compiler.words.records import Word

_TRUTH = {"true": True, "false": False, "True": True, "False": False}
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "**": math.pow}


def is_constant(expr: Expr, scope: Scope) -> bool:
    if isinstance(expr, Name):
        return isinstance(scope.get(expr.text), Constant)
    if isinstance(expr, tree.Arithmetic):
        return all(is_constant(part, scope) for part in expr.parts)
    return isinstance(expr, tree.Literal | tree.List)


def _evaluate_with_type_names(expr: Expr, scope: Scope) -> Value:
    """Like `evaluate`, but a type's name, alone or in a list, evaluates to its text."""
    if isinstance(expr, tree.List):
        return tuple(part.text if _is_type_name(part, scope) else evaluate(part, scope) for part in expr.parts)
    return expr.text if _is_type_name(expr, scope) else evaluate(expr, scope)


def _is_type_name(expr: Expr, scope: Scope) -> TypeGuard[Name]:
    return isinstance(expr, Name) and isinstance(scope.get(expr.text), TypeName)


def evaluate(expr: Expr, scope: Scope) -> Value:
    """The value of a constant expression. It is `Open` if it depends on a pattern's const with no value yet."""
    match expr:
        case tree.Literal(value=str(text)):
            return Text.written_in(expr.span.file.path.parent, text)
        case tree.Literal():
            return expr.value
        case tree.List() | tree.Beside():
            return _list(expr, scope)
        case tree.Arithmetic():
            return _calculate(expr, scope)
        case Name(text=name):
            entity = scope.get(name)
            if isinstance(entity, Constant):
                return entity.value
            if entity:
                raise user_error(
                    "bad-value", f"`{name}` is {describe(entity)}, but this place needs a constant", expr.span
                )
            if name in _TRUTH:
                return _TRUTH[name]
            raise scope.missing("const", expr, (Constant,))
    raise user_error("bad-value", "this place needs a number, a string or a list", expr.span)


def _list(expr: tree.Compound, scope: Scope) -> Value:
    items = tuple(evaluate(part, scope) for part in expr.parts)
    # Consts that each repeat the last would otherwise grow without bound.
    level, total = list(items), 0
    for _ in range(limits.NESTING):
        total += len(level)
        if not level or total > limits.LIST_ITEMS:
            break
        level = [inner for item in level if isinstance(item, tuple) for inner in item]
    if level:
        raise user_error(
            "limit", f"this list has over {limits.LIST_ITEMS:,} items or {limits.NESTING} levels", expr.span
        )
    return Open(expr.span.text) if any(isinstance(item, Open) for item in items) else items


def _calculate(expr: tree.Arithmetic, scope: Scope) -> Value:
    values: list[Any] = [evaluate(part, scope) for part in expr.parts]
    if any(isinstance(value, Open) for value in values):
        return Open(expr.span.text)
    for part, value in zip(expr.parts, values, strict=True):
        if not is_number(value):
            raise user_error("bad-value", "arithmetic on constants takes numbers", part.span)
    result: float = values[0]
    try:
        for sign, value in zip(expr.operators, values[1:], strict=True):
            result = _OPERATORS[sign](result, value)
            if abs(result) >= 2**53:
                result = float(result)
        if math.isfinite(result):
            return result
    except (ArithmeticError, ValueError):
        pass
    raise user_error("bad-value", f"`{expr.span.text}` has no finite value", expr.span)


def _is_bare_word(expr: Expr, words: Collection[str], scope: Scope) -> TypeGuard[Name]:
    """Whether it is a name that stands for itself. No declaration hides one of the `words`."""
    if not (words and isinstance(expr, Name)):
        return False
    return expr.text in words or not is_constant(expr, scope)


def option_value(name: str, option: Option, expr: Expr, scope: Scope) -> Any:
    """Evaluates an option's expression, checks it, and converts it."""
    read = _evaluate_with_type_names if option.names_types else evaluate
    value = expr.text if _is_bare_word(expr, option.words, scope) else read(expr, scope)
    if option.words and isinstance(value, str) and value not in option.words:
        raise unknown(f"`{name}` called", value, option.words, expr.span)
    if isinstance(value, Open):
        return option.default
    if not option.accepts(value):
        shown = "" if isinstance(value, tuple) else f", not {value!r}"
        raise user_error("bad-value", f"`{name}` must be {option.wanted}{shown}", expr.span)
    return option.convert(value)


def by_name(given: Iterable[tree.Option], known: Iterable[str] | None, owner: str) -> dict[str, Expr]:
    """Maps each option's name to its expression. It refuses repeats, and names outside `known` if that is given."""
    exprs: dict[str, Expr] = {}
    names = None if known is None else list(known)
    for option in given:
        name = option.name
        if names is not None and name.text not in names:
            raise unknown(f"{owner} option", name.text, names, name.span, "" if names else "it takes no options")
        if name.text in exprs:
            raise user_error("duplicate", f"`{name.text}` is given twice", name.span, "remove one")
        exprs[name.text] = option.value
    return exprs


def read_options(word: Word, given: Mapping[str, Expr], scope: Scope) -> dict[str, Any]:
    """Every option of `word`, with its default where it isn't given."""
    return {
        name: option_value(name, option, given[name], scope) if name in given else option.default
        for name, option in word.options.items()
    }


def names_word(name: Name, words: Mapping[str, Word], scope: Scope) -> bool:
    """Whether it names one of these providers. A declaration hides another package's, but no built-in one."""
    return not (is_plugin(name.text) and scope.get(name.text)) and name.text in words


def require_options(name: str, word: Word, given: Collection[str], span: Span) -> None:
    for key, option in word.options.items():
        if option.default is REQUIRED and key not in given:
            raise user_error("arity", f"`{name}` needs its `{key}`", span, f"give {option.wanted}")


def spec(expr: Expr, words: Mapping[str, Word], what: str, scope: Scope, dom: Types = (), cod: Types = ()) -> Spec:
    """Checks a provider's call, such as `mlp(hidden = [64])`. Positional arguments fill the options in order."""
    call = expr if isinstance(expr, tree.Call) else tree.Call(expr.span, expr, (), ())
    if not isinstance(call.head, Name):
        hint = f"choose from {', '.join(words)}; name a diagram with `def`"
        raise user_error("bad-value", f"`{expr.span.text}` is no {what}", expr.span, hint)
    is_bare = names_word(call.head, words, scope) or not is_constant(call.head, scope)
    name = call.head.text if is_bare else evaluate(call.head, scope)
    if name not in words:
        raise unknown(what, str(name), words, call.head.span)
    name = str(name)
    with noting(call.head.span, "it is used here"):
        word = words[name]
    if len(call.arguments) > len(word.options):
        message = f"`{name}` takes {counted(len(word.options), 'argument')} without a name"
        raise user_error("arity", message, call.arguments[len(word.options)].span, "write the others as `name = value`")
    pairs = zip(word.options, call.arguments, strict=False)
    written = [*(tree.Option(Name(value.span, key), value) for key, value in pairs), *call.options]
    given = by_name(written, None if word.takes_any_option else word.options, f"`{name}`")
    values = read_options(word, given, scope)
    values |= {key: evaluate(value, scope) for key, value in given.items() if key not in values}
    require_options(name, word, given, expr.span)
    with noting(expr.span, "it is used here"):
        if misfit := word.misfit(dom, cod, values):
            raise user_error("misfit", f"`{name}` {misfit}")
    return Spec(name, values, expr.span)
