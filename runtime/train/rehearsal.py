"""Rehearses a step on a CPU in each way that it can use the threads, and keeps the quickest as a script."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from itertools import chain, islice, pairwise
from time import perf_counter
from typing import NamedTuple

import torch
from torch import Tensor

from lossloom.runtime.step.compiled import CompiledSchedule, Values
from lossloom.runtime.step.inputs import StepInputs
from lossloom.runtime.step.planner import Planner
from lossloom.runtime.train.backward import gradient_norm, separate_gradients
from lossloom.runtime.tune.choices import fastest
from lossloom.runtime.tune.lanes import split
from lossloom.runtime.tune.recording import Line, Recording
from lossloom.runtime.tune.script import Script
from lossloom.runtime.tune.tape import Tape
from lossloom.runtime.tune.threads import beside, lane_count
from lossloom.runtime.tune.tidy import tidy

_LEAST_USAGE = 0.85


class Rehearsed(NamedTuple):
    """A step as a script. Each phase of it gives its gradients, their norm, and then its `slots`.

    `usage` is the share of the lanes' time in use.
    """

    script: Script
    slots: list[list[int]]
    usage: float


class _UnsoundError(Exception):
    """The step did something that a script would get wrong."""


class Rehearsal:
    """Trial runs of one step. `tensors` are the draws of its `inputs` as wires, and then its noise and scalars."""

    def __init__(
        self,
        planner: Planner,
        compiled: CompiledSchedule,
        inputs: StepInputs,
        tensors: Sequence[Tensor],
        buffers: Sequence[Tensor],
    ) -> None:
        self._planner, self._compiled, self._buffers = planner, compiled, buffers
        # A tape tells tensors apart by their memory.
        self._tensors = [tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors]
        remaining = iter(self._tensors)
        batch = {op.draw: tuple(islice(remaining, len(op.outputs))) for op in compiled.draws}
        given = {op.name: tensor for op, tensor in zip(compiled.noise_and_scalars, remaining, strict=True)}
        self._inputs = replace(inputs, batch=inputs.batch | batch, given=given)

    def quickest(self) -> Rehearsed | None:
        """The quickest script, or None if the step can't be recorded."""
        ways = {"in order": cache(partial(self._rehearsed, 1))}
        try:
            with self._leaving_no_trace():
                if (lanes := lane_count()) == 1 or "lanes" not in self._planner.passes or self._inputs.shard.ranks > 1:
                    return ways["in order"]()
                ways["in lanes"] = cache(partial(self._rehearsed, lanes))
                return ways[self._planner.choices.decide(self._description(), ways, partial(self._race, ways))]()
        except _UnsoundError:
            return None

    def _race(self, ways: Mapping[str, Callable[[], Rehearsed]]) -> str:
        # On a busy machine even idle lanes could win, and that choice would then be kept.
        if ways["in lanes"]().usage < _LEAST_USAGE:
            return "in order"

        def run(script: Script) -> None:
            self._run(script)
            # Like the optimizer, this needs every thread. OpenMP must restart any that the lanes left out.
            torch.zeros(2**16, device="cpu")

        runs = {name: partial(run, way().script) for name, way in ways.items()}
        # In a tie lanes are steadier, since they don't wait for the slower core after every operator.
        return fastest(runs, "in lanes", 0.95, 0.2)

    def _run(self, script: Script) -> None:
        list(script(self._tensors, is_real=False))

    def _description(self) -> str:
        """The name under which the choice for this step is stored, in the cache and in a run."""
        shapes = [list(weight.shape) for weight in self._planner.parameters if not torch.nn.parameter.is_lazy(weight)]
        modules = [type(layer).__name__ for module in self._planner.modules.values() for layer in module.modules()]
        wires = [tensor.shape[1:] for tensor in self._tensors]
        text = repr((str(self._compiled.schedule), shapes, modules, wires, sorted(self._planner.passes)))
        rows = 1 << (max(self._inputs.sizes).bit_length() - 1)  # Down to a power of two.
        return f"step {hashlib.sha256(text.encode()).hexdigest()[:16]} of {rows}"

    @contextmanager
    def _leaving_no_trace(self) -> Iterator[None]:
        saved = [buffer.clone() for buffer in self._buffers]
        try:
            with torch.random.fork_rng([]):
                yield
        finally:
            for buffer, before in zip(self._buffers, saved, strict=True):
                buffer.data.copy_(before)

    def _rehearsed(self, lanes: int) -> Rehearsed:
        # In a lane a kernel has one thread, and must be chosen and timed for that.
        with beside([lambda: None] * (lanes - 1)) if lanes > 1 else nullcontext():
            recording, slots = self._recorded()
            seconds = self._seconds(recording) if lanes > 1 else {}
        splits = [split(recording, phase.lines, seconds, lanes) for phase in recording.phases if lanes > 1]
        usage = sum(seconds.values()) / (lanes * sum(lane_plan.seconds for lane_plan in splits) or 1)
        return Rehearsed(Script(recording, splits), slots, usage)

    def _recorded(self) -> tuple[Recording, list[list[int]]]:
        tape, values, slots = Tape(self._tensors, chain(self._planner.parameters, self._buffers)), Values(), []
        compiled = self._compiled
        for number, phase in enumerate(compiled.schedule.phases):
            with tape, self._planner.kernels(compiled):
                compiled.run_phase(number, self._inputs, values)
                gradients = separate_gradients(compiled, phase, values)
                norm = gradient_norm(gradients)
            kept = (slot for op in phase.ops for slot in op.outputs if slot in compiled.kept)
            slots.append([slot for slot in kept if isinstance(values[slot], Tensor)])
            tape.end_phase([*gradients, norm, *(values[slot] for slot in slots[-1])])
        if (recording := tape.finish()) is None:
            raise _UnsoundError
        tidy(recording)
        return recording, slots

    def _seconds(self, recording: Recording) -> dict[Line, float]:
        script = Script(recording, timed=True)
        seconds = {line: math.inf for phase in recording.phases for line in phase.lines}
        for _ in range(2):
            script.ends[:] = [perf_counter()]
            self._run(script)
            for line, (start, end) in zip(seconds, pairwise(script.ends), strict=True):
                seconds[line] = min(seconds[line], end - start)
        return seconds
