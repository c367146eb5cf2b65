"""Plans schedules for a set of modules, again whenever the modules change in a way that matters."""

from collections.abc import Callable, Hashable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from lossloom.compiler.diagnostics import unknown
from lossloom.compiler.graph.diagram import Box, Diagram
from lossloom.compiler.graph.task import Task
from lossloom.compiler.schedule.ir import Op, Role, Schedule
from lossloom.compiler.schedule.missing import reads_table
from lossloom.compiler.schedule.plan import plan, plan_diagram
from lossloom.compiler.schedule.setting import CPU_PASSES, PASSES, Setting, Traits
from lossloom.runtime.distributed import Collectives
from lossloom.runtime.nets.holder import Modules
from lossloom.runtime.step.batches import Placement
from lossloom.runtime.step.calls import Call, needs_fields
from lossloom.runtime.step.inertness import GLOBAL_HOOKS, HOOKS
from lossloom.runtime.step.known import Effect
from lossloom.runtime.step.machine import Machine, StepInputs
from lossloom.runtime.step.modules import weight_sets
from lossloom.runtime.step.tracing import Trace, trace
from lossloom.runtime.step.watch import Watch
from lossloom.runtime.text.tokenizers import tokenizer_named
from lossloom.runtime.tune.choices import Choices
from lossloom.runtime.tune.kernels import Kernels
from lossloom.runtime.tune.memory import keep_freed_memory
from lossloom.runtime.tune.tape import as_one_operation

# The elements of one activation, without autograd and with it, past which a taller batch only spills out of the cache.
_CPU_ROOM = (2**20, 2**23)
_GPU_ROOM = (2**26, 2**27)
# Swapping kernels costs each operation a trip through Python, so an average parameter's size times the rows must pass
# this.
_LARGE_LAYER = 2**23


class Planner:
    """The `holders` may gain or swap modules at any time. `without` names passes to switch off."""

    def __init__(self, boxes: Mapping[str, Box], *holders: Modules, without: frozenset[str] = frozenset()) -> None:
        for name in without - PASSES:
            raise unknown("pass", name, sorted(PASSES))
        self.boxes, self._holders, self.passes = boxes, holders, PASSES - without
        self._subjects: dict[int, Task | Diagram] = {}
        self._changing: set[str] = set()
        self.choices = Choices()
        self._survey()

    def _survey(self) -> None:
        self._machines: dict[Hashable, Machine] = {}
        self._traces: dict[tuple[str, bool, tuple[bool, ...]], Trace | None] = {}
        holders = nn.ModuleList(self._holders)
        self._layers = list(holders.modules())[1:]
        self.parameters: list[Tensor] = list(holders.parameters())
        self.modules = {name: module for holder in self._holders for name, module in holder.items()}
        self._structure = Watch()
        for collection in GLOBAL_HOOKS:
            self._structure.contents(collection.values())
        for inner in self._layers:
            # A scripted module keeps these in wrappers that are not dicts, and can't change them.
            for name in ("_modules", "_parameters", *HOOKS):
                if isinstance(collection := getattr(inner, name), dict):
                    self._structure.contents(collection.values())

    def refresh(self) -> None:
        """Takes in any change to the modules."""
        if self._structure.changed():
            self._survey()
        elif changing := {name for (name, *_), found in self._traces.items() if found and found.watch.changed()}:
            # An attribute that changed once, such as a temperature, may change at every step.
            self._changing |= changing
            self._survey()

    def trace(self, name: str, evaluating: bool) -> Trace | None:
        module = self.modules[name]
        key = name, evaluating, () if evaluating else tuple(inner.training for inner in module.modules())
        if key not in self._traces:
            box = self.boxes[name]
            takes_tensors = not needs_fields(box, module) and all(wire.kind != "text" for wire in box.dom + box.cod)
            is_of_use = self.passes and takes_tensors and name not in self._changing
            self._traces[key] = trace(module, box.dom, evaluating) if is_of_use else None
            # A lowered trace holds the buffers themselves. Any other module may replace its own at every call.
            for inner in module.modules() if self._traces[key] else ():
                self._structure.contents(inner._buffers.values())
        return self._traces[key]

    def for_task(self, task: Task, setting: Setting, feed: StepInputs) -> Machine:
        key = setting.goal, setting.frozen, setting.phases, setting.tracked_draws, setting.passes
        more = setting.only, setting.measures_all, setting.balanced, setting.precision, setting.measured
        return self._machine(task, (key, more), partial(plan, task), setting, feed)

    def for_diagram(self, diagram: Diagram, feed: StepInputs) -> Machine:
        return self._machine(diagram, (), partial(plan_diagram, diagram), Setting(), feed)

    def kernels(self, machine: Machine, rows: int | None = None) -> AbstractContextManager[object]:
        """The measured CPU kernels. With `rows`, only if the layers are large enough to repay them with no tape."""
        is_worth = rows is None or machine.layer_size * rows >= _LARGE_LAYER
        applies = is_worth and "kernels" in self.passes and machine.place.device.type == "cpu"
        return Kernels(self.choices) if applies else nullcontext()

    def _identity(self, subject: Task | Diagram) -> int:
        """It is kept, so that no other can take its `id`."""
        self._subjects[id(subject)] = subject
        return id(subject)

    def _machine(
        self,
        subject: Task | Diagram,
        key: Hashable,
        make: Callable[[Setting], Schedule],
        setting: Setting,
        feed: StepInputs,
    ) -> Machine:
        self.refresh()
        place = self._placement(feed)
        modes = [inner.training for inner in self._layers], [weight.requires_grad for weight in self.parameters]
        rows = 1 << (max(feed.sizes) - 1).bit_length()
        collectives = (feed.shard, tuple(feed.wholes)) if feed.shard.ranks > 1 else None
        key = self._identity(subject), key, place, collectives, rows, tuple(feed.batches.items()), *map(tuple, modes)
        if key not in self._machines:
            if place.device.type == "cpu":
                keep_freed_memory()
            names, tensors = weight_sets(self.modules)
            untracked, tracked = _CPU_ROOM if place.device.type == "cpu" else _GPU_ROOM
            setting = replace(
                setting, stack_budget=(untracked // rows, tracked // rows), passes=setting.passes & self.passes
            )
            setting = replace(setting, empty_lengths=_empty_lengths(subject))
            schedule = make(replace(setting, weights=names, traits=self._traits, batches=feed.batches))
            self._machines[key] = machine = Machine(
                schedule,
                partial(self._call, place, setting.precision),
                tensors,
                place,
                collectives and Collectives(*collectives),
            )
            called = nn.ModuleList(self.modules[op.name] for op in schedule.ops if op.role is Role.CALL)
            sizes = [weight.numel() for weight in called.parameters() if not nn.parameter.is_lazy(weight)]
            machine.layer_size = sum(sizes) // max(1, len(sizes))
        return self._machines[key]

    def _placement(self, feed: StepInputs) -> Placement:
        tensors = self.parameters or [tensor for wires in feed.batch.values() for tensor in wires]
        found = next((tensor for tensor in tensors if tensor.is_floating_point()), None)
        if found is None:
            return Placement(tensors[0].device if tensors else torch.get_default_device(), torch.get_default_dtype())
        return Placement(found.device, found.dtype)

    def _traits(self, name: str, evaluating: bool) -> Traits:
        found = self.trace(name, evaluating)
        return Traits(found.effect is Effect.ROWWISE, found.widest) if found else Traits()

    def _call(self, place: Placement, precision: str, op: Op) -> Callable[..., tuple[Tensor, ...]]:
        passes = self.passes if place.device.type == "cpu" else self.passes - CPU_PASSES
        found = self.trace(op.name, op.evaluating)
        call = Call(op, self.modules[op.name], found, passes, place if precision == "bf16" else None)
        return call if found or op.tracked else partial(as_one_operation, call, partial(call.blanks, place))


def _empty_lengths(subject: Task | Diagram) -> dict[str, int]:
    wires = (wire for box in subject.mentions.values() if reads_table(box) for wire in box.cod)
    return {wire.tokenizer: tokenizer_named(wire.tokenizer).special_count for wire in wires if wire.tokenizer}
