"""Operators that run a word which another package implements."""

from pkgutil import resolve_name
from typing import Any

from torch import Tensor


def call_word(*wires: Tensor, implementation: str, options: tuple[tuple[str, Any], ...]) -> Tensor:
    # Other operations read the same wires, and the word might write to its inputs.
    result: Tensor = resolve_name(implementation)(*map(Tensor.clone, wires), **dict(options))
    return result


def call_word_across_samples(*wires: Tensor, implementation: str, options: tuple[tuple[str, Any], ...]) -> Tensor:
    """The same, under a name that tells a distributed step to gather the whole batch first."""
    return call_word(*wires, implementation=implementation, options=options)
