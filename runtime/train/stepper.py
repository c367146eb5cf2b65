"""Runs the steps of one schedule: directly, or on a GPU from a recording once their shapes have settled."""

from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from lossloom.runtime.distributed import Shard
from lossloom.runtime.step.compiled import CompiledSchedule, Values
from lossloom.runtime.step.inputs import StepInputs
from lossloom.runtime.step.planner import Planner
from lossloom.runtime.train.optimizers import OPTIMIZERS
from lossloom.runtime.train.replay import Replay, is_in_a_graph, signature
from lossloom.runtime.train.update import FiniteCheck, NotFiniteError, Update, require_finite

_STEPS_BEFORE_RECORDING = 2
_MAX_RECORDINGS = 4
# Each buffer, paired with its value before the step.
Saved = list[tuple[Tensor, Tensor]]


class Stepper:
    """Takes the steps of one schedule. `by_phase` has each phase's optimizer."""

    def __init__(
        self, planner: Planner, compiled: CompiledSchedule, by_phase: Sequence[Optimizer | None], clip: float | None
    ) -> None:
        self._planner, self._compiled = planner, compiled
        self._update = Update(planner, compiled, by_phase, clip)
        self._optimizers = list(dict.fromkeys(optimizer for optimizer in by_phase if optimizer))
        calls = compiled.calls
        self._with_buffers = _with_buffers([planner.modules[op.name] for op in calls])
        self._changing = _with_buffers([planner.modules[op.name] for op in calls if not op.evaluating])
        self._saved: Saved = []
        self._can_record = (
            compiled.place.device.type == "cuda"
            and "cuda_graph" in planner.passes
            and not compiled.calls_other_packages
            and all(planner.trace(op.name, op.evaluating) for op in calls)
            and all(map(_is_fused, self._optimizers))
        )
        # The last step's signature, and how many steps in a row have had it.
        self._last: tuple[Hashable, int] = (None, 0)
        self._recordings: dict[Hashable, tuple[Replay, Saved]] = {}

    def __call__(self, parts: Sequence[StepInputs]) -> Callable[[int], Tensor]:
        """Takes a step, and gives a reader of its slots. It raises `NotFiniteError` if the step had to stop."""
        inputs = parts[0]
        try:
            if self._can_record and inputs.shard == Shard() and (recording := self._recording(inputs)):
                replay, self._saved = recording
                return replay(inputs)
            values = self._step(parts, require_finite)
        except NotFiniteError:
            self._last = None, 0
            self._restore_buffers()
            raise
        return {slot: value.detach() for slot, value in values.items() if isinstance(value, Tensor)}.__getitem__

    def _restore_buffers(self) -> None:
        """Undoes the last step's changes to running statistics, where a batch that isn't finite would stay for good."""
        with torch.no_grad():
            for buffer, saved in self._saved:
                buffer.copy_(saved)

    def _step(self, parts: Sequence[StepInputs], check: FiniteCheck) -> Values:
        self._saved = [(buffer, buffer.clone()) for buffer in _buffers(self._changing)]
        return self._update(parts, check)

    def _recording(self, inputs: StepInputs) -> tuple[Replay, Saved] | None:
        key = signature(inputs, self._optimizers, self._planner.parameters + _buffers(self._with_buffers))
        if key is not None and key not in self._recordings and len(self._recordings) < _MAX_RECORDINGS:
            last_key, streak = self._last
            streak = streak + 1 if last_key == key else 1
            self._last = key, streak
            if streak > _STEPS_BEFORE_RECORDING and not any(map(is_in_a_graph, self._planner.parameters)):
                replay = Replay(self._compiled, self._step, self._optimizers, inputs)
                self._recordings[key] = replay, self._saved
        return self._recordings.get(key)


def _is_fused(optimizer: Optimizer) -> bool:
    return type(optimizer) in OPTIMIZERS.values() and bool(optimizer.param_groups[0].get("fused"))


def _with_buffers(modules: Sequence[nn.Module]) -> list[nn.Module]:
    return [layer for layer in nn.ModuleList(modules).modules() if list(layer.buffers(recurse=False))]


def _buffers(layers: Sequence[nn.Module]) -> list[Tensor]:
    return [buffer for layer in layers for buffer in layer.buffers(recurse=False) if not nn.parameter.is_lazy(buffer)]
