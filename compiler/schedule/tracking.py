"""Finds which backward passes run through each operation."""

from collections.abc import Sequence
from dataclasses import dataclass

from lossloom.compiler.schedule.ir import Backward, Op, Role, Slots
from lossloom.compiler.schedule.setting import Setting


@dataclass(frozen=True)
class Flow:
    """Sets of backward passes, as bits: those whose loss depends on an operation, and those that run through it."""

    reaching: int = 0
    crossing: int = 0


def flows(ops: Sequence[Op], backwards: Sequence[Backward], setting: Setting) -> dict[Slots, Flow]:
    """Each operation's flow, by its outputs."""
    wanting: dict[str, int] = {}
    reaching: dict[int, int] = {}
    for number, backward in enumerate(backwards):
        reaching[backward.loss] = reaching.get(backward.loss, 0) | 1 << number
        wanting.update({weights: wanting.get(weights, 0) | 1 << number for weights in backward.weights})
    for op in reversed(ops):
        passes = _union(reaching, op.outputs) if op.passes_gradient else 0
        reaching.update({slot: reaching.get(slot, 0) | passes for slot in op.inputs})
    leading: dict[int, int] = {}
    found = {}
    for op in ops:
        passes = _union(leading, op.inputs) if op.passes_gradient else 0
        for weights in setting.weights_of(op.name) if op.role in (Role.CALL, Role.DRAW) else ():
            passes |= wanting.get(weights, 0)
        leading.update(dict.fromkeys(op.outputs, passes))
        reached = _union(reaching, op.outputs)
        found[op.outputs] = Flow(reached, reached & passes)
    return found


def _union(bits: dict[int, int], slots: Slots) -> int:
    found = 0
    for slot in slots:
        found |= bits.get(slot, 0)
    return found
