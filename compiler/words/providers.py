"""The words that stand after the `=` of a source, a learner or a process."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lossloom.compiler.diagnostics import fault
from lossloom.compiler.graph.diagram import Spec
from lossloom.compiler.literals import Text, is_number, model_name
from lossloom.compiler.types import Types
from lossloom.compiler.words import options, signatures
from lossloom.compiler.words.options import REQUIRED, Option, Word

GRID_WORDS = (
    *("shift_right", "shift_left", "shift_up", "shift_down"),
    *("to_square", "to_circle", "to_triangle", "to_delta", "affine_right", "affine_left"),
)


@dataclass(frozen=True)
class PythonName:
    """An object in the user's Python: `home` is a file, or the name of an installed module."""

    home: Path | str
    name: str


def _python_name(value: Text) -> PythonName:
    home, _, name = value.rpartition(":")
    return PythonName(value.path(home) if home.endswith(".py") else home, name)


def require_python_file(spec: Spec) -> None:
    target = spec.options.get("target")
    if isinstance(target, PythonName) and isinstance(target.home, Path) and not target.home.is_file():
        hint = "a relative path starts from the folder of the file that writes it"
        raise fault("missing-file", f"there is no file {target.home}", spec.span, hint)


def _is_python_name(value: Any) -> bool:
    return isinstance(value, Text) and bool(re.fullmatch(r"(.+\.py|\w[\w.]*):\w[\w.]*", value))


_PYTHON = Word(
    {"target": Option('"file.py:name" or "package.module:name"', _is_python_name, REQUIRED, _python_name)},
    takes_any_option=True,
)


_NAMES = options.several(Option("a string", lambda value: isinstance(value, str | int | float), convert=str), ())
_COLUMNS = replace(
    options.several(Option("a record type, a name or a list of names", _NAMES.accepts), ()), names_types=True
)
SOURCES: Mapping[str, Word] = {
    "mnist": Word(
        {"dir": options.path(), "url": options.text("https://ossci-datasets.s3.amazonaws.com/mnist/")}, signatures.mnist
    ),
    "images": Word({"path": options.path(), "attributes": _NAMES}, signatures.images),
    "table": Word(
        {
            "file": options.path(),
            "columns": _COLUMNS,
            "missing": _NAMES,
            "decimal": options.choice("auto", ".", ","),
            "encoding": options.text(""),
            "sheet": options.text(""),
            "header": replace(options.flag(), default=None),
            "dates": _NAMES,
            "date_order": options.choice("auto", "dmy", "mdy"),
            "log": _NAMES,
        },
        signatures.table,
    ),
    "arrays": signatures.without_text(Word({"file": options.path(), "keys": _NAMES})),
    "sprites": Word({}, signatures.sprites),
    "glyphs": Word(
        {
            "dir": options.path(None),
            "without": _NAMES,
            "unlabelled": _NAMES,
            "cells": options.several(options.count(least=0, most=8), tuple(range(9))),
            "strokes": options.amount(0.0),
            "speckle": options.amount(0.0),
            "shears": options.count(0, least=0, most=20),
        },
        signatures.glyphs,
    ),
    "uniform": Word({"low": options.number(0.0), "high": options.number(1.0)}, signatures.uniform),
    "normal": Word({"mean": options.number(0.0), "std": options.positive(1.0)}, signatures.normal),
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
    "norm": options.choice("auto", "none", "batch", "group"),
    **_LAYERS,
    "activation": options.choice("leaky_relu", *(name for name in ACTIVATIONS if name != "leaky_relu")),
}

_PRETRAINED = Word(
    {
        "model": replace(options.text(), convert=model_name),
        "layers": options.count(most=1000),
        "resize": options.flag(True),
    },
    signatures.pretrained,
)
_TENSOR_ARCHITECTURES = {
    "linear": Word({"bias": options.flag(True)}),
    "mlp": Word(
        {
            "hidden": options.several(_WIDTH, (256, 256)),
            "norm": options.choice("auto", "none", "batch", "layer"),
            **_LAYERS,
        }
    ),
    "cnn": Word(
        _CONVOLUTIONS, lambda dom, cod, given: None if signatures.has_picture(dom) else "needs an image to read"
    ),
    "deconv": Word(
        _CONVOLUTIONS, lambda dom, cod, given: None if signatures.has_picture(cod) else "needs an image to draw"
    ),
    "cells": Word({"side": options.count(20), "hidden": options.several(_WIDTH, ())}, signatures.cells),
    "codebook": Word({"size": options.count(512, most=2**20)}, signatures.codebook),
}
ARCHITECTURES: Mapping[str, Word] = {
    **{name: signatures.without_text(word) for name, word in _TENSOR_ARCHITECTURES.items()},
    "sequence": Word({"width": options.count(128, most=2**14)}, signatures.sequence),
    "lexicon": Word({"threshold": options.amount(1.0)}, signatures.lexicon),
    "pretrained": _PRETRAINED,
    "python": _PYTHON,
}
PROCESSES: Mapping[str, Word] = {
    "python": _PYTHON,
    "pretrained": _PRETRAINED,
    "ema": Word({"decay": options.fraction(0.996)}),
    "augment": Word(
        {
            "crop": Option(
                "a number above 0 and at most 1", lambda value: is_number(value) and 0 < value <= 1, 1.0, float
            ),
            "shift": options.amount(0.0),
            "rotate": options.amount(0.0),
            "mirror": options.flag(),
            "policy": options.choice("none", "trivial"),
            "always": options.flag(),
        },
        signatures.keeps_picture,
    ),
    "warp": Word(
        {"rotate": options.number(0.0), "shift": options.several(options.number(), (0.0, 0.0), 2)},
        signatures.keeps_picture,
    ),
    "resize": Word({}, signatures.resize),
    "grid": Word(
        {"word": replace(options.choice(*GRID_WORDS), default=REQUIRED), "dir": options.path(None)}, signatures.grid
    ),
}
# How many random numbers `augment` takes for each row.
AUGMENT_NOISE = 9


def default_architecture(dom: Types, cod: Types) -> Spec:
    """For a learner with no `=`."""
    name = (
        "sequence"
        if signatures.texts(dom + cod)
        else "cnn"
        if signatures.has_picture(dom)
        else "deconv"
        if signatures.has_picture(cod)
        else "mlp"
    )
    defaults = {key: option.default for key, option in ARCHITECTURES[name].options.items()}
    if misfit := ARCHITECTURES[name].misfit(dom, cod, defaults):
        raise fault("misfit", f"the default architecture, `{name}`, {misfit}", hint="give it a module of your own")
    return Spec(name, defaults)
