"""Collects operations."""

from typing import Any

from lossloom.compiler.diagnostics import Span
from lossloom.compiler.schedule.ir import Op, Role, Slots


class Emitter:
    """Each operation that it emits gets its current `span`."""

    def __init__(self) -> None:
        self.span: Span | None = None
        self.ops: list[Op] = []
        self.makers: dict[int, Op] = {}

    def fresh(self, count: int) -> Slots:
        return tuple(range(len(self.makers), len(self.makers) + count))

    def add(self, op: Op) -> Slots:
        """Appends `op`, whose outputs are `fresh`, and returns the slots that hold its results."""
        self.ops.append(op)
        self.makers.update(dict.fromkeys(op.outputs, op))
        return op.outputs

    def emit(self, role: Role, name: str, /, *inputs: int, **params: Any) -> int:
        return self.add(Op(role, name, inputs, self.fresh(1), tuple(params.items()), span=self.span))[0]

    def apply(self, name: str, /, *inputs: int, **params: Any) -> int:
        return self.emit(Role.APPLY, name, *inputs, **params)
