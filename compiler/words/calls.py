"""Makes the box of a built-in word, and finds the word's record from a box."""

from lossloom.compiler.diagnostics import Span, noting, user_error
from lossloom.compiler.graph.diagram import Box, Kind, Params
from lossloom.compiler.types import Types
from lossloom.compiler.words.records import BoxWord, Source
from lossloom.compiler.words.registry import BOXES, SOURCES

# Default records for the user's own boxes and sources, about which nothing may be assumed.
_USERS_BOX = BoxWord(signature="given")
_USERS_SOURCE = Source()


def builtin(name: str, dom: Types, cod: Types, params: Params = (), span: Span | None = None) -> Box:
    """The box of a word at these types, which are checked as far as they are known."""
    word = BOXES[name]
    for wire in dom:
        if wire.kind.dtype != "float" and not word.takes_tokens:
            message = f"`{name}` can't take `{wire}`, a {wire.kind}"
            raise user_error("type-mismatch", message, span, "read it with a learner first")
        if word.kinds and wire.kind not in word.kinds and not wire.kind.is_opaque:
            message = f"`{name}` takes {' or '.join(word.kinds)} wires, but `{wire}` is of kind {wire.kind}"
            raise user_error("type-mismatch", message, span, "convert it with a type's name, as in `Label(x)`")
    with noting(span, "in this call"):
        if misfit := word.misfit(dom, cod, dict(params)):
            raise user_error("misfit", f"`{name}` {misfit}")
    return Box(Kind.BUILTIN, name, dom, cod, word.random, params)


def record_of(box: Box | None) -> BoxWord:
    """The record of a built-in box. Any other box gets one with only the defaults, whatever it is called."""
    return BOXES[box.name] if box and box.kind is Kind.BUILTIN else _USERS_BOX


def source_record(box: Box) -> Source:
    """The record of a source's provider. Any other box gets one with only the defaults."""
    return SOURCES[box.provider] if box.kind is Kind.SOURCE and box.provider else _USERS_SOURCE


def passes_gradient(box: Box) -> bool:
    return record_of(box).passes_gradient
