"""Refuses to load weights that were trained with a record's fields, or a class's labels, in other places."""

import json
from collections.abc import Iterator

from lossloom.compiler.diagnostics import listed, user_error
from lossloom.compiler.graph.diagram import Box
from lossloom.compiler.types import Type
from lossloom.runtime.types.schema import label_key


def require_same_places(learner: Box, loaded: Box, run: object) -> None:
    """Checks a learner's types against those that its loaded weights were trained with.

    Weights go by position. Types may have other names, as may fields, and so may a class's labels if all do.
    """
    wires = [*zip(learner.dom, loaded.dom, strict=False), *zip(learner.cod, loaded.cod, strict=False)]
    for ours, theirs in (pair for wire in wires for pair in _with_parts(*wire)):
        if _has_moved_field(ours, theirs):
            difference = f"the fields {listed(ours.fields)} here, but {listed(theirs.fields)}"
            fields = zip(theirs.fields, theirs.parts, strict=True)
            definition = f"record[{', '.join(f'{name}: {part}' for name, part in fields)}]"
        elif _has_other_labels(ours, theirs):
            difference = f"the labels {listed(ours.labels)} here, but {listed(theirs.labels)}"
            definition = "class" + json.dumps(theirs.labels, ensure_ascii=False)
        else:
            continue
        message = f"`{ours}` has {difference} in {run}, so the loaded weights of `{learner.name}` would mix them up"
        declaration = f"type {ours} = {definition}" if ours.name.isidentifier() else definition
        raise user_error("type-mismatch", message, learner.span, f"declare it as that run does: `{declaration}`")


def _with_parts(ours: Type, theirs: Type) -> Iterator[tuple[Type, Type]]:
    yield ours, theirs
    yield from zip(ours.parts, theirs.parts, strict=False)


def _has_moved_field(ours: Type, theirs: Type) -> bool:
    places = {label_key(name): place for place, name in enumerate(theirs.fields)}
    return any(places.get(label_key(name), place) != place for place, name in enumerate(ours.fields))


def _has_other_labels(ours: Type, theirs: Type) -> bool:
    our_labels, their_labels = list(map(label_key, ours.labels)), list(map(label_key, theirs.labels))
    return our_labels != their_labels and not set(our_labels).isdisjoint(their_labels)
