"""Runs the passes that turn a task into its schedule."""

import itertools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import sympy

from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.graph.diagram import Diagram, Kind
from lossloom.compiler.graph.task import Task
from lossloom.compiler.schedule.compound import compound, laws_in, lower_compound, terms_with
from lossloom.compiler.schedule.derivatives import mark_differentiated
from lossloom.compiler.schedule.ir import Backward, Op, Phase, Role, Schedule, Slots, Weights, validate
from lossloom.compiler.schedule.lower import Lowered, lower_diagram, lower_task
from lossloom.compiler.schedule.merge import Merger
from lossloom.compiler.schedule.routes import GradientRoutes
from lossloom.compiler.schedule.setting import CallMode, Goal, Setting, all_rowwise
from lossloom.compiler.schedule.stack import stack_calls
from lossloom.compiler.schedule.tracking import Flow, flows, passes_keeping_graph

RESULT = "result"


def plan(task: Task, setting: Setting | None = None) -> Schedule:
    """The task's schedule, with every pass that the setting allows."""
    if task.is_pattern:
        hint = f"fill its holes in a task of your own: `task Mine {{ use {task.name}(...) }}`"
        raise user_error("unfilled-hole", f"`{task.name}` is a pattern, so it can't be run", task.span, hint)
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
        if self._setting.goal is Goal.MEASURE:
            return self._measuring()
        lowered, out, first = self._lowered, self._out, self._first
        gives_everything = self._setting.goal is Goal.LOSS
        phases = self._phases()

        # What is only measured must leave the model as it is. The built-in augmentation has no state to change.
        out.evaluating = lambda call: not (call.box and call.box.provider == "augment")
        if gives_everything:
            self._compute(slot for slot in lowered.laws.values() if slot not in first)
        total = self._total()
        phases[-1] = replace(phases[-1], ops=phases[-1].ops + out.end_phase())

        # The named wires that no law needs are left pending, and become the spare operations.
        if gives_everything:
            self._compute(slot for slots in lowered.wires.values() for slot in slots if slot not in first)
            if any(op.name == "gradient" and op.role is Role.APPLY for op in out.pending):
                # A derivative needs the graph behind it, which only the main pass keeps.
                phases[-1] = replace(phases[-1], ops=phases[-1].ops + out.end_phase())
        validate(out.ops, "share")

        optimised = _optimised(phases, self._setting, out)
        computed = {name: slots for name, slots in lowered.wires.items() if first.keys() >= set(slots)}
        return Schedule(
            phases=optimised,
            wires={name: tuple(first[slot] for slot in slots) for name, slots in computed.items()},
            laws={name: first[slot] for name, slot in lowered.laws.items() if slot in first},
            trains={name: self._routes.trains[name] & self._routes.trained for name in self._minimised},
            total=total,
            spare=out.end_phase(),
            plain=_is_plain(optimised, total, self._setting),
        )

    def _phases(self) -> list[Phase]:
        """The phases to run. The first also computes the laws that none of them trains by, for the total."""
        updates = self._routes.phases
        if self._setting.only is not None:
            updates = [updates[self._setting.only]]
        trained = frozenset[str]().union(*updates)
        idle: set[str] = set()
        if self._setting.measures_all:
            idle = {name for name in self._minimised if trained.isdisjoint(self._routes.trains[name])}
        return [self._phase(updated, idle if number == 0 else set()) for number, updated in enumerate(updates)]

    def _total(self) -> int:
        """The slot of the whole objective, or else of its terms whose laws have been computed."""
        laws, first, objective = self._lowered.laws, self._first, self._objective
        if not self._setting.measures_all:
            objective = terms_with(objective, [name for name in self._minimised if laws[name] in first])
        self._compute(laws[name] for name in laws_in(objective) if laws[name] not in first)
        return lower_compound(self._out, objective, lambda name: self._scaled(name, first[laws[name]]))

    def _measuring(self) -> Schedule:
        wanted = self._setting.measured
        figures = {name: slot for name, slot in self._lowered.figures.items() if wanted is None or name in wanted}
        moved = self._compute(figures.values())
        phases = _optimised([Phase(self._out.end_phase())], self._setting, self._out)
        return Schedule(phases, {}, figures={name: moved[slot] for name, slot in figures.items()})

    def _scaled(self, law: str, value: int) -> int:
        if not self._setting.balanced:
            return value
        return self._out.apply("scalar_product", value, self._out.emit(Role.SCALE, f"scale {law}"))

    def _is_evaluating(self, call: Op) -> bool:
        assert call.box
        if call.box.kind is Kind.PROCESS:
            return not call.box.random
        if self._setting.goal is Goal.MEASURE or call.name in self._setting.frozen:
            return True
        return self._routes.trained.isdisjoint(self._setting.weights_of(call.name))

    def _compute(self, slots: Iterable[int]) -> dict[int, int]:
        """Emits what these slots of the task as written need, and says where each went."""
        moved = self._out.copy(self._lowered.ops, slots)
        self._first.update(moved | self._first)
        return moved

    def _phase(self, updated: Weights, also: set[str]) -> Phase:
        """The phase that trains the `updated` weights. It computes the laws that train them, and `also` these."""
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
    phases = _optimised([Phase(out.end_phase())], setting, out)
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
    """The backward pass of a group of laws. Another group's law may scale their terms, but gets no gradient."""
    in_group = set(laws)

    def value_of(law: str) -> int:
        return values[law] if law in in_group else out.apply("stop_gradient", values[law])

    return Backward(laws, lower_compound(out, terms, value_of), weights)


def _optimised(phases: Sequence[Phase], setting: Setting, out: Merger) -> tuple[Phase, ...]:
    """Marks what autograd must track and which graphs it must keep, and stacks calls."""
    fresh = itertools.count(len(out.producers))
    phases = mark_differentiated(phases, fresh)
    backwards = [backward for phase in phases for backward in phase.backwards]
    flow = flows([op for phase in phases for op in phase.ops], backwards, setting)
    tracks_everything = "untrack" not in setting.passes and bool(backwards)
    keeps_graph = iter(passes_keeping_graph(flow.values(), len(backwards)))
    optimised = []
    for phase in phases:
        ops = tuple(
            replace(op, tracked=tracks_everything or op.differentiated or bool(flow[op.outputs].crossing))
            for op in phase.ops
        )
        if "stack" in setting.passes:
            ops = stack_calls(ops, partial(_stacking_key, flow, setting), partial(_most_stacked, setting), fresh)
        marked = tuple(replace(backward, keeps_graph=next(keeps_graph)) for backward in phase.backwards)
        optimised.append(Phase(ops, marked))
    validate((op for phase in optimised for op in phase.ops), "stack")
    return tuple(optimised)


def _is_plain(phases: Sequence[Phase], total: int, setting: Setting) -> bool:
    """Whether `total.backward()` is exact: there is one pass, from the total, and it trains all that it can reach."""
    backwards = [backward for phase in phases for backward in phase.backwards]
    if len(backwards) != 1 or any(backward.loss != total for backward in phases[0].backwards):
        return False
    tracked = (op.name for phase in phases for op in phase.ops if op.tracked and op.role is Role.CALL)
    return setting.weights_of(*tracked) <= backwards[0].weights


def _most_stacked(setting: Setting, call: Op) -> int:
    return max(1, setting.stack_budget[call.tracked] // setting.traits_of(call.name, call.evaluating).widest)


def _stacking_key(flow: Mapping[Slots, Flow], setting: Setting, op: Op) -> Hashable | None:
    """What calls must have in common to be joined, or None if this can't be.

    They must lie on the same backward passes, or one's gradient would run through the other's graph.
    """
    has_input_wires = op.role is Role.CALL and op.box and op.box.dom
    if not has_input_wires or op.differentiated or not setting.traits_of(op.name, op.evaluating).rowwise:
        return None
    return op.name, op.evaluating, flow[op.outputs] if op.tracked else None
