"""Joins a module's independent calls into one call on a taller batch."""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace

from lossloom.compiler.schedule.ir import Op, Role


def stack_calls(
    ops: Sequence[Op], kind: Callable[[Op], Hashable | None], most: Callable[[Op], int], fresh: Iterator[int]
) -> tuple[Op, ...]:
    """Calls of one `kind` may be joined. Everything else runs first, so that many are ready at once."""
    kinds = [kind(op) for op in ops]
    repeated = {found for found, count in Counter(kinds).items() if count > 1 and found is not None}
    if not repeated:
        return tuple(ops)
    makers = {slot: number for number, op in enumerate(ops) for slot in op.outputs}
    readers: list[list[int]] = [[] for _ in ops]
    unmet = [0] * len(ops)
    for number, op in enumerate(ops):
        for maker in {makers[slot] for slot in op.inputs if slot in makers}:
            readers[maker].append(number)
            unmet[number] += 1
    # Sets of calls are bits: `later` holds the calls that depend on an operation, and itself.
    later, pending, calls = [0] * len(ops), dict.fromkeys(repeated, 0), 0
    for number in reversed(range(len(ops))):
        if kinds[number] in repeated:
            later[number], calls = 1 << calls, calls + 1
            pending[kinds[number]] |= later[number]
        for reader in readers[number]:
            later[number] |= later[reader]
    others: deque[int] = deque()
    ready: dict[Hashable, list[int]] = {}
    covered = dict.fromkeys(repeated, 0)

    def release(number: int) -> None:
        if kinds[number] in repeated:
            ready.setdefault(kinds[number], []).append(number)
            covered[kinds[number]] |= later[number]
        else:
            others.append(number)

    def has_all_ready(found: Hashable) -> bool:
        return not pending[found] & ~covered[found]

    for number in (number for number, count in enumerate(unmet) if not count):
        release(number)
    result: list[Op] = []
    while others or ready:
        if others:
            group = [others.popleft()]
        else:
            # If every kind has a call still to come, the one that is cheapest to run twice goes early.
            chosen = next(filter(has_all_ready, ready), None) or min(
                ready, key=lambda found: _width(ops[ready[found][0]])
            )
            group, covered[chosen] = sorted(ready.pop(chosen)), 0
            for number in group:
                pending[chosen] ^= 1 << (later[number].bit_length() - 1)
        stacks = -(-len(group) // most(ops[group[0]])) if group[1:] else 1
        for first in range(stacks):
            result += _joined([ops[number] for number in group[first::stacks]], fresh)
        for reader in (reader for number in group for reader in readers[number]):
            unmet[reader] -= 1
            if not unmet[reader]:
                release(reader)
    return tuple(result)


def _width(call: Op) -> int:
    assert call.box
    return sum(wire.size for wire in call.box.dom + call.box.cod)


def _joined(calls: Sequence[Op], fresh: Iterator[int]) -> list[Op]:
    first = calls[0]
    if len(calls) == 1:
        return [first]
    joined = replace(
        first, inputs=tuple(next(fresh) for _ in first.inputs), outputs=tuple(next(fresh) for _ in first.outputs)
    )
    sizes = tuple(call.inputs[0] for call in calls)
    stacks = (
        Op(Role.APPLY, "stack", tuple(call.inputs[port] for call in calls), (slot,), tracked=first.tracked)
        for port, slot in enumerate(joined.inputs)
    )
    unstacks = (
        Op(Role.APPLY, "unstack", (slot, *sizes), tuple(call.outputs[port] for call in calls), tracked=first.tracked)
        for port, slot in enumerate(joined.outputs)
    )
    return [*stacks, joined, *unstacks]
