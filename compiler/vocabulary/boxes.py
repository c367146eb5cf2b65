"""The built-in boxes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Literal

from lossloom.compiler.diagnostics import Span, fault
from lossloom.compiler.graph.diagram import Box, Builder, Diagram, Kind, Params, Wires
from lossloom.compiler.graph.types import REAL, Types, joined
from lossloom.compiler.vocabulary import options
from lossloom.compiler.vocabulary.constants import constant_values
from lossloom.compiler.vocabulary.options import Option
from lossloom.compiler.vocabulary.types import TYPES

# How a box's types relate:
#   same  T -> T            score  T -> real          compare  (T, T) -> real      sample  gaussian[T] -> T
#   arithmetic  (T, T), (T, real) or (real, T) -> T   concat   wires -> one wire   given   fixed where it is written
Scheme = Literal["same", "score", "compare", "sample", "arithmetic", "concat", "given"]


@dataclass(frozen=True)
class Builtin:
    """`kinds` are the kinds of wire that it takes; none means any."""

    scheme: Scheme
    kinds: tuple[str, ...] = ()
    options: Mapping[str, Option] = field(default_factory=dict)
    random: bool = False
    passes_gradient: bool = True
    across_rows: bool = False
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
    "cross_entropy": Builtin("compare", ("class", "bit", "image"), meaning="the cross-entropy of p against t"),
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
}

WORDS: Mapping[str, Builtin] = {
    "concat": Builtin("concat"),
    "sample": Builtin("sample", ("gaussian",), random=True),
    "entropy": Builtin("score", ("class", "bit", "gaussian")),
    "batch_mean": Builtin("same", across_rows=True),
    "argmax": Builtin("same", ("class", "bit", "real"), passes_gradient=False),
    "stop_gradient": Builtin("same", passes_gradient=False),
    **DIVERGENCES,
}

OPERATORS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "**": "power"}

# With the boxes that are written as operators, literals, type names and `mix`.
BUILTINS: Mapping[str, Builtin] = {
    **WORDS,
    **dict.fromkeys(OPERATORS.values(), Builtin("arithmetic")),
    "constant": Builtin("given"),
    "convert": Builtin("given"),
    "mix": Builtin("given", random=True),
}

# The functions of an `objective`, with how many arguments each takes. None means two or more.
FORMULA_FUNCTIONS: Mapping[str, int | None] = {
    **dict.fromkeys(("min", "max")),
    **dict.fromkeys(("exp", "log", "sqrt", "abs", "sin", "cos", "tanh"), 1),
}


def builtin(name: str, dom: Types, cod: Types, params: Params = (), span: Span | None = None) -> Box:
    """A built-in box at these types, which are checked as far as they are known."""
    word = BUILTINS[name]
    for found in dom:
        if word.kinds and found.kind not in (*word.kinds, "abstract", "variable", "joined"):
            message = f"`{name}` takes {' or '.join(word.kinds)} wires, but `{found}` is of kind {found.kind}"
            raise fault("type-mismatch", message, span, "convert it with a type's name, as in `Label(x)`")
    if name == "constant":
        value: Any = dict(params)["value"]
        if cod[0].concrete and not isinstance(value, options.Open):
            constant_values(value, cod[0], span)
    elif name in ("convert", "concat"):
        made = joined(dom) if name == "concat" else dom[0]
        if made.concrete and cod[0].concrete and made.shape != cod[0].shape:
            message = f"`{made}` has shape {list(made.shape)}, so it can't become `{cod[0]}`, of {list(cod[0].shape)}"
            raise fault("type-mismatch", message, span, "shapes never broadcast: put a learner between them")
    return Box(Kind.BUILTIN, name, dom, cod, word.random, params)


def default_divergence(sign: str, types: Types) -> Diagram:
    """From the model's wires and the target's to one real a row. A type that is not yet known gets a box `D`."""
    builder = Builder(types + types)

    def compared(name: str, wires: Wires) -> int:
        dom = tuple(builder.dom[wire] for wire in wires)
        if name not in DIVERGENCES:
            return builder.add(Box(Kind.PROCESS, name, dom, (REAL,)), wires)[0]
        defaults = tuple((key, option.default) for key, option in DIVERGENCES[name].options.items())
        return builder.add(builtin(name, dom, (REAL,), defaults), wires)[0]

    if sign == "~~" or not types:
        return builder.finish([compared("mmd" if types else "D", builder.inputs)])
    names = (TYPES[wire.kind].divergence if wire.kind in TYPES else "D" for wire in types)
    terms = [compared(name, builder.inputs[at :: len(types)]) for at, name in enumerate(names)]
    plus = builtin("add", (REAL, REAL), (REAL,))
    return builder.finish([reduce(lambda total, term: builder.add(plus, (total, term))[0], terms)])


def passes_gradient(box: Box) -> bool:
    return box.kind is not Kind.BUILTIN or BUILTINS[box.name].passes_gradient
