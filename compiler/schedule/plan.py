"""Runs the passes that turn a task into its schedule."""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import sympy

from lossloom.compiler.diagnostics import fault
from lossloom.compiler.graph.diagram import Diagram, Kind
from lossloom.compiler.graph.task import Task
from lossloom.compiler.schedule.compound import compound, laws_in, lower_compound, terms_with
from lossloom.compiler.schedule.ir import Backward, Op, Phase, Role, Schedule, Slots, Weights, validate
from lossloom.compiler.schedule.lower import Lowered, lower_diagram, lower_task
from lossloom.compiler.schedule.merge import Merger
from lossloom.compiler.schedule.routes import Routes
from lossloom.compiler.schedule.setting import Goal, Setting
from lossloom.compiler.schedule.stack import stack_calls
from lossloom.compiler.schedule.tracking import Flow, flows

RESULT = "result"


def plan(task: Task, setting: Setting | None = None) -> Schedule:
    setting = setting or Setting()
    if task.is_pattern:
        hint = f"fill its holes in a task of your own: `task Mine {{ use {task.name}(...) }}`"
        raise fault("unfilled-hole", f"`{task.name}` is a pattern, so it can't be run", task.span, hint)
    routes = Routes(task, setting)
    lowered = lower_task(task, routes.left_is_target, setting.batches)
    objective = compound(task)
    minimised = _in_order(task, objective)

    def is_evaluating(call: Op) -> bool:
        assert call.box
        if setting.goal is Goal.MEASURE or call.name in setting.frozen:
            return True
        if call.box.kind is Kind.PROCESS:
            return not call.box.random
        return routes.trained.isdisjoint(setting.weights_of(call.name))

    out = Merger(setting, is_evaluating)
    phases: list[Phase] = []
    first: dict[int, int] = {}
    updates = routes.phases if setting.goal is not Goal.MEASURE else [frozenset()]
    idle = [name for name in minimised if routes.trains[name].isdisjoint(frozenset().union(*updates))]
    for number, updated in enumerate(updates):
        groups = [(laws, weights, terms_with(objective, laws)) for laws, weights in routes.groups(minimised, updated)]
        needed = set().union(*(laws_in(terms) for _, _, terms in groups), idle if number == 0 else ())
        wanted = [lowered.laws[name] for name in minimised if name in needed]
        moved = out.copy(lowered.ops, wanted if "prune" in setting.passes else [*wanted, *_harmless(lowered, out)])
        first = moved | first
        backwards = tuple(
            _backward(out, {name: moved[lowered.laws[name]] for name in needed}, *group) for group in groups
        )
        if number == len(updates) - 1:
            total = lower_compound(out, objective, lambda name, slots=first: slots[lowered.laws[name]])  # type: ignore[misc]
        phases.append(Phase(out.end_phase(updated if setting.goal is Goal.STEP else frozenset()), backwards))
    accuracies = lowered.accuracies if setting.goal is Goal.MEASURE else {}
    spare: tuple[Op, ...] = ()
    if setting.goal is not Goal.STEP:
        # What is only measured must leave the model as it is.
        out.evaluating = lambda call: True
        watched = [slot for slot in [*lowered.laws.values(), *accuracies.values()] if slot not in first]
        first = out.copy(lowered.ops, watched) | first
        phases[0] = replace(phases[0], ops=phases[0].ops + out.end_phase())
        first = out.copy(lowered.ops, (slot for slots in lowered.wires.values() for slot in slots)) | first
        spare = out.end_phase()
    validate(out.ops, "share")
    tuned, plain = _tuned(phases, setting, itertools.count(len(out.makers)))
    return Schedule(
        phases=tuned,
        wires={
            name: tuple(first[slot] for slot in slots)
            for name, slots in lowered.wires.items()
            if first.keys() >= set(slots)
        },
        laws={name: first[slot] for name, slot in lowered.laws.items() if slot in first},
        accuracies={name: first[slot] for name, slot in accuracies.items()},
        trains={name: routes.trains[name] & routes.trained for name in minimised},
        total=total,
        spare=spare,
        plain=plain and all(backward.loss == total for backward in tuned[0].backwards),
    )


def plan_diagram(diagram: Diagram, setting: Setting) -> Schedule:
    """Runs one diagram in evaluation mode. Its outputs are the wire `RESULT`."""
    ops, outputs = lower_diagram(diagram)
    out = Merger(setting, lambda call: True)
    moved = out.copy(ops, outputs)
    phases, _ = _tuned([Phase(out.end_phase())], setting, itertools.count(len(out.makers)))
    return Schedule(phases, {RESULT: tuple(moved[slot] for slot in outputs)})


def _in_order(task: Task, objective: sympy.Expr) -> list[str]:
    used = laws_in(objective)
    return [name for name in task.laws if name in used]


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
    """Marks what autograd must track, and stacks calls. It also says whether one unrestricted backward pass is exact."""
    ops = [op for phase in phases for op in phase.ops]
    backwards = [backward for phase in phases for backward in phase.backwards]
    flow = flows(ops, backwards, setting)
    everything = "untrack" not in setting.passes and bool(backwards)
    crossings = {found.crossing for found in flow.values()}
    result, number = [], 0
    for phase in phases:
        marked = tuple(replace(op, tracked=everything or bool(flow[op.outputs].crossing)) for op in phase.ops)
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
    return max(1, setting.room[call.tracked] // setting.traits(call.name, call.evaluating).widest)


def _stackable(flow: Mapping[Slots, Flow], setting: Setting, op: Op) -> Hashable | None:
    """Joined calls must lie on the same backward passes, or one's gradient would run through the other's graph."""
    if op.role is Role.CALL and op.box and op.box.dom and setting.traits(op.name, op.evaluating).rowwise:
        return op.name, op.evaluating, flow[op.outputs] if op.tracked else None
    return None
