"""Runs the steps of one schedule: directly, or on a GPU from a recording once their shapes have settled."""

from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from lossloom.compiler.schedule.ir import Role
from lossloom.runtime.distributed import Shard
from lossloom.runtime.step.machine import Machine, StepInputs, Values
from lossloom.runtime.step.planner import Planner
from lossloom.runtime.train.gradients import Gradients
from lossloom.runtime.train.optimizers import OPTIMIZERS
from lossloom.runtime.train.replay import Replay, is_in_a_graph, signature
from lossloom.runtime.train.update import Gate, Update

_STEPS_BEFORE_RECORDING = 2
_MOST_RECORDINGS = 4
Saved = list[tuple[Tensor, Tensor]]


class Stepper:
    def __init__(
        self, planner: Planner, machine: Machine, by_phase: Sequence[Optimizer | None], clip: float | None
    ) -> None:
        self._planner, self._machine = planner, machine
        self._update = Update(Gradients(planner, machine), by_phase, clip)
        self._optimizers = list(dict.fromkeys(found for found in by_phase if found))
        calls = [op for op in machine.schedule.ops if op.role is Role.CALL]
        self._with_buffers = _with_buffers([planner.modules[op.name] for op in calls])
        self._changing = _with_buffers([planner.modules[op.name] for op in calls if not op.evaluating])
        self._saved: Saved = []
        self._can_record = (
            machine.place.device.type == "cuda"
            and "cuda_graph" in planner.passes
            and all(planner.trace(op.name, op.evaluating) for op in calls)
            and all(
                type(found) in OPTIMIZERS.values() and found.param_groups[0].get("fused") for found in self._optimizers
            )
        )
        self._last: tuple[Hashable, int] = (None, 0)
        self._recordings: dict[Hashable, tuple[Replay, Saved]] = {}

    def __call__(self, feeds: Sequence[StepInputs]) -> Callable[[int], Tensor] | None:
        """A reader of the step's slots, or None if it stopped at a loss or a gradient that is not finite."""
        feed = feeds[0]
        if self._can_record and feed.shard == Shard() and (recording := self._recording(feed)):
            replay, self._saved = recording
            return replay(feed)
        values = self._step(feeds, lambda finite, optimizer: bool(finite))
        if values is None:
            self._last = None, 0
            return None
        return {slot: value.detach() for slot, value in values.items() if isinstance(value, Tensor)}.__getitem__

    def restore_buffers(self) -> None:
        """Undoes the last step's changes to running statistics, where a batch that isn't finite would stay for good."""
        with torch.no_grad():
            for buffer, saved in self._saved:
                buffer.copy_(saved)

    def _step(self, feeds: Sequence[StepInputs], gate: Gate) -> Values | None:
        self._saved = [(buffer, buffer.clone()) for buffer in _buffers(self._changing)]
        return self._update(feeds, gate)

    def _recording(self, feed: StepInputs) -> tuple[Replay, Saved] | None:
        key = signature(feed, self._optimizers, self._planner.parameters + _buffers(self._with_buffers))
        if key is not None and key not in self._recordings and len(self._recordings) < _MOST_RECORDINGS:
            self._last = key, 1 + (self._last[1] if self._last[0] == key else 0)
            if self._last[1] > _STEPS_BEFORE_RECORDING and not any(map(is_in_a_graph, self._planner.parameters)):
                replay = Replay(self._machine, self._step, self._optimizers, feed)
                self._recordings[key] = replay, self._saved
        return self._recordings.get(key)


def _with_buffers(modules: Sequence[nn.Module]) -> list[nn.Module]:
    return [layer for layer in nn.ModuleList(modules).modules() if list(layer.buffers(recurse=False))]


def _buffers(layers: Sequence[nn.Module]) -> list[Tensor]:
    return [buffer for layer in layers for buffer in layer.buffers(recurse=False) if not nn.parameter.is_lazy(buffer)]
