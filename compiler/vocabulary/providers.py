"""The words that stand after the `=` of a source, a learner or a process."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lossloom.compiler.diagnostics import fault
from lossloom.compiler.graph.diagram import Recipe
from lossloom.compiler.graph.types import Types
from lossloom.compiler.vocabulary import options
from lossloom.compiler.vocabulary.options import REQUIRED, Option, Text, Word

SPRITE_SHAPES = ("ellipse", "rectangle", "triangle")
SPRITE_COLOURS = ("red", "green", "blue")


@dataclass(frozen=True)
class PythonName:
    """An object in the user's Python: `home` is a file, or the name of an installed module."""

    home: Path | str
    name: str


def _python_name(value: Text) -> PythonName:
    home, _, name = value.rpartition(":")
    return PythonName(value.path(home) if home.endswith(".py") else home, name)


def require_python_file(recipe: Recipe) -> None:
    target = recipe.options.get("target")
    if isinstance(target, PythonName) and isinstance(target.home, Path) and not target.home.is_file():
        hint = "a relative path starts from the folder of the file that writes it"
        raise fault("missing-file", f"there is no file {target.home}", recipe.span, hint)


def _is_python_name(value: Any) -> bool:
    return isinstance(value, Text) and bool(re.fullmatch(r"(.+\.py|\w[\w.]*):\w[\w.]*", value))


_PYTHON = Word(
    {"target": Option('"file.py:name" or "package.module:name"', _is_python_name, REQUIRED, _python_name)},
    takes_any_option=True,
)


def _mnist_misfit(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    if not all(wire.concrete for wire in cod):
        return "needs concrete types"
    pictures = len(cod) in (1, 2) and cod[0].kind in ("image", "real")
    if pictures and all(wire.kind == "class" for wire in cod[1:]):
        return None
    return "gives a picture and a label, such as (image[1, 28, 28], class[10])"


def _sprites_misfit(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    if len(cod) not in (1, 3) or cod[0].kind != "image" or cod[0].shape[0] != 3:
        return "gives a colour picture, a shape and a colour, such as (image[3, 32, 32], class[3], class[3])"
    for wire, names, others in zip(cod[1:], (SPRITE_SHAPES, SPRITE_COLOURS), (SPRITE_COLOURS, SPRITE_SHAPES)):  # noqa: B905
        if wire.kind != "class" or wire.size != 3 or set(wire.labels) & set(others):
            return f"gives class[{', '.join(names)}] in the place of `{wire}`"
    return None


def _uniform_misfit(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    if any(wire.kind == "gaussian" for wire in cod):
        return "gives real, image, class or bit wires"
    return None if given["low"] < given["high"] else "needs `low` to be below `high`"


def _normal_misfit(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    return None if all(wire.kind in ("real", "abstract") for wire in cod) else "gives real wires"


def _has_picture(types: Types) -> bool:
    return any(len(wire.shape) == 3 or not wire.concrete for wire in types)


SOURCES: Mapping[str, Word] = {
    "mnist": Word(
        {"dir": options.path(), "url": options.text("https://ossci-datasets.s3.amazonaws.com/mnist/")}, _mnist_misfit
    ),
    "sprites": Word({}, _sprites_misfit),
    "uniform": Word({"low": options.number(0.0), "high": options.number(1.0)}, _uniform_misfit),
    "normal": Word({"mean": options.number(0.0), "std": options.positive(1.0)}, _normal_misfit),
    "python": _PYTHON,
}

MIX = Word({"weights": options.several(options.amount()), "depth": options.count(least=0, most=10_000)})

ACTIVATIONS = ("relu", "leaky_relu", "gelu", "silu", "elu", "tanh", "sigmoid", "softplus")
_WIDTH = options.count(most=2**20)
_LAYERS = {"activation": options.choice(*ACTIVATIONS), "dropout": options.fraction(0.0)}
_CONVOLUTIONS = {
    "channels": options.several(_WIDTH),
    "kernel": options.count(4, most=99),
    "hidden": options.several(_WIDTH, ()),
    "norm": options.choice("none", "batch", "group"),
    **_LAYERS,
    "activation": options.choice("leaky_relu", *(name for name in ACTIVATIONS if name != "leaky_relu")),
}

ARCHITECTURES: Mapping[str, Word] = {
    "linear": Word({"bias": options.flag(True)}),
    "mlp": Word(
        {"hidden": options.several(_WIDTH, (256, 256)), "norm": options.choice("none", "batch", "layer"), **_LAYERS}
    ),
    "cnn": Word(_CONVOLUTIONS, lambda dom, cod, given: None if _has_picture(dom) else "needs an image to read"),
    "deconv": Word(_CONVOLUTIONS, lambda dom, cod, given: None if _has_picture(cod) else "needs an image to draw"),
    "python": _PYTHON,
}

PROCESSES: Mapping[str, Word] = {"python": _PYTHON}


def default_architecture(dom: Types, cod: Types) -> Recipe:
    """For a learner with no `=`."""
    name = "cnn" if _has_picture(dom) else "deconv" if _has_picture(cod) else "mlp"
    return Recipe(name, {key: option.default for key, option in ARCHITECTURES[name].options.items()})
