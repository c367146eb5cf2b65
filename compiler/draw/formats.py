"""The formats in which a drawing is written, by their file suffixes."""

from collections.abc import Callable, Mapping

from lossloom.compiler.draw.dot import dot
from lossloom.compiler.draw.page import compose
from lossloom.compiler.draw.palette import Palette
from lossloom.compiler.draw.sheet import Drawing
from lossloom.compiler.draw.svg import svg
from lossloom.compiler.draw.tikz import tikz

FORMATS: Mapping[str, Callable[[Drawing, Palette], str]] = {
    ".svg": lambda drawing, palette: svg(compose(drawing, palette)),
    ".tex": lambda drawing, palette: tikz(compose(drawing, palette)),
    ".dot": dot,
}
