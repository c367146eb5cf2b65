"""The built-in sources, each after the check of the types that it can give."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from lossloom.compiler.diagnostics import counted
from lossloom.compiler.types import (
    ABSTRACT_KIND,
    BIT_KIND,
    CLASS_KIND,
    IMAGE_KIND,
    REAL_KIND,
    RECORD_KIND,
    TEXT_KIND,
    Types,
    show,
)
from lossloom.compiler.words import options
from lossloom.compiler.words.architectures import without_text
from lossloom.compiler.words.options import Option
from lossloom.compiler.words.processes import GRID_PICTURE
from lossloom.compiler.words.python import PYTHON_OPTIONS
from lossloom.compiler.words.records import Source, Word

SPRITE_SHAPES = ("ellipse", "rectangle", "triangle")
SPRITE_COLOURS = ("red", "green", "blue")
# A date's time, with a sine and a cosine for its season, and then for its weekday and its time of day.
DATE_SHAPES = ((3,), (5,), (7,))


def _mnist_misfit(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    if not all(wire.concrete for wire in cod):
        return "needs concrete types"
    pictures = len(cod) in (1, 2) and cod[0].kind.is_numeric
    if pictures and all(wire.kind == CLASS_KIND for wire in cod[1:]):
        return None
    return "gives a picture and a label, such as (image[1, 28, 28], class[10])"


def _images_misfit(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    if cod[0].kind != IMAGE_KIND or cod[0].shape[0] not in (1, 3, 4) or not all(wire.is_one_label for wire in cod[1:]):
        return "gives an image of 1, 3 or 4 channels and any labels, such as (image[3, 64, 64], class[cat, dog])"
    labels = len(given["attributes"]) or min(1, len(cod) - 1)
    return None if labels == len(cod) - 1 else "needs one of `attributes` for each label"


def _table_misfit(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    if any(
        part.kind not in (REAL_KIND, CLASS_KIND, BIT_KIND, TEXT_KIND)
        for wire in cod
        for part in (wire.parts if wire.fields else [wire])
    ):
        return "gives real, class, bit and text wires, and records of them"
    date_shapes = DATE_SHAPES if given["dates"] else ()
    if any(part.kind == REAL_KIND and part.size > 1 and part.shape not in date_shapes for w in cod for part in w.parts):
        return "reads one column for each field, so a real field is one number, or 3, 5 or 7 for one of its `dates`"
    entries = given["columns"] or [wire.name for wire in cod]
    if len(entries) != len(cod):
        return f"needs one entry of `columns` for each wire of {show(cod)}"
    for wire, entry in zip(cod, entries, strict=True):
        needed = wire.size if wire.kind in (REAL_KIND, BIT_KIND) else 1
        named = len(entry) if isinstance(entry, tuple) else 1
        if wire.kind != RECORD_KIND and named != needed and not (named == 1 and wire.shape in date_shapes):
            return f"needs {counted(needed, 'column')} for `{wire}`"
    return None


def _sprites_misfit(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    if len(cod) not in (1, 3) or cod[0].kind != IMAGE_KIND or cod[0].shape[0] != 3:
        return "gives a colour picture, a shape and a colour, such as (image[3, 32, 32], class[3], class[3])"
    for wire, names, others in zip(cod[1:], (SPRITE_SHAPES, SPRITE_COLOURS), (SPRITE_COLOURS, SPRITE_SHAPES)):  # noqa: B905
        if wire.kind != CLASS_KIND or wire.size != 3 or set(wire.labels) & set(others):
            return f"gives class[{', '.join(names)}] in the place of `{wire}`"
    return None


def _glyphs_misfit(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    fits = [wire.kind for wire in cod] in ([IMAGE_KIND], [IMAGE_KIND, CLASS_KIND, CLASS_KIND, IMAGE_KIND])
    if fits and {wire.shape for wire in cod[::3]} == {GRID_PICTURE} and all(wire.size == 9 for wire in cod[2:3]):
        return (
            None if given["strokes"] + given["speckle"] <= 1 else "needs `strokes` and `speckle` to add up to at most 1"
        )
    return "gives an image[1, 64, 64], alone or with its label, its class[9] cell and the picture of that label"


def _uniform_misfit(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    if not all(wire.kind.is_numeric or wire.discrete or wire.kind.is_opaque for wire in cod):
        return "gives real, image, class or bit wires"
    return None if given["low"] < given["high"] else "needs `low` to be below `high`"


def _normal_misfit(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    return (
        None if all(wire.kind.is_numeric or wire.kind == ABSTRACT_KIND for wire in cod) else "gives real or image wires"
    )


_NAMES = options.several(Option("a string", lambda value: isinstance(value, str | int | float), convert=str), ())
_COLUMNS = replace(
    options.several(Option("a record type, a name or a list of names", _NAMES.accepts), ()), names_types=True
)
_source = partial(Source, splits_itself=True)

WORDS: Mapping[str, Source] = {
    "mnist": _source(
        help="the MNIST digits, or other data in their format",
        options={"dir": options.path(), "url": options.text("https://ossci-datasets.s3.amazonaws.com/mnist/")},
        misfit=_mnist_misfit,
        implementation="lossloom.runtime.data.mnist:mnist",
        path_option="dir",
        draws_labels=True,
        covers="labels",
    ),
    "images": _source(
        help="a folder or an archive of images, with their labels",
        options={"path": options.path(), "attributes": _NAMES},
        misfit=_images_misfit,
        implementation="lossloom.runtime.data.images.source:images",
        path_option="path",
        draws_labels=True,
    ),
    "table": _source(
        help="the columns of a table",
        options={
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
        misfit=_table_misfit,
        implementation="lossloom.runtime.data.table:table",
        path_option="file",
        has_missing_values=True,
        draws_labels=True,
    ),
    "arrays": _source(
        help="the arrays in a file",
        options={"file": options.path(), "keys": _NAMES},
        misfit=without_text(),
        implementation="lossloom.runtime.data.arrays:arrays",
        path_option="file",
    ),
    "sprites": _source(
        help="generated images of one coloured shape",
        misfit=_sprites_misfit,
        implementation="lossloom.runtime.data.sprites:sprites",
        draws_labels=True,
        covers="labels",
    ),
    "glyphs": _source(
        help="generated images of one shape in a grid of cells",
        options={
            "dir": options.path(None),
            "without": _NAMES,
            "unlabelled": _NAMES,
            "cells": options.several(options.count(least=0, most=8), tuple(range(9))),
            "strokes": options.amount(0.0),
            "speckle": options.amount(0.0),
            "shears": options.count(0, least=0, most=20),
        },
        misfit=_glyphs_misfit,
        implementation="lossloom.runtime.analogy.glyphs:glyphs",
        draws_labels=True,
    ),
    "uniform": _source(
        help="uniform random numbers or labels",
        options={"low": options.number(0.0), "high": options.number(1.0)},
        misfit=_uniform_misfit,
        implementation="lossloom.runtime.data.distributions:uniform",
        draws_labels=True,
        covers="values",
    ),
    "normal": _source(
        help="normal random numbers",
        options={"mean": options.number(0.0), "std": options.positive(1.0)},
        misfit=_normal_misfit,
        implementation="lossloom.runtime.data.distributions:normal",
        covers="values",
    ),
    "python": _source(
        help="data of your own",
        options=PYTHON_OPTIONS,
        takes_any_option=True,
        implementation="lossloom.runtime.data.python.source:python",
    ),
}

MIX = Word(options={"weights": options.several(options.amount()), "depth": options.count(least=0, most=10_000)})
