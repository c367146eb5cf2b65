"""Runs a phase's forward and backward passes: through autograd, or on a CPU from the script of a rehearsal."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import chain

import torch
from torch import Tensor

from lossloom.compiler.schedule.ir import Op
from lossloom.runtime.step.compiled import CompiledSchedule, Values
from lossloom.runtime.step.inputs import StepInputs
from lossloom.runtime.step.planner import Planner
from lossloom.runtime.step.routing import backpropagate
from lossloom.runtime.train.backward import routes_of, trained_in
from lossloom.runtime.train.rehearsal import Rehearsal, Rehearsed

_MAX_SCRIPTS = 8
# Runs the phase of this number. It leaves the results in the values and the gradients in `.grad`, and returns
# their norm if it computed that too.
ForwardBackward = Callable[[int, Values], Tensor | None]


def needs_autograd(tensors: Sequence[Tensor], device: str) -> bool:
    """Whether the caller has asked for something during the step that a recording would skip."""
    hooked = any(tensor._backward_hooks or tensor._post_accumulate_grad_hooks for tensor in tensors)
    return hooked or torch.is_autocast_enabled(device) or torch.is_anomaly_enabled()


class Gradients:
    """The ways to compute one schedule's gradients. `trained` has the parameters that each phase updates."""

    def __init__(self, planner: Planner, compiled: CompiledSchedule) -> None:
        self._planner, self._compiled = planner, compiled
        self.trained = [trained_in(compiled, phase) for phase in compiled.schedule.phases]
        traced = [planner.modules[op.name] for op in compiled.calls if planner.trace(op.name, op.evaluating)]
        self._buffers = list(torch.nn.ModuleList(traced).buffers())
        wants_tape = "tape" in planner.passes and compiled.place.device.type == "cpu"
        self._can_tape = wants_tape and not compiled.calls_other_packages and all(map(self._can_script, compiled.calls))
        self._scripts: dict[Hashable, Rehearsed | None] = {}

    def for_batch(self, parts: Sequence[StepInputs]) -> ForwardBackward:
        """The quickest function that computes this batch's gradients. Call it once for each phase, in order."""
        if len(parts) > 1:
            return partial(self._accumulated, parts)
        (inputs,) = parts
        return self._scripted(inputs) or partial(self._through_autograd, inputs)

    def _through_autograd(self, inputs: StepInputs, number: int, values: Values) -> None:
        compiled = self._compiled
        with self._planner.kernels(compiled, max(inputs.sizes)):
            compiled.run_phase(number, inputs, values)
            backpropagate(routes_of(compiled, compiled.schedule.phases[number], values), into_grad=True)

    def _accumulated(self, parts: Sequence[StepInputs], number: int, means: Values) -> None:
        """Averages the gradients and the losses over the parts of a batch. Its schedule has one phase."""
        (trained,) = self.trained
        totals: dict[Tensor, Tensor] = {}
        for inputs in parts:
            values: Values = {}
            self.for_batch([inputs])(number, values)
            fraction = len(inputs.shard.of_all_ranks(inputs.wholes[0])) / inputs.wholes[0]
            for slot, value in values.items():
                if isinstance(value, Tensor) and value.dim() == 0:
                    means[slot] = means.get(slot, 0) + fraction * value.detach()
            for tensor in trained:
                if tensor.grad is not None and tensor in totals:
                    totals[tensor].add_(tensor.grad, alpha=fraction)
                elif tensor.grad is not None:
                    totals[tensor] = tensor.grad * fraction
                tensor.grad = None
        for tensor, total in totals.items():
            tensor.grad = total

    def _scripted(self, inputs: StepInputs) -> ForwardBackward | None:
        """The script for this batch, which is rehearsed when its size is first met. None if there can't be one."""
        compiled, parameters = self._compiled, self._planner.parameters
        if not self._can_tape or needs_autograd(parameters, "cpu"):
            return None
        key = torch.get_num_threads(), *inputs.sizes, *map(Tensor.data_ptr, chain(parameters, self._buffers))
        may_rehearse = key not in self._scripts and len(self._scripts) < _MAX_SCRIPTS
        if not (may_rehearse or self._scripts.get(key)):
            return None
        reader = compiled.reader(inputs)
        tensors = [wire for op in compiled.draws for wire in reader.wires(op)]
        tensors += [inputs.make(op).to(*compiled.place) for op in compiled.noise_and_scalars]
        if may_rehearse:
            self._scripts[key] = Rehearsal(self._planner, compiled, inputs, tensors, self._buffers).quickest()
        rehearsed = self._scripts[key]
        return partial(self._from_script, rehearsed, rehearsed.script(tensors)) if rehearsed else None

    def _from_script(
        self, rehearsed: Rehearsed, phases: Iterator[list[Tensor | None]], number: int, values: Values
    ) -> Tensor | None:
        results = iter(next(phases))
        for tensor in self.trained[number]:
            tensor.grad = next(results)
        norm = next(results)
        values.update(zip(rehearsed.slots[number], results, strict=True))
        return norm

    def _can_script(self, call: Op) -> bool:
        """Whether a script can stand in for the call: it is traced, or else has fixed shapes and no gradient."""
        assert call.box
        has_fixed_shapes = not any(wire.tokenizer for wire in call.box.cod)
        return bool(self._planner.trace(call.name, call.evaluating)) or (has_fixed_shapes and not call.tracked)
