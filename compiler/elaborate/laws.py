"""Applies the options of a law."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.elaborate import calls
from lossloom.compiler.elaborate.expressions import ExpressionElaborator, arity
from lossloom.compiler.elaborate.scope import Declared, Scope, Template, describe
from lossloom.compiler.elaborate.sketch import Sketch
from lossloom.compiler.elaborate.values import by_name, evaluate, is_constant, option_value
from lossloom.compiler.graph.diagram import BoxKey, Diagram
from lossloom.compiler.graph.task import Law, trainable
from lossloom.compiler.syntax import tree
from lossloom.compiler.syntax.tree import Expr, Name
from lossloom.compiler.types import REAL, Types, show
from lossloom.compiler.words import DIVERGENCES
from lossloom.compiler.words.training import LAW, LAW_REFERENCES

LAW_OPTIONS = (*LAW.options, *LAW_REFERENCES)


def with_options(law: Law, types: Types, options: Sequence[tree.Option], scope: Scope) -> Law:
    """The law with its written options applied. `types` are those of the law's sides."""
    for name, expr in by_name(options, LAW_OPTIONS, "law").items():
        if name == "trains":
            items = expr.parts if isinstance(expr, tree.List) else [expr]
            law = replace(law, named=tuple(frozenset(learners_named(item, scope)) for item in items))
        elif name == "divergence":
            law = replace(law, divergence=_divergence(expr, law, types, scope))
        else:
            law = replace(law, **{name: option_value(name, LAW.options[name], expr, scope)})
    return law


def learners_named(expr: Expr, scope: Scope) -> list[BoxKey]:
    """The learners in a list such as `[enc, put]`, where a `def` stands for all those inside it."""
    keys: dict[BoxKey, None] = {}
    for item in expr.parts if isinstance(expr, tree.List) else [expr]:
        if not isinstance(item, Name):
            raise user_error("bad-value", "this place needs the name of a learner or a def", item.span)
        if (entity := scope.get(item.text)) is None:
            raise scope.missing("learner", item, (Declared, Template))
        mentions: Iterable[BoxKey] = ()
        if isinstance(entity, Template):
            mentions = entity.mentions
        elif isinstance(entity, Declared):
            mentions = Diagram.of(entity.box).mentions
        if not trainable(mentions):
            message = f"`{item.text}` is {describe(entity)}, with no learner in it"
            raise user_error("bad-value", message, item.span, "name a learner, or a def that calls one")
        keys |= dict.fromkeys(sorted(trainable(mentions)))
    return list(keys)


def _divergence(expr: Expr, law: Law, types: Types, scope: Scope) -> Diagram:
    """Builds a law's divergence: a diagram from the model's wires, then the target's, to one `real` a row."""
    if law.sign == "minimize":
        raise user_error(
            "bad-value", "a `minimize` law has one side, so it takes no divergence", expr.span, "remove it"
        )
    if is_constant(expr, scope) and isinstance(word := evaluate(expr, scope), str):
        expr = Name(expr.span, word)
    if isinstance(expr, Name) and not scope.get(expr.text) and expr.text not in DIVERGENCES:
        raise scope.missing("divergence", expr, (Declared, Template), DIVERGENCES)
    sketch = Sketch(types + types, law.span)
    elaborator = ExpressionElaborator(sketch, scope)
    model, target = sketch.inputs[: len(types)], sketch.inputs[len(types) :]
    pairs: list[tuple[int, ...]] = list(zip(model, target, strict=True))
    if arity(expr, scope).wires == len(sketch.inputs):
        pairs = [sketch.inputs]
    elif law.sign == "~~":
        pairs = [tuple(calls.call_builtin(sketch, "concat", side, expr.span) for side in (model, target))]
    terms: list[int] = []
    for pair in pairs:
        outputs = elaborator.feed(expr, pair)
        sketch.solve(with_defaults=True)
        output_types = sketch.types_of(outputs)
        if len(output_types) != 1 or not (output_types[0] and output_types[0].scalar):
            message = f"a divergence must give one `real`, but this gives `{show(output_types)}`"
            raise user_error("type-mismatch", message, expr.span, "use a diagram of type `(T, T) -> real`")
        if output_types[0] == REAL:
            terms.append(outputs[0])
        else:
            terms.append(calls.call_builtin(sketch, "convert", outputs, expr.span, gives=REAL))
        if len(terms) == 2:
            terms = [calls.call_builtin(sketch, "add", tuple(terms), expr.span)]
    return sketch.finish(tuple(terms), expr.span)
