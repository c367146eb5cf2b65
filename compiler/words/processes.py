"""The built-in processes, each after the check of the types that it can serve."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from lossloom.compiler.literals import is_number
from lossloom.compiler.types import Types
from lossloom.compiler.words import architectures, options
from lossloom.compiler.words.architectures import has_picture
from lossloom.compiler.words.options import REQUIRED, Option
from lossloom.compiler.words.python import PYTHON_OPTIONS
from lossloom.compiler.words.records import Process

GRID_PICTURE = (1, 64, 64)
GRID_WORDS = (
    *("shift_right", "shift_left", "shift_up", "shift_down"),
    *("to_square", "to_circle", "to_triangle", "to_delta", "affine_right", "affine_left"),
)


def _keeps_picture_misfit(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    fits = len(dom) == len(cod) == 1 and dom[0].shape == cod[0].shape and has_picture(dom)
    return None if fits else "takes one picture to another of the same shape"


def _resize_misfit(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    fits = len(dom) == len(cod) == 1 and dom[0].shape[:1] == cod[0].shape[:1] and has_picture(dom) and has_picture(cod)
    return None if fits else "takes one picture to another with the same channels"


def _grid_misfit(dom: Types, cod: Types, given: Mapping[str, Any]) -> str | None:
    return None if [wire.shape for wire in dom + cod] == [GRID_PICTURE] * 2 else "takes an image[1, 64, 64] to another"


_PRETRAINED = architectures.WORDS["pretrained"]

WORDS: Mapping[str, Process] = {
    "python": Process(
        help="a module or a function of your own", options=PYTHON_OPTIONS, takes_any_option=True, arbitrary=True
    ),
    "pretrained": Process(
        help=_PRETRAINED.help,
        options=_PRETRAINED.options,
        misfit=_PRETRAINED.misfit,
        implementation=_PRETRAINED.implementation,
        arbitrary=True,
    ),
    "ema": Process(help="a moving average of a diagram's learners", options={"decay": options.fraction(0.996)}),
    "augment": Process(
        help="a random view of an image",
        options={
            "crop": Option(
                "a number above 0 and at most 1", lambda value: is_number(value) and 0 < value <= 1, 1.0, float
            ),
            "shift": options.amount(0.0),
            "rotate": options.amount(0.0),
            "mirror": options.flag(),
            "policy": options.choice("none", "trivial"),
            "always": options.flag(),
        },
        misfit=_keeps_picture_misfit,
        implementation="lossloom.runtime.nets.images:augment",
        noise=9,
    ),
    "warp": Process(
        help="an image, rotated and shifted by fixed amounts",
        options={"rotate": options.number(0.0), "shift": options.several(options.number(), (0.0, 0.0), 2)},
        misfit=_keeps_picture_misfit,
        implementation="lossloom.runtime.nets.images:warp",
    ),
    "resize": Process(
        help="an image at another size", misfit=_resize_misfit, implementation="lossloom.runtime.nets.images:resize"
    ),
    "grid": Process(
        help="an exact edit of the shape in a grid of cells",
        options={"word": replace(options.choice(*GRID_WORDS), default=REQUIRED), "dir": options.path(None)},
        misfit=_grid_misfit,
        implementation="lossloom.runtime.analogy.grid_words:grid",
    ),
}
