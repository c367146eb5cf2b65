"""The built-in architectures, each after the check of the types that it can serve."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from lossloom.compiler.literals import model_name
from lossloom.compiler.types import IMAGE_KIND, REAL_KIND, Types
from lossloom.compiler.words import options
from lossloom.compiler.words.python import PYTHON_OPTIONS
from lossloom.compiler.words.records import Architecture, Misfit

ACTIVATIONS = ("relu", "leaky_relu", "gelu", "silu", "elu", "tanh", "sigmoid", "softplus")


def texts(types: Types) -> Types:
    return tuple(wire for wire in types if wire.tokenizer)


def has_picture(types: Types) -> bool:
    return any(len(wire.shape) == 3 or not wire.concrete for wire in types)


def without_text(misfit: Misfit = lambda dom, cod, given: None) -> Misfit:
    """The check `misfit`, after one that no wire is a text."""

    def checked(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
        if texts(dom + cod):
            return "has no text wires: those come from `table`, and go to `sequence`, `lexicon` or `pretrained`"
        return misfit(dom, cod, given)

    return checked


def _cnn_misfit(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    return None if has_picture(dom) else "needs an image to read"


def _deconv_misfit(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    return None if has_picture(cod) else "needs an image to draw"


def _cells_misfit(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    pictures = [wire for wire in dom + cod if len(wire.shape) == 3]
    fits = pictures and all(min(wire.shape[1:]) >= given["side"] for wire in pictures)
    return None if fits and dom else "needs a picture to read or draw, with room for a cell of this `side`"


def _codebook_misfit(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    fits = len(dom) == len(cod) == 1 and dom[0].shape == cod[0].shape and dom[0].kind == cod[0].kind == REAL_KIND
    return None if fits else "takes one real wire to another of the same shape"


def _sequence_misfit(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    if len({wire.tokenizer for wire in texts(dom + cod)}) != 1 or len(texts(dom)) > 1 or not dom:
        return "reads or writes texts of one tokenizer, and reads at most one"
    return "writes one text, with no other output" if texts(cod) and cod[1:] else None


def _lexicon_misfit(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    fits = len(dom) == 1 and texts(dom) and cod[0].is_one_label and cod[1:] in ((), dom)
    return None if fits else "takes a text to a label, or to a label and the rest of the text"


def _pretrained_misfit(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    if texts(dom):
        return _sequence_misfit(dom, cod, given)
    fits = len(dom) == 1 and dom[0].kind == IMAGE_KIND and dom[0].shape[0] in (1, 3) and not texts(cod)
    return None if fits else "reads one text, or one image of 1 or 3 channels"


_WIDTH = options.count(most=2**20)
_LAYER_OPTIONS = {"activation": options.choice(*ACTIVATIONS), "dropout": options.fraction(0.0)}
_CONVOLUTION_OPTIONS = {
    "channels": options.several(_WIDTH),
    "kernel": options.count(4, most=99),
    "hidden": options.several(_WIDTH, ()),
    "norm": options.choice("auto", "none", "batch", "group"),
    **_LAYER_OPTIONS,
    "activation": options.choice("leaky_relu", *(name for name in ACTIVATIONS if name != "leaky_relu")),
}
_layered = partial(Architecture, ends_in_linear_layer=True, counts_parameters=True)

WORDS: Mapping[str, Architecture] = {
    "linear": _layered(
        help="one linear layer",
        options={"bias": options.flag(True)},
        misfit=without_text(),
        implementation="lossloom.runtime.nets.networks:linear",
    ),
    "mlp": _layered(
        help="a multilayer perceptron",
        options={
            "hidden": options.several(_WIDTH, (256, 256)),
            "norm": options.choice("auto", "none", "batch", "layer"),
            **_LAYER_OPTIONS,
        },
        misfit=without_text(),
        implementation="lossloom.runtime.nets.networks:mlp",
    ),
    "cnn": _layered(
        help="convolutions that read an image",
        options=_CONVOLUTION_OPTIONS,
        misfit=without_text(_cnn_misfit),
        implementation="lossloom.runtime.nets.networks:cnn",
    ),
    "deconv": _layered(
        help="transposed convolutions that draw an image",
        options=_CONVOLUTION_OPTIONS,
        misfit=without_text(_deconv_misfit),
        implementation="lossloom.runtime.nets.networks:deconv",
    ),
    "cells": Architecture(
        help="reads or draws one shape in a grid of cells",
        options={"side": options.count(20), "hidden": options.several(_WIDTH, ())},
        misfit=without_text(_cells_misfit),
        implementation="lossloom.runtime.analogy.cells:cells",
        counts_parameters=True,
    ),
    "codebook": Architecture(
        help="replaces each vector by the nearest of its learned entries",
        options={"size": options.count(512, most=2**20)},
        misfit=without_text(_codebook_misfit),
        implementation="lossloom.runtime.nets.networks:codebook",
        counts_parameters=True,
    ),
    "sequence": Architecture(
        help="a small network that reads or writes text",
        options={"width": options.count(128, most=2**14)},
        misfit=_sequence_misfit,
        implementation="lossloom.runtime.text.networks:sequence",
    ),
    "lexicon": Architecture(
        help="labels a text by a learned score for each token",
        options={"threshold": options.amount(1.0)},
        misfit=_lexicon_misfit,
        implementation="lossloom.runtime.text.networks:lexicon",
    ),
    "pretrained": Architecture(
        help="a Hugging Face model of text or images",
        options={
            "model": replace(options.text(), convert=model_name),
            "layers": options.count(most=1000),
            "resize": options.flag(True),
        },
        misfit=_pretrained_misfit,
        implementation="lossloom.runtime.text.pretrained:pretrained",
        pretrained=True,
    ),
    "python": Architecture(help="a module of your own", options=PYTHON_OPTIONS, takes_any_option=True, pretrained=True),
}
