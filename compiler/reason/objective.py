"""What a task's objective asks of each law. The checker trusts this reading."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import sympy

from lossloom.compiler.graph.diagram import Diagram
from lossloom.compiler.graph.substitute import expand
from lossloom.compiler.graph.task import Law, Task
from lossloom.compiler.reason.translate import Translator
from lossloom.compiler.schedule.compound import compound

# For each law, the laws that must be met along with it before the value is sure to change. Only `max` adds any.
_Strict = Mapping[sympy.Expr, frozenset[sympy.Expr]]


@dataclass(frozen=True)
class Demands:
    """What an objective asks of its laws.

    `laws` are those that the objective depends on, once its terms have cancelled. Breaking a `needed` law always makes
    the objective worse. Breaking an `opposed` one may make it better.
    """

    laws: tuple[Law, ...] = ()
    needed: tuple[Law, ...] = ()
    opposed: tuple[Law, ...] = ()

    def caveat(self, law: Law) -> str:
        """Why an optimum need not meet the law, if it need not."""
        if law in self.needed:
            return ""
        if law in self.opposed:
            return "the objective may gain from breaking it"
        return "the objective may lose nothing from breaking it"


@dataclass(frozen=True)
class _Trend:
    """The laws with whose loss an expression may rise or fall, and those with which it surely does."""

    may_rise: frozenset[sympy.Expr] = frozenset()
    may_fall: frozenset[sympy.Expr] = frozenset()
    rises: _Strict = field(default_factory=dict)
    falls: _Strict = field(default_factory=dict)

    def flipped(self) -> "_Trend":
        return _Trend(self.may_fall, self.may_rise, self.falls, self.rises)

    def weakened(self) -> "_Trend":
        return _Trend(self.may_rise, self.may_fall)

    def times(self, factor: sympy.Expr) -> "_Trend":
        """The trend after a step whose slope has the sign of `factor`."""
        if factor.is_positive:
            return self
        if factor.is_negative:
            return self.flipped()
        if factor.is_nonnegative:
            return self.weakened()
        if factor.is_nonpositive:
            return self.flipped().weakened()
        return self.either_way()

    def either_way(self) -> "_Trend":
        laws = self.may_rise | self.may_fall
        return _Trend(laws, laws)


def demands_of(task: Task) -> Demands:
    if not task.minimised:
        return Demands()
    translator = Translator.of(task)[0]
    losses = {
        law: sympy.Dummy(nonnegative=True) if translator.is_exact(task, law) else sympy.Dummy(real=True)
        for law in task.minimised
    }
    by_name = {law.name: loss for law, loss in losses.items()}
    written = compound(task)
    # The other symbols are open consts and `step`. A warm-up that is zero only at step 0 still needs its law.
    symbols = {symbol: by_name.get(symbol.name, sympy.Dummy(positive=True)) for symbol in written.free_symbols}
    try:
        trend = _trend(written.xreplace(symbols), set(losses.values()))
    except ValueError:  # sympy can't order what isn't real, as in `min(log(-A), B)`.
        trend = _Trend(may_fall=frozenset(losses.values()))
    falling = [law for law, loss in losses.items() if loss in trend.may_fall]
    # Subtracting a copy of a law works against the law itself.
    pushed_apart = [sides for law in falling if law.sign != "minimize" for sides in _both_ways(task, law)]
    opposed = [law for law in losses if law in falling or (pushed_apart and _both_ways(task, law)[0] in pushed_apart)]
    resisted = {losses[law] for law in opposed}
    needed = [law for law, loss in losses.items() if loss in trend.rises and resisted.isdisjoint(trend.rises[loss])]
    present = trend.may_rise | trend.may_fall
    return Demands(tuple(law for law, loss in losses.items() if loss in present), tuple(needed), tuple(opposed))


def _both_ways(task: Task, law: Law) -> tuple[Diagram, Diagram]:
    left, right = task.sides(law)
    body = task.bodies[law.path].diagram
    return expand(body.cone(left + right)), expand(body.cone(right + left))


def _trend(expr: sympy.Expr, losses: Collection[sympy.Expr]) -> _Trend:
    """How `expr` moves with each law's loss."""
    if expr in losses:
        return _Trend(may_rise=frozenset([expr]), rises={expr: frozenset([expr])})
    if expr.free_symbols.isdisjoint(losses):
        return _Trend()
    trends = [_trend(argument, losses) for argument in expr.args]
    match expr:
        case sympy.Add() | sympy.exp() | sympy.tanh():
            return _together(trends)
        case sympy.Mul():
            others = (sympy.Mul(*expr.args[:index], *expr.args[index + 1 :]) for index in range(len(trends)))
            return _together([trend.times(factor) for trend, factor in zip(trends, others, strict=True)])
        case sympy.Pow(base=base, exp=exponent) if base.is_positive:
            return _together([trends[0].times(exponent), trends[1].times(sympy.log(base))])
        case sympy.Pow(base=base, exp=exponent) if base.is_nonnegative and exponent.is_positive:
            return _together([trends[0], trends[1].either_way()])
        case sympy.log() if expr.args[0].is_positive:
            return trends[0]
        case sympy.Min():
            return _together(trends).weakened()
        case sympy.Max():
            return _greatest(expr, trends, losses)
    return _together(trends).either_way()


def _together(trends: Sequence[_Trend]) -> _Trend:
    return _Trend(
        frozenset(law for trend in trends for law in trend.may_rise),
        frozenset(law for trend in trends for law in trend.may_fall),
        {law: others for trend in trends for law, others in trend.rises.items()},
        {law: others for trend in trends for law, others in trend.falls.items()},
    )


def _greatest(expr: sympy.Expr, trends: Sequence[_Trend], losses: Collection[sympy.Expr]) -> _Trend:
    """The trend of a `max`.

    It is least where all its laws are met, and needs the laws of each argument that no floor then hides.
    """
    weak = _together(trends).weakened()
    if weak.may_fall or not all(loss.is_nonnegative for loss in weak.may_rise):
        return weak
    met = dict.fromkeys(losses, sympy.S.Zero)
    least = expr.xreplace(met)
    visible = [
        trend for argument, trend in zip(expr.args, trends, strict=True) if (argument.xreplace(met) - least).is_zero
    ]
    return _Trend(weak.may_rise, rises={law: weak.may_rise for trend in visible for law in trend.rises})
