"""Finds the code that a word's record names, and tries out the boxes of other packages."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

import torch

from lossloom.compiler.diagnostics import Span, user_error
from lossloom.compiler.graph.diagram import Box, Diagram, Kind
from lossloom.compiler.graph.substitute import expand
from lossloom.compiler.graph.task import Task
from lossloom.compiler.types import IMAGE_KIND, Types, joined
from lossloom.compiler.words import Divergence, Word, is_plugin, record_of
from lossloom.runtime.nets.layers import Port
from lossloom.runtime.user_code import loading

_TRIAL_SAMPLES = 3


def implementation(name: str, word: Word, span: Span | None) -> Callable[..., Any]:
    with loading.user_code(f"importing {word.implementation} for `{name}`", span):
        function: Callable[..., Any] = resolve_name(word.implementation)
    return function


def ports(wires: Types) -> list[Port]:
    """The wires as an implementation sees them."""
    return [Port(wire.shape, wire.kind == IMAGE_KIND, wire.tokenizer, wire.discrete, wire.labels) for wire in wires]


def try_plugin_boxes(subject: Task | Diagram) -> None:
    """Calls each box of another package once at each type, so that a broken one is named before any step."""
    diagrams = subject.all_diagrams if isinstance(subject, Task) else [subject]
    nodes = (node for diagram in diagrams for node in expand(diagram).nodes)
    spans = {node.box: node.span for node in nodes if node.box.kind is Kind.BUILTIN and is_plugin(node.box.name)}
    for box, span in spans.items():
        if all(wire.concrete for wire in box.dom):
            _try_box(box, span)


def _try_box(box: Box, span: Span | None) -> None:
    word = record_of(box)
    input_count = 2 if word.signature == "compare" else 1
    side = box.dom[: len(box.dom) // input_count]
    shape = side[0].shape if isinstance(word, Divergence) else joined(side).shape
    inputs = [torch.full((_TRIAL_SAMPLES, *shape), 0.5) for _ in range(input_count)]
    function = implementation(box.name, word, span)
    with loading.user_code(f"calling `{box.name}`", span), torch.no_grad():
        result = function(*inputs, **dict(box.params))
    gives_terms = isinstance(word, Divergence) and word.elementwise
    wanted = [_TRIAL_SAMPLES, *(shape if gives_terms else box.cod[0].shape)]
    returned = list(result.shape) if isinstance(result, torch.Tensor) else f"a {type(result).__name__}"
    if returned != wanted:
        message = f"`{box.name}` returned {returned} for {_TRIAL_SAMPLES} samples, not a tensor of shape {wanted}"
        raise user_error("bad-plugin", message, span, f"{word.implementation} doesn't match its record")
