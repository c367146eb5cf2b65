"""Runs each phase's forward and backward passes: through autograd, or on a CPU from the script of a rehearsal."""

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain

import torch
from torch import Tensor

from lossloom.compiler.schedule.ir import Op, Role
from lossloom.runtime.step.machine import Machine, StepInputs, Values
from lossloom.runtime.step.planner import Planner
from lossloom.runtime.train.backward import accumulate_gradients, trained_in
from lossloom.runtime.train.rehearsal import Rehearsal, Rehearsed

_MOST_SCRIPTS = 8


def needs_autograd(tensors: Sequence[Tensor], device: str) -> bool:
    """Whether the caller has asked for something during the step that a recording would skip."""
    hooked = any(tensor._backward_hooks or tensor._post_accumulate_grad_hooks for tensor in tensors)
    return hooked or torch.is_autocast_enabled(device) or torch.is_anomaly_enabled()


class Gradients:
    """A call gives an iterator. Each item leaves one phase's results in `values`, and its gradients in `.grad`.

    The item is the gradients' norm, if that is known.
    """

    def __init__(self, planner: Planner, machine: Machine) -> None:
        self._planner, self._machine, self.phases = planner, machine, machine.schedule.phases
        self.trained = [trained_in(machine, phase) for phase in self.phases]
        calls = [op for op in machine.schedule.ops if op.role is Role.CALL]
        traced = [planner.modules[op.name] for op in calls if planner.trace(op.name, op.evaluating)]
        self._buffers = list(torch.nn.ModuleList(traced).buffers())
        passes = planner.passes if machine.place.device.type == "cpu" else frozenset()
        self._can_tape = "tape" in passes and all(map(self._is_foreseeable, calls))
        self._scripts: dict[Hashable, Rehearsed | None] = {}

    def _is_foreseeable(self, call: Op) -> bool:
        assert call.box
        has_fixed_shapes = all(wire.kind != "text" for wire in call.box.cod)
        return bool(self._planner.trace(call.name, call.evaluating)) or (has_fixed_shapes and not call.tracked)

    def __call__(self, feed: StepInputs, values: Values) -> Iterator[Tensor | None]:
        machine, parameters = self._machine, self._planner.parameters
        if not self._can_tape or needs_autograd(parameters, "cpu"):
            return self._direct(feed, values)
        key = torch.get_num_threads(), *feed.sizes, *map(Tensor.data_ptr, chain(parameters, self._buffers))
        if self._scripts.get(key, len(self._scripts) < _MOST_SCRIPTS):
            wires = [wire for op in machine.draws for wire in machine.draw(op, feed)]
            wires += (machine.input(op, feed) for op in machine.inputs)
            if key not in self._scripts:
                self._scripts[key] = Rehearsal(self._planner, machine, feed, wires, self._buffers).quickest()
            if rehearsed := self._scripts[key]:
                return self._replayed(rehearsed, wires, values)
        return self._direct(feed, values)

    def _direct(self, feed: StepInputs, values: Values) -> Iterator[None]:
        for number, phase in enumerate(self.phases):
            with self._planner.kernels(self._machine, max(feed.sizes)):
                self._machine.run(number, values, feed)
                accumulate_gradients(self._machine, phase, values)
            yield

    def _replayed(self, rehearsed: Rehearsed, inputs: list[Tensor], values: Values) -> Iterator[Tensor | None]:
        for trained, slots, results in zip(
            self.trained, rehearsed.slots, map(iter, rehearsed.script(inputs)), strict=True
        ):
            for tensor in trained:
                tensor.grad = next(results)
            norm = next(results)
            values.update(zip(slots, results, strict=True))
            yield norm
