"""The interpreter of a schedule."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lossloom.compiler.diagnostics import counted, fault
from lossloom.compiler.schedule.ir import Draw, Op, Role, Schedule, Slots, Weights, cone
from lossloom.runtime.distributed import Collectives, Shard
from lossloom.runtime.ops import OPERATORS
from lossloom.runtime.rng import RngKey, noise
from lossloom.runtime.step.batches import Batch, Placement, as_wires, sizes_of

Values = dict[int, Any]


@dataclass
class StepInputs:
    """A step's inputs. `given` holds any noise or step that is already in place, by its name.

    `batch` may be only a `shard` of the draws, whose `totals` are then given. `scales` balance the laws.
    """

    batch: Batch
    key: RngKey
    step: int = 0
    rows: int = 1
    check_labels: bool = True
    given: Mapping[str, Tensor] = field(default_factory=dict)
    shard: Shard = field(default_factory=Shard)
    totals: Mapping[Draw, int] = field(default_factory=dict)
    scales: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        wholes, self.batches = sizes_of(
            self.totals or {draw: len(wires[0]) for draw, wires in self.batch.items() if wires}
        )
        self.wholes = wholes or [self.rows]
        self.sizes = [len(self.shard.own(total)) for total in self.wholes]


class _Instruction(NamedTuple):
    function: Callable[..., Any]
    inputs: Slots
    outputs: Slots
    tracked: bool
    reads_feed: bool
    last_read: Slots


class Machine:
    """A schedule, bound to modules. `weights` holds the tensors of each named set of parameters."""

    def __init__(
        self,
        schedule: Schedule,
        call: Callable[[Op], Callable[..., Any]],
        weights: Mapping[str, Sequence[Tensor]],
        place: Placement,
        collectives: Collectives | None,
    ) -> None:
        self._collectives, self.layer_size = collectives, 0
        self.schedule, self.place, self._call, self._weights = schedule, place, call, weights
        self.draws = [op for op in schedule.ops if op.role is Role.DRAW]
        self.inputs = [op for op in schedule.ops if op.role in (Role.NOISE, Role.STEP, Role.SCALE)]
        self.kept = {
            *schedule.laws.values(),
            *schedule.figures.values(),
            *(slot for slots in schedule.wires.values() for slot in slots),
            *(backward.loss for phase in schedule.phases for backward in phase.backwards),
            *(slot for op in schedule.spare for slot in op.inputs),
            schedule.total,
        }
        last_readers = {slot: op.outputs for op in schedule.ops for slot in op.inputs if slot not in self.kept}
        self._phases = [[self._bind(op, last_readers) for op in phase.ops] for phase in schedule.phases]

    def tensors(self, weights: Weights) -> list[Tensor]:
        return [tensor for name in sorted(weights) for tensor in self._weights.get(name, ())]

    def run(self, phase: int, values: Values, feed: StepInputs) -> None:
        _interpret(self._phases[phase], values, feed)

    def read(self, slots: Slots, values: Values, feed: StepInputs) -> tuple[Tensor, ...]:
        """The values of these slots, computing any that no law needed."""
        ops = [op for op in self.schedule.spare if op.outputs[0] not in values]
        _interpret([self._bind(op, {}) for op in cone(ops, slots)], values, feed)
        return tuple(values[slot] for slot in slots)

    def make_input(self, op: Op, feed: StepInputs) -> Tensor:
        """The noise, the step number or a law's scale, on the CPU."""
        if op.role is not Role.NOISE:
            return torch.tensor(
                float(feed.step) if op.role is Role.STEP else feed.scales.get(op.name, 1.0), device="cpu"
            )
        params = dict(op.params)
        rows = feed.shard.own(feed.wholes[params["batch"]])
        return noise((*feed.key, feed.step, op.name), params["distribution"], (rows.stop, *params["shape"]))[
            rows.start :
        ]

    def _bind(self, op: Op, last_readers: Mapping[int, Slots]) -> _Instruction:
        function: Callable[..., Any]
        params = dict(op.params)
        match op.role:
            case Role.APPLY:
                function = partial(OPERATORS[op.name], **params) if params else OPERATORS[op.name]
                function = self._collectives.wrapped(op.name, function) if self._collectives else function
            case Role.CALL:
                function = self._call(op)
            case Role.CONSTANT:
                with torch.inference_mode(False):
                    values = torch.tensor(params["values"], device=self.place.device, dtype=self.place.dtype)
                    shape = params["shape"]
                    constant = values.reshape(shape) if len(values) > 1 else values[0].expand(shape)
                function = lambda feed: constant  # noqa: E731
            case Role.ROWS:
                function = lambda feed: feed.sizes[params["batch"]]  # noqa: E731
            case Role.DRAW:
                function = partial(self.draw, op)
            case _:
                function = partial(self.input, op)
        if op.differentiated:
            function = torch.enable_grad()(function)
        done = tuple({slot for slot in op.inputs if last_readers.get(slot) == op.outputs})
        return _Instruction(function, op.inputs, op.outputs, op.tracked, op.role not in (Role.APPLY, Role.CALL), done)

    def input(self, op: Op, feed: StepInputs) -> Tensor:
        return feed.given[op.name] if op.name in feed.given else self.make_input(op, feed).to(*self.place)

    def draw(self, op: Op, feed: StepInputs) -> tuple[Tensor, ...]:
        assert op.box
        if (tensors := feed.batch.get(op.draw)) is None:
            needed = 1 + max(other.draw[1] for other in (op, *self.draws) if other.name == op.name)
            given = sum(name == op.name for name, _ in feed.batch)
            hint = f'pass them in order, as in {{"{op.name}": [{", ".join(["batch"] * min(needed, 3))}]}}'
            raise fault(
                "bad-batch", f"this needs {counted(needed, 'draw')} of `{op.name}`, but got {given}", op.span, hint
            )
        return as_wires(tensors, op.box, self.place, feed.check_labels)


def _interpret(instructions: Iterable[_Instruction], values: Values, feed: StepInputs) -> None:
    allowed = tracking = torch.is_grad_enabled()
    try:
        for function, inputs, outputs, tracked, reads_feed, last_read in instructions:
            if allowed and tracked != tracking:
                torch.set_grad_enabled(tracking := tracked)
            result = function(feed) if reads_feed else function(*[values[slot] for slot in inputs])
            if type(result) is tuple:
                values.update(zip(outputs, result, strict=True))
            else:
                values[outputs[0]] = result
            for slot in last_read:
                del values[slot]
    finally:
        torch.set_grad_enabled(allowed)
