"""Runs the passes that turn a task into its schedule."""

import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import sympy

from lossloom.compiler.diagnostics import fault
from lossloom.compiler.graph.diagram import Diagram, Kind
from lossloom.compiler.graph.task import Task
from lossloom.compiler.schedule.compound import compound, laws_in, lower_compound, terms_with
from lossloom.compiler.schedule.derivatives import differentiated
from lossloom.compiler.schedule.ir import Backward, Op, Phase, Role, Schedule, Slots, Weights, validate
from lossloom.compiler.schedule.lower import Lowered, lower_diagram, lower_task
from lossloom.compiler.schedule.merge import Merger
from lossloom.compiler.schedule.routes import GradientRoutes
from lossloom.compiler.schedule.setting import CallMode, Goal, Setting, all_rowwise
from lossloom.compiler.schedule.stack import stack_calls
from lossloom.compiler.schedule.tracking import Flow, flows

RESULT = "result"


def plan(task: Task, setting: Setting | None = None) -> Schedule:
    if task.is_pattern:
        hint = f"fill its holes in a task of your own: `task Mine {{ use {task.name}(...) }}`"
        raise fault("unfilled-hole", f"`{task.name}` is a pattern, so it can't be run", task.span, hint)
    return _Planning(task, setting or Setting()).schedule()


def call_modes(subject: Task | Diagram, setting: Setting) -> list[CallMode]:
    """The calls whose `traits` could matter to its plan, so that no other module need be examined."""
    hopeful = replace(
        setting, traits=all_rowwise(name for _, name in subject.mentions), passes=setting.passes - {"stack"}
    )
    schedule = plan(subject, hopeful) if isinstance(subject, Task) else plan_diagram(subject, hopeful)
    return list(dict.fromkeys((op.name, op.evaluating) for op in schedule.ops if op.role is Role.CALL))


class _Planning:
    """Copies what each phase needs from the task as written, through the merger."""

    def __init__(self, task: Task, setting: Setting) -> None:
        self._setting, self._routes, self._objective = setting, GradientRoutes(task, setting), compound(task)
        self._lowered = lower_task(task, self._routes.left_is_target, setting)
        used = laws_in(self._objective)
        self._minimised = [name for name in task.laws if name in used]
        self._out = Merger(setting, self._is_evaluating)
        # Where each slot of the task as written is first computed.
        self._first: dict[int, int] = {}

    def schedule(self) -> Schedule:
        lowered, out, goal, first = self._lowered, self._out, self._setting.goal, self._first
        if goal is Goal.MEASURE:
            return self._measuring()
        updates = self._routes.phases
        updates = updates if self._setting.only is None else [updates[self._setting.only]]
        trained = frozenset[str]().union(*updates)
        idle = {name for name in self._minimised if trained.isdisjoint(self._routes.trains[name])}
        idle = idle if self._setting.measures_all else set()
        phases = [self._phase(updated, set() if number else idle) for number, updated in enumerate(updates)]
        # What is only measured must leave the model as it is. The built-in augmentation has no state to change.
        out.evaluating = lambda call: not (call.box and call.box.provider == "augment")
        if goal is not Goal.STEP:
            self._compute(slot for slot in lowered.laws.values() if slot not in first)
        measured = terms_with(self._objective, [name for name in self._minimised if lowered.laws[name] in first])
        whole = self._objective if self._setting.measures_all else measured
        self._compute(lowered.laws[name] for name in laws_in(whole) if lowered.laws[name] not in first)
        total = lower_compound(out, whole, lambda name: self._scaled(name, first[lowered.laws[name]]))
        phases[-1] = replace(phases[-1], ops=phases[-1].ops + out.end_phase())
        if goal is not Goal.STEP:
            self._compute(slot for slots in lowered.wires.values() for slot in slots if slot not in first)
            if any(op.name == "gradient" and op.role is Role.APPLY for op in out.pending):
                # A derivative needs the graph behind it, which only the main pass keeps.
                phases[-1] = replace(phases[-1], ops=phases[-1].ops + out.end_phase())
        validate(out.ops, "share")
        fresh = itertools.count(len(out.makers))
        tuned, plain = _tuned(phases, self._setting, fresh)
        computed = {name: slots for name, slots in lowered.wires.items() if first.keys() >= set(slots)}
        return Schedule(
            phases=tuned,
            wires={name: tuple(first[slot] for slot in slots) for name, slots in computed.items()},
            laws={name: first[slot] for name, slot in lowered.laws.items() if slot in first},
            trains={name: self._routes.trains[name] & self._routes.trained for name in self._minimised},
            total=total,
            spare=out.end_phase(),
            plain=plain and all(backward.loss == total for backward in tuned[0].backwards),
        )

    def _measuring(self) -> Schedule:
        wanted = self._setting.measured
        figures = {name: slot for name, slot in self._lowered.figures.items() if wanted is None or name in wanted}
        moved = self._compute(figures.values())
        phases, _ = _tuned([Phase(self._out.end_phase())], self._setting, itertools.count(len(self._out.makers)))
        return Schedule(phases, {}, figures={name: moved[slot] for name, slot in figures.items()})

    def _scaled(self, law: str, value: int) -> int:
        out = self._out
        return (
            out.apply("scalar_product", value, out.emit(Role.SCALE, f"scale {law}"))
            if self._setting.balanced
            else value
        )

    def _is_evaluating(self, call: Op) -> bool:
        assert call.box
        if call.box.kind is Kind.PROCESS:
            return not call.box.random
        if self._setting.goal is Goal.MEASURE or call.name in self._setting.frozen:
            return True
        return self._routes.trained.isdisjoint(self._setting.weights_of(call.name))

    def _compute(self, slots: Iterable[int]) -> dict[int, int]:
        moved = self._out.copy(self._lowered.ops, slots)
        self._first.update(moved | self._first)
        return moved

    def _phase(self, updated: Weights, also: set[str]) -> Phase:
        laws, out = self._lowered.laws, self._out
        groups = [
            (names, weights, terms_with(self._objective, names))
            for names, weights in self._routes.groups(self._minimised, updated)
        ]
        needed = also.union(*(laws_in(terms) for _, _, terms in groups))
        moved = self._compute(laws[name] for name in needed)
        if "prune" not in self._setting.passes:
            out.copy(self._lowered.ops, _harmless(self._lowered, out))
        values = {name: self._scaled(name, moved[laws[name]]) for name in self._minimised if name in needed}
        backwards = tuple(_backward(out, values, *group) for group in groups)
        return Phase(out.end_phase(updated if self._setting.goal is Goal.STEP else frozenset()), backwards)


def plan_diagram(diagram: Diagram, setting: Setting) -> Schedule:
    """Runs one diagram in evaluation mode. Its outputs are the wire `RESULT`."""
    ops, outputs = lower_diagram(diagram, setting)
    out = Merger(setting, lambda call: True)
    moved = out.copy(ops, outputs)
    phases, _ = _tuned([Phase(out.end_phase())], setting, itertools.count(len(out.makers)))
    return Schedule(phases, {RESULT: tuple(moved[slot] for slot in outputs)})


def _harmless(lowered: Lowered, out: Merger) -> set[int]:
    """The slots that can be computed for nothing without changing anything."""
    slots: set[int] = set()
    for op in lowered.ops:
        unbounded = op.box is not None and op.box.kind is Kind.FORALL
        if slots.issuperset(op.inputs) and not unbounded and (op.role is not Role.CALL or out.is_repeatable(op)):
            slots.update(op.outputs)
    return slots


def _backward(
    out: Merger, values: Mapping[str, int], laws: tuple[str, ...], weights: Weights, terms: sympy.Expr
) -> Backward:
    """Another group's law may scale these laws' terms, but takes no gradient from this pass."""
    own = set(laws)
    loss = lower_compound(
        out, terms, lambda name: values[name] if name in own else out.apply("stop_gradient", values[name])
    )
    return Backward(laws, loss, weights)


def _tuned(phases: Sequence[Phase], setting: Setting, fresh: Iterator[int]) -> tuple[tuple[Phase, ...], bool]:
    """Marks what autograd must track, and stacks calls. It also says whether plain backpropagation is exact."""
    phases = differentiated(phases, fresh)
    ops = [op for phase in phases for op in phase.ops]
    backwards = [backward for phase in phases for backward in phase.backwards]
    flow = flows(ops, backwards, setting)
    everything = "untrack" not in setting.passes and bool(backwards)
    crossings = {found.crossing for found in flow.values()}
    result, number = [], 0
    for phase in phases:
        marked = tuple(
            replace(op, tracked=everything or op.differentiated or bool(flow[op.outputs].crossing)) for op in phase.ops
        )
        if "stack" in setting.passes:
            marked = stack_calls(marked, partial(_stackable, flow, setting), partial(_most_stacked, setting), fresh)
        kept = (
            replace(backward, keeps_graph=any(bits >> at & 1 and bits >> at + 1 for bits in crossings))
            for at, backward in enumerate(phase.backwards, number)
        )
        result.append(Phase(marked, tuple(kept)))
        number += len(phase.backwards)
    validate((op for phase in result for op in phase.ops), "stack")
    tracked = (op.name for phase in result for op in phase.ops if op.tracked and op.role is Role.CALL)
    return tuple(result), len(backwards) == 1 and setting.weights_of(*tracked) <= backwards[0].weights


def _most_stacked(setting: Setting, call: Op) -> int:
    return max(1, setting.stack_budget[call.tracked] // setting.traits_of(call.name, call.evaluating).widest)


def _stackable(flow: Mapping[Slots, Flow], setting: Setting, op: Op) -> Hashable | None:
    """Joined calls must lie on the same backward passes, or one's gradient would run through the other's graph."""
    if (
        op.role is Role.CALL
        and op.box
        and op.box.dom
        and not op.differentiated
        and setting.traits_of(op.name, op.evaluating).rowwise
    ):
        return op.name, op.evaluating, flow[op.outputs] if op.tracked else None
    return None
