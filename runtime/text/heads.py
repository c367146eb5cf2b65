"""Matches the outputs of a pretrained classifier to a class's labels."""

import re
import sys
from collections.abc import Sequence
from typing import Any

from lossloom.compiler.diagnostics import listed, user_error
from lossloom.runtime.nets.layers import Port


def checkpoint_head_order(
    config: Any, task: str, outputs: Sequence[Port], is_fixed: bool, model: str
) -> list[int] | None:
    """The index of each of the wire's labels in the checkpoint's head. None if it has no head that fits."""
    if not any(task in name for name in config.architectures or ()):
        return None
    head_labels = [str(config.id2label[number]) for number in range(config.num_labels)]
    if [port.shape for port in outputs] != [(len(head_labels),)]:
        if is_fixed and any(port.is_discrete for port in outputs):
            message = f"`{model}` classifies into {listed(head_labels)}, so a head for other labels would be random"
            raise user_error(
                "bad-model", message, hint=f"give it a `class[{len(head_labels)}]`, or make it a `learner`"
            )
        return None

    keys = list(map(_key, head_labels))
    labels = outputs[0].labels
    if sorted(keys) == sorted(map(_key, labels)) and len(set(keys)) == len(keys):
        return [keys.index(_key(label)) for label in labels]
    # A head without names has transformers' defaults: LABEL_0, LABEL_1, ...
    has_names = keys != [f"label {number}" for number in range(len(head_labels))]
    if has_names and labels:
        message = f"`{model}` calls its labels {listed(head_labels)}, which are not {listed(labels)}"
        hint = f"use its names, in any order, or `class[{len(head_labels)}]` for its outputs as they come"
        raise user_error("bad-model", message, hint=hint)
    if has_names and outputs[0].is_discrete and keys != sorted(keys):
        # A `class[n]` sorts the names that it learns from data.
        print(f"`{model}` gives its labels in its own order: {listed(head_labels, 6)}", file=sys.stderr)
    return list(range(len(head_labels)))


def _key(label: str) -> str:
    """The form in which labels are compared."""
    return re.sub(r"[\s_-]+", " ", label.strip().casefold())
