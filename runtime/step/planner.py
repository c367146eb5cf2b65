"""Plans schedules for a set of modules, again whenever the modules change in a way that matters."""

from collections.abc import Hashable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from lossloom.compiler.diagnostics import unknown
from lossloom.compiler.graph.diagram import Box, Diagram
from lossloom.compiler.graph.task import Task
from lossloom.compiler.schedule.ir import Op
from lossloom.compiler.schedule.missing import reads_table
from lossloom.compiler.schedule.plan import call_modes, plan, plan_diagram
from lossloom.compiler.schedule.setting import CPU_PASSES, PASSES, CallMode, Setting, Traits
from lossloom.runtime.distributed import Collectives
from lossloom.runtime.nets.holder import Modules
from lossloom.runtime.step.batches import Placement
from lossloom.runtime.step.calls import Call, needs_fields
from lossloom.runtime.step.compiled import CompiledSchedule
from lossloom.runtime.step.inertness import GLOBAL_HOOKS, HOOKS
from lossloom.runtime.step.inputs import StepInputs
from lossloom.runtime.step.known import Effect
from lossloom.runtime.step.modules import weight_sets
from lossloom.runtime.step.tracing import Trace, trace
from lossloom.runtime.step.watch import Watch
from lossloom.runtime.step.words import try_plugin_boxes
from lossloom.runtime.text.tokenizers import tokenizer_named
from lossloom.runtime.tune.choices import Choices
from lossloom.runtime.tune.kernels import Kernels
from lossloom.runtime.tune.memory import keep_freed_memory

# The elements of one activation, without autograd and with it, past which a taller batch only spills out of the cache.
_CPU_STACK_ELEMENTS = (2**20, 2**23)
_GPU_STACK_ELEMENTS = (2**26, 2**27)
# Swapping kernels costs each operation a trip through Python, so an average parameter's size times the rows must pass
# this.
_LARGE_LAYER = 2**23


class Planner:
    """Compiles tasks and diagrams for a set of modules, and keeps the results.

    The `holders` may gain or swap modules at any time. `without` names passes to switch off.
    """

    def __init__(self, boxes: Mapping[str, Box], *holders: Modules, without: frozenset[str] = frozenset()) -> None:
        for name in without - PASSES:
            raise unknown("pass", name, sorted(PASSES))
        self.boxes, self._holders, self.passes = boxes, holders, PASSES - without
        self._subjects: dict[int, Task | Diagram] = {}
        self._changing: set[str] = set()
        self.choices = Choices()
        self._survey()

    def _survey(self) -> None:
        """Forgets every plan, and takes stock of the modules as they now are."""
        self._compiled: dict[Hashable, CompiledSchedule] = {}
        self._traces: dict[tuple[str, bool, tuple[bool, ...]], Trace | None] = {}
        holders = nn.ModuleList(self._holders)
        self._layers = list(holders.modules())[1:]
        self.parameters: list[Tensor] = list(holders.parameters())
        self.modules = {name: module for holder in self._holders for name, module in holder.items()}
        self._structure = Watch()
        for collection in GLOBAL_HOOKS:
            self._structure.contents(collection.values())
        for layer in self._layers:
            # A scripted module keeps these in wrappers that are not dicts, and can't change them.
            for name in ("_modules", "_parameters", *HOOKS):
                if isinstance(collection := getattr(layer, name), dict):
                    self._structure.contents(collection.values())

    def refresh(self) -> None:
        """Takes in any change to the modules."""
        if self._structure.changed():
            self._survey()
        elif changing := {name for (name, *_), traced in self._traces.items() if traced and traced.watch.changed()}:
            # An attribute that changed once, such as a temperature, may change at every step.
            self._changing |= changing
            self._survey()

    def trace(self, name: str, evaluating: bool) -> Trace | None:
        module = self.modules[name]
        key = name, evaluating, () if evaluating else tuple(layer.training for layer in module.modules())
        if key not in self._traces:
            box = self.boxes[name]
            takes_tensors = not needs_fields(box, module) and not any(wire.tokenizer for wire in box.dom + box.cod)
            is_of_use = self.passes and takes_tensors and name not in self._changing
            self._traces[key] = trace(module, box.dom, evaluating) if is_of_use else None
            # A lowered trace holds the buffers themselves. Any other module may replace its own at every call.
            for layer in module.modules() if self._traces[key] else ():
                self._structure.contents(layer._buffers.values())
        return self._traces[key]

    def for_task(self, task: Task, setting: Setting, inputs: StepInputs) -> CompiledSchedule:
        return self._compiled_for(task, setting, inputs)

    def for_diagram(self, diagram: Diagram, inputs: StepInputs) -> CompiledSchedule:
        return self._compiled_for(diagram, Setting(), inputs)

    def kernels(self, compiled: CompiledSchedule, rows: int | None = None) -> AbstractContextManager[object]:
        """The measured CPU kernels. With `rows`, only if the layers are large enough to repay them with no tape."""
        is_worth = rows is None or compiled.layer_size * rows >= _LARGE_LAYER
        applies = is_worth and "kernels" in self.passes and compiled.place.device.type == "cpu"
        return Kernels(self.choices) if applies else nullcontext()

    def _compiled_for(self, subject: Task | Diagram, setting: Setting, inputs: StepInputs) -> CompiledSchedule:
        self.refresh()
        if id(subject) not in self._subjects:
            try_plugin_boxes(subject)
        # The key holds the subject's `id`, so the subject must stay alive, or another could take it.
        self._subjects[id(subject)] = subject
        place = self._placement(inputs)
        rows = 1 << (max(inputs.sizes) - 1).bit_length()  # Up to a power of two, so that few plans are made.
        sharding = (inputs.shard, tuple(inputs.wholes)) if inputs.shard.ranks > 1 else None
        modes = tuple([layer.training for layer in self._layers])
        trainable = tuple([weight.requires_grad for weight in self.parameters])
        key = id(subject), setting.requests, place, rows, sharding, tuple(inputs.batches.items()), modes, trainable
        if key not in self._compiled:
            collectives = Collectives(*sharding) if sharding else None
            setting = replace(setting, batches=inputs.batches)
            self._compiled[key] = self._compile(subject, setting, place, rows, collectives)
        return self._compiled[key]

    def _compile(
        self, subject: Task | Diagram, setting: Setting, place: Placement, rows: int, collectives: Collectives | None
    ) -> CompiledSchedule:
        is_cpu = place.device.type == "cpu"
        if is_cpu:
            keep_freed_memory()
        names, tensors = weight_sets(self.modules)
        untracked, tracked = _CPU_STACK_ELEMENTS if is_cpu else _GPU_STACK_ELEMENTS
        setting = replace(
            setting,
            weights=names,
            stack_budget=(untracked // rows, tracked // rows),
            passes=setting.passes & self.passes,
            empty_lengths=_empty_lengths(subject),
        )
        setting = replace(setting, traits=self._traits(call_modes(subject, setting)))
        schedule = plan(subject, setting) if isinstance(subject, Task) else plan_diagram(subject, setting)
        make_callee = partial(self._callee, place, setting.precision)
        compiled = CompiledSchedule(schedule, make_callee, tensors, place, collectives)
        called = nn.ModuleList(self.modules[op.name] for op in compiled.calls)
        sizes = [weight.numel() for weight in called.parameters() if not nn.parameter.is_lazy(weight)]
        compiled.layer_size = sum(sizes) // max(1, len(sizes))
        return compiled

    def _placement(self, inputs: StepInputs) -> Placement:
        """Where the parameters are, or else the batch."""
        tensors = self.parameters or [tensor for wires in inputs.batch.values() for tensor in wires]
        for tensor in tensors:
            if tensor.is_floating_point():
                return Placement(tensor.device, tensor.dtype)
        return Placement(tensors[0].device if tensors else torch.get_default_device(), torch.get_default_dtype())

    def _traits(self, modes: Iterable[CallMode]) -> dict[CallMode, Traits]:
        traces = {mode: self.trace(*mode) for mode in modes}
        return {
            mode: Traits(traced.effect is Effect.ROWWISE, traced.widest) for mode, traced in traces.items() if traced
        }

    def _callee(self, place: Placement, precision: str, op: Op) -> Call:
        passes = self.passes if place.device.type == "cpu" else self.passes - CPU_PASSES
        return Call(op, self.modules[op.name], self.trace(op.name, op.evaluating), passes, place, precision)


def _empty_lengths(subject: Task | Diagram) -> dict[str, int]:
    wires = (wire for box in subject.mentions.values() if reads_table(box) for wire in box.cod)
    return {wire.tokenizer: tokenizer_named(wire.tokenizer).special_count for wire in wires if wire.tokenizer}
