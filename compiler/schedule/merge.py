"""Computes equal values once, within a phase and from one phase to the next."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from lossloom.compiler.schedule.emit import Emitter
from lossloom.compiler.schedule.ir import Op, Role, Slots, Weights, cone
from lossloom.compiler.schedule.setting import Setting


class Merger(Emitter):
    """An emitter that reuses an earlier operation on the same inputs, if its parameters have not been updated since.

    For a module with dropout or buffers that is the language's meaning, so it holds with the passes switched off too.
    """

    def __init__(self, setting: Setting, evaluating: Callable[[Op], bool]) -> None:
        super().__init__()
        self._setting = setting
        self.evaluating = evaluating
        # The outputs and the position of the last operation that computed each thing.
        self._earlier: dict[object, tuple[Slots, int]] = {}
        # Each slot's value number: the first slot that held the same value.
        self._values: dict[int, int] = {}
        # How often each set of parameters has been updated, and where the current phase starts.
        self._updates: Counter[str] = Counter()
        self._start = 0

    def add(self, op: Op) -> Slots:
        version = 0
        if op.role is Role.CALL:
            version = sum(self._updates[weights] for weights in self._setting.weights_of(op.name))
            op = replace(op, evaluating=self.evaluating(op))
        input_values = tuple(self._values[slot] for slot in op.inputs)
        key = op.role, op.name, op.params, input_values, version
        outputs, position = self._earlier.get(key, (None, 0))
        if outputs is not None:
            needed_passes = {"share"} if position >= self._start else {"share", "keep"}
            if needed_passes <= self._setting.passes or not self.is_repeatable(op):
                return outputs
        values = op.outputs if outputs is None else [self._values[slot] for slot in outputs]
        self._values.update(zip(op.outputs, values, strict=True))
        self._earlier[key] = op.outputs, len(self.ops)
        return super().add(op)

    def is_repeatable(self, op: Op) -> bool:
        """Whether running it a second time would give the same result, and change nothing."""
        if op.role is Role.CALL:
            return not op.params and self._setting.traits_of(op.name, self.evaluating(op)).rowwise
        return op.role is Role.APPLY

    def copy(self, ops: Sequence[Op], wanted: Iterable[int]) -> dict[int, int]:
        """Emits what the `wanted` slots of `ops` need, and says where each of their slots went."""
        moved: dict[int, int] = {}
        for op in cone(ops, wanted):
            inputs = tuple(moved[slot] for slot in op.inputs)
            outputs = self.add(replace(op, inputs=inputs, outputs=self.fresh(len(op.outputs))))
            moved.update(zip(op.outputs, outputs, strict=True))
        return moved

    @property
    def pending(self) -> list[Op]:
        return self.ops[self._start :]

    def end_phase(self, updated: Weights = frozenset()) -> tuple[Op, ...]:
        """Ends the phase, which updates the parameters `updated`, and returns its operations."""
        ops = tuple(self.pending)
        self._start = len(self.ops)
        self._updates.update(updated)
        return ops
