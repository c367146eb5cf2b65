"""Runs each phase's forward and backward passes: through autograd, or on a CPU from a tape of an earlier step."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import torch
from torch import Tensor

from lossloom.compiler.diagnostics import listed
from lossloom.compiler.schedule.ir import Backward, Role
from lossloom.runtime.execute.machine import Feed, Machine, Values
from lossloom.runtime.execute.planner import Planner
from lossloom.runtime.execute.user_python import user_code
from lossloom.runtime.tune.tape import Replay, Tape

_MOST_TAPES = 8


def needs_autograd(tensors: Sequence[Tensor], device: str) -> bool:
    """Whether the caller has asked for something during the step that a recording would skip."""
    hooked = any(tensor._backward_hooks or tensor._post_accumulate_grad_hooks for tensor in tensors)
    return hooked or torch.is_autocast_enabled(device) or torch.is_anomaly_enabled()


class Gradients:
    """A call gives an iterator. Each item leaves one phase's results in `values`, and its gradients in `.grad`."""

    def __init__(self, planner: Planner, machine: Machine) -> None:
        self._planner, self._machine, self.phases = planner, machine, machine.schedule.phases
        self._backwards = [[(found, machine.tensors(found.weights)) for found in p.backwards] for p in self.phases]
        self.trained = [list(dict.fromkeys(t for _, tensors in phase for t in tensors)) for phase in self._backwards]
        calls = [op for op in machine.schedule.ops if op.role is Role.CALL]
        modules = torch.nn.ModuleList(planner.modules[op.name] for op in calls)
        self._buffers = list(modules.buffers())
        passes = planner.passes if machine.place.device.type == "cpu" else frozenset()
        self._can_tape = "tape" in passes and all(planner.trace(op.name, op.evaluating) for op in calls if op.tracked)
        self._tapes: dict[Hashable, tuple[Replay, list[list[int]]] | None] = {}

    def __call__(self, feed: Feed, values: Values) -> Iterator[None]:
        parameters = self._planner.parameters
        if not self._can_tape or needs_autograd(parameters, "cpu"):
            return self._direct(feed, values)
        machine = self._machine
        batch = {op.draw: machine.draw(op, feed) for op in machine.draws}
        inputs = [*chain(*batch.values()), *(machine.input(op, feed) for op in machine.inputs)]
        # A tape owns its inputs: they must lie alike in memory at each step, and apart from one another.
        inputs = [tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs]
        key = *feed.sizes, *(tensor.data_ptr() for tensor in chain(parameters, self._buffers))
        if recorded := self._tapes.get(key):
            return self._replayed(*recorded, inputs, values)
        if key in self._tapes or len(self._tapes) >= _MOST_TAPES:
            return self._direct(feed, values)
        remaining = iter(inputs)
        batch = {draw: tuple(islice(remaining, len(wires))) for draw, wires in batch.items()}
        given = {op.name: tensor for op, tensor in zip(machine.inputs, remaining, strict=True)}
        return self._recording(key, Tape(inputs), replace(feed, batch=feed.batch | batch, given=given), values)

    def _direct(self, feed: Feed, values: Values) -> Iterator[None]:
        for phase, backwards in enumerate(self._backwards):
            with self._planner.kernels(self._machine, max(feed.sizes)):
                self._machine.run(phase, values, feed)
                for backward, tensors in backwards:
                    if tensors and (loss := values[backward.loss]).requires_grad:
                        inputs = None if self._machine.schedule.plain else tensors
                        with _going_back(backward):
                            loss.backward(inputs=inputs, retain_graph=backward.keeps_graph)
            yield

    def _recording(self, key: Hashable, tape: Tape, feed: Feed, values: Values) -> Iterator[None]:
        slots: list[list[int]] = []
        for phase, trained in enumerate(self.trained):
            with tape, self._planner.kernels(self._machine):
                self._machine.run(phase, values, feed)
                gradients = self._separate_gradients(phase, values)
            made = (slot for op in self.phases[phase].ops for slot in op.outputs if slot in self._machine.kept)
            slots.append([slot for slot in made if isinstance(values[slot], Tensor)])
            tape.pause([*gradients, *(values[slot] for slot in slots[-1])])
            for tensor, gradient in zip(trained, gradients, strict=True):
                tensor.grad = gradient
            yield
        replay = tape.finish()
        self._tapes[key] = replay and (replay, slots)

    def _separate_gradients(self, phase: int, values: Values) -> list[Tensor | None]:
        """Like `.grad`, each has its parameter's layout, and memory of its own."""
        totals: dict[Tensor, Tensor] = {}
        for backward, tensors in self._backwards[phase]:
            if tensors and (loss := values[backward.loss]).requires_grad:
                with _going_back(backward):
                    found = torch.autograd.grad(loss, tensors, retain_graph=backward.keeps_graph, allow_unused=True)
                for tensor, gradient in zip(tensors, found, strict=True):
                    if gradient is not None:
                        totals[tensor] = totals[tensor] + gradient if tensor in totals else gradient
        seen: set[int] = set()
        for tensor, gradient in totals.items():
            if gradient.stride() != tensor.stride() or gradient.data_ptr() in seen:
                totals[tensor] = torch.empty_like(tensor).copy_(gradient)
            seen.add(gradient.data_ptr())
        return [totals.get(tensor) for tensor in self.trained[phase]]

    def _replayed(self, replay: Replay, slots: list[list[int]], inputs: list[Tensor], values: Values) -> Iterator[None]:
        for trained, kept, results in zip(self.trained, slots, replay(*inputs), strict=True):
            for tensor, gradient in zip(trained, results, strict=False):
                tensor.grad = gradient
            values.update(zip(kept, results[len(trained) :], strict=True))
            del results
            yield


def _going_back(backward: Backward) -> AbstractContextManager[Any]:
    return user_code(f"the backward pass of {listed(backward.laws)}", None)
