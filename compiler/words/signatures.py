"""Why each provider can't serve a signature, if it can't. Each reason follows the provider's name in a message."""

from collections.abc import Mapping
from dataclasses import replace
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
from lossloom.compiler.words.options import Word

SPRITE_SHAPES = ("ellipse", "rectangle", "triangle")
SPRITE_COLOURS = ("red", "green", "blue")
GRID_PICTURE = (1, 64, 64)
# A date's time, with a sine and a cosine for its season, and then for its weekday and its time of day.
DATE_SHAPES = ((3,), (5,), (7,))


def mnist(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    if not all(wire.concrete for wire in cod):
        return "needs concrete types"
    pictures = len(cod) in (1, 2) and cod[0].kind.is_numeric
    if pictures and all(wire.kind == CLASS_KIND for wire in cod[1:]):
        return None
    return "gives a picture and a label, such as (image[1, 28, 28], class[10])"


def sprites(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    if len(cod) not in (1, 3) or cod[0].kind != IMAGE_KIND or cod[0].shape[0] != 3:
        return "gives a colour picture, a shape and a colour, such as (image[3, 32, 32], class[3], class[3])"
    for wire, names, others in zip(cod[1:], (SPRITE_SHAPES, SPRITE_COLOURS), (SPRITE_COLOURS, SPRITE_SHAPES)):  # noqa: B905
        if wire.kind != CLASS_KIND or wire.size != 3 or set(wire.labels) & set(others):
            return f"gives class[{', '.join(names)}] in the place of `{wire}`"
    return None


def uniform(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    if not all(wire.kind.is_numeric or wire.discrete or wire.kind.is_opaque for wire in cod):
        return "gives real, image, class or bit wires"
    return None if given["low"] < given["high"] else "needs `low` to be below `high`"


def normal(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    return (
        None if all(wire.kind.is_numeric or wire.kind == ABSTRACT_KIND for wire in cod) else "gives real or image wires"
    )


def images(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    if cod[0].kind != IMAGE_KIND or cod[0].shape[0] not in (1, 3, 4) or not all(wire.is_one_label for wire in cod[1:]):
        return "gives an image of 1, 3 or 4 channels and any labels, such as (image[3, 64, 64], class[cat, dog])"
    labels = len(given["attributes"]) or min(1, len(cod) - 1)
    return None if labels == len(cod) - 1 else "needs one of `attributes` for each label"


def table(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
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
        needed = wire.size if wire.kind == REAL_KIND else 1
        named = len(entry) if isinstance(entry, tuple) else 1
        if wire.kind != RECORD_KIND and named != needed and not (named == 1 and wire.shape in date_shapes):
            return f"needs {counted(needed, 'column')} for `{wire}`"
    return None


def glyphs(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    fits = [wire.kind for wire in cod] in ([IMAGE_KIND], [IMAGE_KIND, CLASS_KIND, CLASS_KIND, IMAGE_KIND])
    if fits and {wire.shape for wire in cod[::3]} == {GRID_PICTURE} and all(wire.size == 9 for wire in cod[2:3]):
        return (
            None if given["strokes"] + given["speckle"] <= 1 else "needs `strokes` and `speckle` to add up to at most 1"
        )
    return "gives an image[1, 64, 64], alone or with its label, its class[9] cell and the picture of that label"


def keeps_picture(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    fits = len(dom) == len(cod) == 1 and dom[0].shape == cod[0].shape and has_picture(dom)
    return None if fits else "takes one picture to another of the same shape"


def resize(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    fits = len(dom) == len(cod) == 1 and dom[0].shape[:1] == cod[0].shape[:1] and has_picture(dom) and has_picture(cod)
    return None if fits else "takes one picture to another with the same channels"


def grid(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    return None if [wire.shape for wire in dom + cod] == [GRID_PICTURE] * 2 else "takes an image[1, 64, 64] to another"


def cells(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    pictures = [wire for wire in dom + cod if len(wire.shape) == 3]
    fits = pictures and all(min(wire.shape[1:]) >= given["side"] for wire in pictures)
    return None if fits and dom else "needs a picture to read or draw, with room for a cell of this `side`"


def codebook(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    fits = len(dom) == len(cod) == 1 and dom[0].shape == cod[0].shape and dom[0].kind == cod[0].kind == REAL_KIND
    return None if fits else "takes one real wire to another of the same shape"


def texts(types: Types) -> Types:
    return tuple(wire for wire in types if wire.kind == TEXT_KIND)


def sequence(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    if len({wire.tokenizer for wire in texts(dom + cod)}) != 1 or len(texts(dom)) > 1 or not dom:
        return "reads or writes texts of one tokenizer, and reads at most one"
    return "writes one text, with no other output" if texts(cod) and cod[1:] else None


def lexicon(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    fits = len(dom) == 1 and texts(dom) and cod[0].is_one_label and cod[1:] in ((), dom)
    return None if fits else "takes a text to a label, or to a label and the rest of the text"


def pretrained(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    if texts(dom):
        return sequence(dom, cod, given)
    fits = len(dom) == 1 and dom[0].kind == IMAGE_KIND and dom[0].shape[0] in (1, 3) and not texts(cod)
    return None if fits else "reads one text, or one image of 1 or 3 channels"


def without_text(word: Word) -> Word:
    def misfit(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
        if texts(dom + cod):
            return "has no text wires: those come from `table`, and go to `sequence`, `lexicon` or `pretrained`"
        return word.misfit(dom, cod, given)

    return replace(word, misfit=misfit)


def has_picture(types: Types) -> bool:
    return any(len(wire.shape) == 3 or not wire.concrete for wire in types)
