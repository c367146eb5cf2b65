"""The built-in boxes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Literal

from lossloom.compiler.diagnostics import Span, fault
from lossloom.compiler.graph.diagram import Box, Builder, Diagram, Kind, Params, Wires
from lossloom.compiler.literals import Open
from lossloom.compiler.types import REAL, Type, Types, joined, show
from lossloom.compiler.words import options
from lossloom.compiler.words.options import Option

# How a box's types relate:
#   same  T -> T            score  T -> real          compare  (T, T) -> real      sample  gaussian[T] -> T
#   arithmetic  (T, T), (T, real) or (real, T) -> T   concat   wires -> one wire   given   fixed where it is written
#   modulate  (T, T or real, ...) -> T    derive  (real, T) -> T    field  a record -> one of its fields
Scheme = Literal["same", "score", "compare", "sample", "arithmetic", "concat", "given", "modulate", "derive", "field"]


@dataclass(frozen=True)
class Builtin:
    """`kinds` are the kinds of wire that it takes; none means any but text.

    One that `inspects` depends on how its inputs were made, and not only on their values.
    """

    scheme: Scheme
    kinds: tuple[str, ...] = ()
    options: Mapping[str, Option] = field(default_factory=dict)
    random: bool = False
    passes_gradient: bool = True
    across_rows: bool = False
    inspects: bool = False
    inputs: int = 0
    meaning: str = ""


@dataclass(frozen=True)
class Wiring:
    """A word that only rearranges wires. One that `stretches` takes all the wires it meets."""

    inputs: int
    stretches: bool
    rewire: Callable[[Wires], Wires]


WIRING: Mapping[str, Wiring] = {
    "id": Wiring(1, True, lambda wires: wires),
    "copy": Wiring(1, True, lambda wires: wires + wires),
    "discard": Wiring(1, True, lambda wires: ()),
    "_": Wiring(1, False, lambda wires: ()),
    "swap": Wiring(2, False, lambda wires: wires[::-1]),
}

DIVERGENCES: Mapping[str, Builtin] = {
    "mse": Builtin("compare", meaning="the mean of (p - t)^2"),
    "l1": Builtin("compare", meaning="the mean of |p - t|"),
    "huber": Builtin("compare", (), {"delta": options.positive(1.0)}, meaning="the mean Huber loss"),
    "cosine": Builtin("compare", meaning="one minus the cosine similarity"),
    "cross_entropy": Builtin("compare", ("class", "bit", "image", "text"), meaning="the cross-entropy of p against t"),
    "bce": Builtin("compare", ("class", "bit", "image", "real"), meaning="the binary cross-entropy of p against t"),
    "kl": Builtin("compare", ("class", "bit", "image", "gaussian"), meaning="the Kullback-Leibler divergence"),
    "ssim": Builtin(
        "compare", ("image",), {"window": options.count(11)}, meaning="one minus the structural similarity"
    ),
    "mmd": Builtin(
        "compare",
        options={"scales": options.several(options.positive(), (0.01, 0.1, 1.0, 10.0))},
        across_rows=True,
        meaning="the squared maximum mean discrepancy between the two batches",
    ),
    "infonce": Builtin(
        "compare",
        options={"temperature": options.positive(0.1)},
        across_rows=True,
        meaning="the cross-entropy of picking each row's partner by cosine similarity, averaged over both directions",
    ),
}
ELEMENTWISE = ("exp", "log", "sqrt", "abs", "square", "sin", "cos", "tanh", "relu")

WORDS: Mapping[str, Builtin] = {
    "concat": Builtin("concat"),
    "sample": Builtin("sample", ("gaussian",), random=True),
    "entropy": Builtin("score", ("class", "bit", "gaussian")),
    "batch_mean": Builtin("same", across_rows=True),
    "argmax": Builtin("same", ("class", "bit", "real", "record"), passes_gradient=False),
    "stop_gradient": Builtin("same", passes_gradient=False),
    **dict.fromkeys(ELEMENTWISE, Builtin("same")),
    "min": Builtin("arithmetic"),
    "max": Builtin("arithmetic"),
    "clamp": Builtin("modulate", inputs=3),
    "above": Builtin("modulate", inputs=2, passes_gradient=False),
    "temper": Builtin("modulate", inputs=2),
    "sum": Builtin("score"),
    "norm": Builtin("score"),
    "dot": Builtin("compare"),
    "known": Builtin("score", passes_gradient=False, inspects=True),
    "gradient": Builtin("derive", inspects=True),
    **DIVERGENCES,
}

OPERATORS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "**": "power"}

# With the boxes that are written as operators, literals, type names, fields, `mix`, and `max` of one wire.
BUILTINS: Mapping[str, Builtin] = {
    **WORDS,
    **dict.fromkeys(OPERATORS.values(), Builtin("arithmetic")),
    "constant": Builtin("given"),
    "convert": Builtin("given"),
    "mix": Builtin("given", random=True),
    "record": Builtin("given"),
    "field": Builtin("field"),
    "greatest": Builtin("score"),
}

# The functions of an `objective`, with how many arguments each takes. None means two or more.
FORMULA_FUNCTIONS: Mapping[str, int | None] = {
    **dict.fromkeys(("min", "max")),
    **dict.fromkeys(("exp", "log", "sqrt", "abs", "sin", "cos", "tanh"), 1),
}


def builtin(name: str, dom: Types, cod: Types, params: Params = (), span: Span | None = None) -> Box:
    """A built-in box at these types, which are checked as far as they are known."""
    word = BUILTINS[name]
    if name == "temper" and dom[0].concrete and not (dom[0].discrete and dom[1].scalar):
        raise fault("type-mismatch", f"`temper` takes a class or a bit and a real, not {show(dom)}", span)
    if name == "gradient" and dom[0].concrete and dom[0].size != 1:
        message = f"`gradient` needs one number a row to differentiate, not `{dom[0]}`"
        raise fault("type-mismatch", message, span, "reduce it first, as in `gradient(sum(y), x)`")
    if name == "convert" and dom[0].tokenizer != cod[0].tokenizer:
        message = f"`{dom[0]}` and `{cod[0]}` don't share a tokenizer, so one can't become the other"
        raise fault("type-mismatch", message, span, "give both types the same tokenizer")
    for wire in dom:
        if wire.kind.dtype != "float" and name not in ("cross_entropy", "stop_gradient", "convert"):
            message = f"`{name}` can't take `{wire}`, a {wire.kind}"
            raise fault("type-mismatch", message, span, "read it with a learner first")
        if word.kinds and wire.kind not in word.kinds and not wire.kind.is_opaque:
            message = f"`{name}` takes {' or '.join(word.kinds)} wires, but `{wire}` is of kind {wire.kind}"
            raise fault("type-mismatch", message, span, "convert it with a type's name, as in `Label(x)`")
    if name == "constant":
        value: Any = dict(params)["value"]
        if cod[0].concrete and not isinstance(value, Open):
            cod[0].kind.constant(value, cod[0], span)
    elif name in ("convert", "concat"):
        made = joined(dom) if name == "concat" else dom[0]
        if made.concrete and cod[0].concrete and made.shape != cod[0].shape:
            message = f"`{made}` has shape {list(made.shape)}, so it can't become `{cod[0]}`, of {list(cod[0].shape)}"
            raise fault("type-mismatch", message, span, "shapes never broadcast: put a learner between them")
    return Box(Kind.BUILTIN, name, dom, cod, word.random, params)


def default_divergence(sign: str, types: Types) -> Diagram:
    """From the model's wires and the target's to one real a row. A type that is not yet known gets a box `D`."""
    builder = Builder(types + types)

    def compared(name: str, dom: Types, wires: Wires) -> int:
        if name not in DIVERGENCES:
            return builder.add(Box(Kind.PROCESS, name, dom, (REAL,)), wires)[0]
        defaults = tuple((key, option.default) for key, option in DIVERGENCES[name].options.items())
        return builder.add(builtin(name, dom, (REAL,), defaults), wires)[0]

    def by_type(wire: Type, pair: Wires) -> list[int]:
        if not wire.fields:
            return [compared(wire.kind.default_divergence(wire) or "D", (wire, wire), pair)]
        reads = [
            builtin("field", (wire,), (part,), (("name", name),))
            for name, part in zip(wire.fields, wire.parts, strict=True)
        ]
        return [by_type(read.cod[0], tuple(builder.add(read, [side])[0] for side in pair))[0] for read in reads]

    if sign == "~~" or not types:
        return builder.finish([compared("mmd" if types else "D", builder.dom, builder.inputs)])
    terms = [term for at, wire in enumerate(types) for term in by_type(wire, builder.inputs[at :: len(types)])]
    plus = builtin("add", (REAL, REAL), (REAL,))
    return builder.finish([reduce(lambda total, term: builder.add(plus, (total, term))[0], terms)])


def passes_gradient(box: Box) -> bool:
    return box.kind is not Kind.BUILTIN or BUILTINS[box.name].passes_gradient
