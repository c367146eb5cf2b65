"""Matches the outputs of a pretrained classifier to a class's labels."""

import re
import sys
from collections.abc import Sequence
from typing import Any

from lossloom.compiler.diagnostics import listed, user_error
from lossloom.runtime.nets.layers import Port


def own_head_order(config: Any, task: str, outputs: Sequence[Port], is_fixed: bool, model: str) -> list[int] | None:
    """For each label of the wire, that output of the checkpoint's own head. None if it has no head that fits."""
    if not any(task in name for name in config.architectures or ()):
        return None
    own = [str(config.id2label[number]) for number in range(config.num_labels)]
    if [port.shape for port in outputs] != [(len(own),)]:
        if is_fixed and any(port.is_discrete for port in outputs):
            message = f"`{model}` classifies into {listed(own)}, so a head for other labels would be random"
            raise user_error("bad-model", message, hint=f"give it a `class[{len(own)}]`, or make it a `learner`")
        return None

    keys, labels = list(map(_key, own)), outputs[0].labels
    if sorted(keys) == sorted(map(_key, labels)) and len(set(keys)) == len(keys):
        return [keys.index(_key(label)) for label in labels]
    has_names = keys != [f"label {number}" for number in range(len(own))]
    if has_names and labels:
        message = f"`{model}` calls its labels {listed(own)}, which are not {listed(labels)}"
        hint = f"use its names, in any order, or `class[{len(own)}]` for its outputs as they come"
        raise user_error("bad-model", message, hint=hint)
    if has_names and outputs[0].is_discrete and keys != sorted(keys):
        # A `class[n]` sorts the names that it learns from data.
        print(f"`{model}` gives its labels in its own order: {listed(own, 6)}", file=sys.stderr)
    return list(range(len(own)))


def _key(label: str) -> str:
    return re.sub(r"[\s_-]+", " ", label.strip().casefold())
