"""The built-in boxes, the words that only rearrange wires, and the functions of an `objective`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.graph.diagram import Wires
from lossloom.compiler.literals import Open
from lossloom.compiler.types import Type, Types, joined, show
from lossloom.compiler.words.records import BoxWord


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


def _check_temper(dom: Types, cod: Types, given: Mapping[str, Any]) -> None:
    if dom[0].concrete and not (dom[0].discrete and dom[1].scalar):
        raise user_error("type-mismatch", f"`temper` takes a class or a bit and a real, not {show(dom)}")


def _check_gradient(dom: Types, cod: Types, given: Mapping[str, Any]) -> None:
    if dom[0].concrete and dom[0].size != 1:
        message = f"`gradient` needs one number a row to differentiate, not `{dom[0]}`"
        raise user_error("type-mismatch", message, hint="reduce it first, as in `gradient(sum(y), x)`")


def _check_convert(dom: Types, cod: Types, given: Mapping[str, Any]) -> None:
    if dom[0].tokenizer != cod[0].tokenizer:
        message = f"`{dom[0]}` and `{cod[0]}` don't share a tokenizer, so one can't become the other"
        raise user_error("type-mismatch", message, hint="give both types the same tokenizer")
    _require_same_shape(dom[0], cod[0])


def _check_concat(dom: Types, cod: Types, given: Mapping[str, Any]) -> None:
    _require_same_shape(joined(dom), cod[0])


def _require_same_shape(wire: Type, wanted: Type) -> None:
    if wire.concrete and wanted.concrete and wire.shape != wanted.shape:
        message = f"`{wire}` has shape {list(wire.shape)}, so it can't become `{wanted}`, of {list(wanted.shape)}"
        raise user_error("type-mismatch", message, hint="shapes never broadcast: put a learner between them")


def _check_constant(dom: Types, cod: Types, given: Mapping[str, Any]) -> None:
    if cod[0].concrete and not isinstance(given["value"], Open):
        cod[0].kind.constant(given["value"], cod[0])


_elementwise = partial(BoxWord, signature="same", elementwise=True)
_arithmetic = partial(BoxWord, signature="arithmetic", elementwise=True)
_infix = partial(_arithmetic, is_named=False)
_rearranging = partial(BoxWord, rearranges=True, piecewise_linear=True)

# A box with neither an operator nor an implementation has a lowering of its own, in schedule/lower.py.
WORDS: Mapping[str, BoxWord] = {
    "concat": _rearranging(help="joins wires on axis 1", signature="concat", misfit=_check_concat, operator="concat"),
    "sample": BoxWord(
        help="a reparametrised sample of a gaussian", signature="sample", kinds=("gaussian",), random=True
    ),
    "entropy": BoxWord(
        help="the entropy of each sample", signature="score", kinds=("class", "bit", "gaussian"), units="none"
    ),
    "batch_mean": _elementwise(
        help="the mean over the batch, on every sample",
        operator="batch_mean",
        mixes_samples=True,
        units="kept",
        piecewise_linear=True,
    ),
    "argmax": _elementwise(
        help="the likeliest label, one-hot",
        kinds=("class", "bit", "real", "record"),
        passes_gradient=False,
        units="kept",
        hardens=True,
    ),
    "stop_gradient": _elementwise(
        help="the same value, with no gradient",
        takes_tokens=True,
        operator="stop_gradient",
        passes_gradient=False,
        units="kept",
        keeps_value=True,
    ),
    "exp": _elementwise(help="e to the power of each element", implementation="torch:exp"),
    "log": _elementwise(
        help="the natural logarithm of each element", implementation="torch:log", unsafe_at_zero=True, uses_logits=True
    ),
    "sqrt": _elementwise(help="the square root of each element", implementation="torch:sqrt", unsafe_at_zero=True),
    "abs": _elementwise(help="the absolute value of each element", implementation="torch:abs", piecewise_linear=True),
    "square": _elementwise(help="the square of each element", implementation="torch:square"),
    "sin": _elementwise(help="the sine of each element", implementation="torch:sin"),
    "cos": _elementwise(help="the cosine of each element", implementation="torch:cos"),
    "tanh": _elementwise(help="the hyperbolic tangent of each element", implementation="torch:tanh"),
    "sigmoid": _elementwise(help="1 / (1 + exp(-x)) of each element", operator="sigmoid", keeps_logits=True),
    "relu": _elementwise(help="each element, or 0 if that is more", implementation="torch:relu", piecewise_linear=True),
    "min": _arithmetic(
        help="the lesser of two, elementwise", operator="minimum", units="kept", commutative=True, piecewise_linear=True
    ),
    "max": _arithmetic(
        help="the greater of two, elementwise",
        operator="maximum",
        units="kept",
        commutative=True,
        piecewise_linear=True,
    ),
    "clamp": _elementwise(
        help="each element, kept between two bounds",
        signature="modulate",
        inputs=3,
        operator="clamp",
        units="kept",
        piecewise_linear=True,
    ),
    "above": _elementwise(
        help="1 where an element is greater than a level, else 0",
        signature="modulate",
        inputs=2,
        operator="above",
        passes_gradient=False,
        units="none",
        hardens=True,
    ),
    "temper": _elementwise(
        help="a class or a bit with its logits divided by a temperature",
        signature="modulate",
        inputs=2,
        misfit=_check_temper,
        keeps_logits=True,
        uses_logits=True,
    ),
    "sum": BoxWord(help="the sum of a sample's elements", signature="score", operator="row_sum", piecewise_linear=True),
    "norm": BoxWord(help="the Euclidean length of a sample", signature="score", operator="row_norm"),
    "dot": BoxWord(help="the dot product of two samples", signature="compare", commutative=True),
    "known": BoxWord(
        help="1 where the data had a value, and 0 where it was missing",
        signature="score",
        passes_gradient=False,
        reads_masks=True,
        units="none",
        inspects=True,
    ),
    "gradient": BoxWord(
        help="the derivative of one number a sample by a wire",
        signature="derive",
        misfit=_check_gradient,
        operator="gradient",
        inspects=True,
    ),
    # The rest are written as operators, literals, type names, fields, `mix`, and `max` of one wire.
    "add": _infix(help="the sum", sign="+", operator="add", commutative=True, piecewise_linear=True),
    "subtract": _infix(help="the difference", sign="-", operator="subtract", piecewise_linear=True),
    "multiply": _infix(help="the product", sign="*", operator="multiply", commutative=True),
    "divide": _infix(help="the quotient", sign="/", operator="divide", unsafe_at_zero=True),
    "power": _infix(help="the power", sign="**", operator="power", unsafe_at_zero=True),
    "constant": BoxWord(help="a literal", signature="given", misfit=_check_constant, is_named=False),
    "convert": BoxWord(
        help="the same value, as another type",
        signature="given",
        takes_tokens=True,
        misfit=_check_convert,
        is_named=False,
        reads_masks=True,
        units="kept",
        keeps_value=True,
        piecewise_linear=True,
    ),
    "mix": _rearranging(
        help="one of several sources for each sample", signature="given", is_named=False, random=True, units="kept"
    ),
    "record": _rearranging(help="a record of these fields", signature="given", is_named=False),
    "field": _rearranging(help="one field of a record", signature="field", is_named=False),
    "greatest": BoxWord(
        help="the greatest of a sample's elements",
        signature="score",
        is_named=False,
        formula_name="max",
        operator="row_max",
        piecewise_linear=True,
    ),
}
OPERATORS = {word.sign: name for name, word in WORDS.items() if word.sign}

# The functions of an `objective`, with how many arguments each takes. None means two or more.
FORMULA_FUNCTIONS: Mapping[str, int | None] = {
    **dict.fromkeys(("min", "max")),
    **dict.fromkeys(("exp", "log", "sqrt", "abs", "sin", "cos", "tanh"), 1),
}
