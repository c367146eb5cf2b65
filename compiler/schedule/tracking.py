"""Finds which backward passes run through each operation."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lossloom.compiler.schedule.ir import Backward, Op, Role, Slots
from lossloom.compiler.schedule.setting import Setting


@dataclass(frozen=True)
class Flow:
    """Sets of backward passes, as bits: those whose loss depends on an operation, and those that run through it."""

    reaching: int = 0
    crossing: int = 0


def flows(ops: Sequence[Op], backwards: Sequence[Backward], setting: Setting) -> dict[Slots, Flow]:
    """Each operation's flow, by its outputs. A pass runs through what lies between its weights and its loss."""
    reaching = _passes_reaching(ops, backwards)
    leading = _passes_leading_from_weights(ops, backwards, setting)
    by_outputs = {}
    for op in ops:
        reached = _union(reaching, op.outputs)
        by_outputs[op.outputs] = Flow(reached, reached & _union(leading, op.outputs))
    return by_outputs


def passes_keeping_graph(every_flow: Iterable[Flow], count: int) -> list[bool]:
    """For each of the `count` passes, whether a later one runs through some of the same operations."""
    shared = 0
    for flow in every_flow:
        if flow.crossing:
            last = 1 << (flow.crossing.bit_length() - 1)
            shared |= flow.crossing & ~last
    return [bool(shared & (1 << number)) for number in range(count)]


def _passes_reaching(ops: Sequence[Op], backwards: Sequence[Backward]) -> dict[int, int]:
    """For each slot, the passes whose loss depends on it."""
    reaching: dict[int, int] = defaultdict(int)
    for number, backward in enumerate(backwards):
        reaching[backward.loss] |= 1 << number
    for op in reversed(ops):
        if op.passes_gradient:
            passes = _union(reaching, op.outputs)
            for slot in op.inputs:
                reaching[slot] |= passes
    return reaching


def _passes_leading_from_weights(ops: Sequence[Op], backwards: Sequence[Backward], setting: Setting) -> dict[int, int]:
    """For each slot, the passes that train some weights on which it depends."""
    training: dict[str, int] = defaultdict(int)
    for number, backward in enumerate(backwards):
        for weights in backward.weights:
            training[weights] |= 1 << number
    leading: dict[int, int] = defaultdict(int)
    for op in ops:
        passes = _union(leading, op.inputs) if op.passes_gradient else 0
        if op.role in (Role.CALL, Role.DRAW):
            for weights in setting.weights_of(op.name):
                passes |= training[weights]
        for slot in op.outputs:
            leading[slot] = passes
    return leading


def _union(passes_by_slot: dict[int, int], slots: Slots) -> int:
    passes = 0
    for slot in slots:
        passes |= passes_by_slot[slot]
    return passes
