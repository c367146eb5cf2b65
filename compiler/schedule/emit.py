"""Collects operations."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lossloom.compiler.diagnostics import Span
from lossloom.compiler.schedule.ir import Op, Role, Slots
from lossloom.compiler.words import BOXES, boxes, divergences

_MIXING_OPERATORS = {"call_word_across_samples"} | {
    word.operator for word in (*boxes.WORDS.values(), *divergences.WORDS.values()) if word.mixes_samples
}


class Emitter:
    """A growing list of operations. Each operation that it emits gets its current `span`."""

    def __init__(self) -> None:
        self.span: Span | None = None
        self.ops: list[Op] = []
        self.producers: dict[int, Op] = {}

    def fresh(self, count: int) -> Slots:
        return tuple(range(len(self.producers), len(self.producers) + count))

    def add(self, op: Op) -> Slots:
        """Appends `op`, whose outputs are `fresh`, and returns the slots that hold its results."""
        self.ops.append(op)
        self.producers.update(dict.fromkeys(op.outputs, op))
        return op.outputs

    def emit(self, role: Role, name: str, /, *inputs: int, **params: Any) -> int:
        return self.add(Op(role, name, inputs, self.fresh(1), tuple(params.items()), span=self.span))[0]

    def apply(self, name: str, /, *inputs: int, **params: Any) -> int:
        return self.emit(Role.APPLY, name, *inputs, **params)

    def apply_word(self, name: str, inputs: Slots, options: Mapping[str, Any]) -> int:
        """Applies the operator or the implementation that a word's record names."""
        word = BOXES[name]
        if word.operator:
            return self.apply(word.operator, *inputs, **options)
        if word.implementation == f"torch:{name}" and word.signature == "same" and word.elementwise and not options:
            result = self.apply("scalar_function", *inputs, name=name)
        else:
            operator = "call_word_across_samples" if word.mixes_samples else "call_word"
            # Generated code holds only plain data.
            plain = tuple((key, str(value) if isinstance(value, Path) else value) for key, value in options.items())
            result = self.apply(operator, *inputs, implementation=word.implementation, options=plain)
        return result if word.passes_gradient else self.apply("stop_gradient", result)


def mixes_samples(operator: str) -> bool:
    """Whether an operator's result for one sample depends on the other samples."""
    return operator in _MIXING_OPERATORS
