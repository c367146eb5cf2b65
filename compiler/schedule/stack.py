"""Joins a module's independent calls into one call on a taller batch.

    a = f(x)  b = f(y)    becomes    a, b = unstack(f(stack(x, y)), x, y)

It is a topological sort that puts calls off for as long as it can, so that many are ready at once.
"""

import math
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace

from lossloom.compiler.schedule.ir import Op, Role


def stack_calls(
    ops: Sequence[Op], key_of: Callable[[Op], Hashable | None], most: Callable[[Op], int], fresh: Iterator[int]
) -> tuple[Op, ...]:
    """Reorders `ops`, and joins calls that have the same key, up to `most` at a time. A key of None is never joined.

    `fresh` gives unused slots.
    """
    keys = [key_of(op) for op in ops]
    counts = Counter(keys)
    joinable = {index: key for index, key in enumerate(keys) if key is not None and counts[key] > 1}
    if not joinable:
        return tuple(ops)
    stacked: list[Op] = []
    for group in _Worklist(ops, joinable).groups():
        stacks = math.ceil(len(group) / most(group[0])) if len(group) > 1 else 1
        for first in range(stacks):
            stacked += _joined(group[first::stacks], fresh)
    return tuple(stacked)


class _Worklist:
    """Hands out operations once their inputs are computed. An operation is known by its index in `ops`.

    `keys` has the key of each call that may be joined. A set of such calls is an integer with one bit for each, since
    every operation holds one, and a chain may have thousands.
    """

    def __init__(self, ops: Sequence[Op], keys: dict[int, Hashable]) -> None:
        self._ops, self._keys = ops, keys
        self._readers = _readers(ops)
        self._unmet = Counter(reader for readers in self._readers for reader in readers)
        self._bits = {index: 1 << number for number, index in enumerate(reversed(keys))}
        # For each operation, the calls that depend on it, and itself if it is one.
        self._dependents = [0] * len(ops)
        for index in reversed(range(len(ops))):
            self._dependents[index] = self._bits.get(index, 0)
            for reader in self._readers[index]:
                self._dependents[index] |= self._dependents[reader]
        # For each key, the calls that are yet to be handed out.
        self._remaining = dict.fromkeys(keys.values(), 0)
        for index, key in keys.items():
            self._remaining[key] |= self._bits[index]
        # For each key, the calls that are ready, or that can't be until one of those has run.
        self._ready_or_blocked = dict.fromkeys(keys.values(), 0)
        self._ready_calls: dict[Hashable, list[int]] = {}
        self._ready_others: deque[int] = deque()

    def groups(self) -> Iterator[list[Op]]:
        """Every operation, in an order that can be run. A group is one operation, or calls that can be joined."""
        for index in range(len(self._ops)):
            if not self._unmet[index]:
                self._mark_ready(index)
        while self._ready_others or self._ready_calls:
            group = [self._ready_others.popleft()] if self._ready_others else self._take_calls()
            yield [self._ops[index] for index in group]
            for index in group:
                self._release_readers(index)

    def _mark_ready(self, index: int) -> None:
        if index in self._keys:
            key = self._keys[index]
            self._ready_calls.setdefault(key, []).append(index)
            self._ready_or_blocked[key] |= self._dependents[index]
        else:
            self._ready_others.append(index)

    def _release_readers(self, index: int) -> None:
        for reader in self._readers[index]:
            self._unmet[reader] -= 1
            if not self._unmet[reader]:
                self._mark_ready(reader)

    def _take_calls(self) -> list[int]:
        key = self._next_key()
        calls = sorted(self._ready_calls.pop(key))
        self._ready_or_blocked[key] = 0
        for index in calls:
            self._remaining[key] &= ~self._bits[index]
        return calls

    def _next_key(self) -> Hashable:
        """A key whose calls gain nothing by waiting. If there is none, the one that is cheapest to run twice."""
        for key in self._ready_calls:
            could_still_join = self._remaining[key] & ~self._ready_or_blocked[key]
            if not could_still_join:
                return key
        return min(self._ready_calls, key=lambda key: _width(self._ops[self._ready_calls[key][0]]))


def _readers(ops: Sequence[Op]) -> list[list[int]]:
    """For each operation, those that read one of its outputs."""
    producers = {slot: index for index, op in enumerate(ops) for slot in op.outputs}
    readers: list[list[int]] = [[] for _ in ops]
    for index, op in enumerate(ops):
        for producer in {producers[slot] for slot in op.inputs if slot in producers}:
            readers[producer].append(index)
    return readers


def _width(call: Op) -> int:
    """The numbers that one sample takes in and gives out, as a guess at the call's cost."""
    assert call.box
    return sum(wire.size for wire in call.box.dom + call.box.cod)


def _joined(calls: Sequence[Op], fresh: Iterator[int]) -> list[Op]:
    """Operations that do the work of `calls`: a `stack` for each input, one call, and an `unstack` for each output."""
    first = calls[0]
    if len(calls) == 1:
        return [first]
    inputs = tuple(next(fresh) for _ in first.inputs)
    outputs = tuple(next(fresh) for _ in first.outputs)
    ops = []
    for port, slot in enumerate(inputs):
        batches = tuple(call.inputs[port] for call in calls)
        ops.append(Op(Role.APPLY, "stack", batches, (slot,), tracked=first.tracked))
    ops.append(replace(first, inputs=inputs, outputs=outputs))
    # Each call's first input tells `unstack` how many rows are that call's.
    first_inputs = tuple(call.inputs[0] for call in calls)
    for port, slot in enumerate(outputs):
        batches = tuple(call.outputs[port] for call in calls)
        ops.append(Op(Role.APPLY, "unstack", (slot, *first_inputs), batches, tracked=first.tracked))
    return ops
