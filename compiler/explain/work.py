"""The batches that a step draws, and the calls that it makes."""

from collections import Counter
from dataclasses import dataclass, replace

from lossloom.compiler.diagnostics import LossloomError
from lossloom.compiler.explain.training import setting_of
from lossloom.compiler.graph.diagram import Kind
from lossloom.compiler.graph.program import Stage
from lossloom.compiler.graph.substitute import expand
from lossloom.compiler.graph.task import Task
from lossloom.compiler.schedule.ir import Draw, Op, Role, Schedule, cone
from lossloom.compiler.schedule.lower import numbered_draws
from lossloom.compiler.schedule.plan import plan
from lossloom.compiler.schedule.setting import all_rowwise


@dataclass(frozen=True)
class Work:
    """How many times a step calls each box, and how many backward passes it runs."""

    calls: Counter[str]
    backwards: int


def draws(task: Task) -> dict[Draw, list[str]]:
    """Each batch that a training step reads, with the laws that read it."""
    bodies = {path: replace(body, diagram=expand(body.diagram)) for path, body in task.bodies.items()}
    numbered = {path: numbered_draws(body.diagram) for path, body in bodies.items()}
    readers: dict[Draw, list[str]] = {}
    for law in task.minimised:
        body = bodies[law.path]
        wires = [wire for port in ("left", "right", "weight") for wire in body.wires(port, law.label)]
        for node in body.diagram.ancestors(wires):
            if draw := numbered[law.path].get(node.outputs):
                readers.setdefault(draw, []).append(law.name)
    return dict(sorted(readers.items()))


def work(task: Task, stage: Stage | None) -> tuple[Work, Work, Work] | None:
    """A step's work with each law on its own, after sharing, and after stacking too. None if the task can't run."""
    setting = setting_of(stage)
    try:
        shared = plan(task, setting)
    except LossloomError:
        return None
    stacked = plan(task, replace(setting, traits=all_rowwise(name for _, name in task.mentions)))
    minimised = [name for phase in shared.phases for backward in phase.backwards for name in backward.laws]
    calls: Counter[str] = Counter()
    for name in [*minimised, *(shared.laws.keys() - minimised)]:
        for diagram in map(expand, task.diagrams(task.laws[name])):
            boxes = (node.box for node in diagram.ancestors(diagram.outputs))
            calls.update(box.name for box in boxes if box.kind in (Kind.LEARNER, Kind.PROCESS))
    return Work(calls, len(minimised)), _work_of(shared), _work_of(stacked)


def text_calls(task: Task, stage: Stage | None) -> dict[tuple[str, str], list[str]]:
    """The laws that use each box which writes text, by the box's name and its generation mode."""
    if task.is_pattern or not any(wire.tokenizer for box in task.mentions.values() for wire in box.cod):
        return {}
    schedule = plan(task, setting_of(stage))
    users: dict[tuple[str, str], list[str]] = {}
    for law, loss in schedule.laws.items():
        ops = cone(schedule.ops, [loss])
        read = {slot for op in ops for slot in op.inputs}
        for op in ops:
            if not read.isdisjoint(_text_outputs(op)):
                users.setdefault((op.name, _generation_mode(op)), []).append(law)
    return users


def _text_outputs(op: Op) -> list[int]:
    if op.role is not Role.CALL or op.box is None:
        return []
    return [slot for wire, slot in zip(op.box.cod, op.outputs, strict=True) if wire.tokenizer]


def _generation_mode(call: Op) -> str:
    if call.box and call.box.provider == "lexicon":
        return "erases words"
    if "forced" in dict(call.params):
        return "teacher-forced"
    return "decoded, with a straight-through gradient" if call.tracked else "decoded, with no gradient"


def _work_of(schedule: Schedule) -> Work:
    calls = Counter(op.name for op in schedule.ops if op.role is Role.CALL)
    return Work(calls, sum(len(phase.backwards) for phase in schedule.phases))
