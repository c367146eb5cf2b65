"""The batches that a step draws, and the calls that it makes."""

from collections import Counter
from dataclasses import dataclass, replace

from lossloom.compiler.diagnostics import LossloomError
from lossloom.compiler.explain.training import setting_of
from lossloom.compiler.graph.diagram import Kind
from lossloom.compiler.graph.program import Stage
from lossloom.compiler.graph.substitute import expand
from lossloom.compiler.graph.task import Task
from lossloom.compiler.schedule.ir import Draw, Role, Schedule, cone
from lossloom.compiler.schedule.lower import numbered_draws
from lossloom.compiler.schedule.plan import plan
from lossloom.compiler.schedule.setting import all_rowwise


@dataclass(frozen=True)
class Work:
    """Calls of each box, and backward passes."""

    calls: Counter[str]
    backwards: int


def draws(task: Task) -> dict[Draw, list[str]]:
    """Each batch that a training step reads, with the laws that read it."""
    bodies = {path: replace(body, diagram=expand(body.diagram)) for path, body in task.bodies.items()}
    numbers = {path: numbered_draws(body.diagram) for path, body in bodies.items()}
    found: dict[Draw, list[str]] = {}
    for law in task.minimised:
        body = bodies[law.path]
        for node in body.diagram.ancestors(
            sum((body.wires(port, law.label) for port in ("left", "right", "weight")), ())
        ):
            if node.outputs in numbers[law.path]:
                found.setdefault(numbers[law.path][node.outputs], []).append(law.name)
    return dict(sorted(found.items()))


def work(task: Task, stage: Stage | None) -> tuple[Work, Work, Work] | None:
    """With each law on its own, after sharing, and after stacking too. None if the task can't run as it stands."""
    setting = setting_of(stage)
    try:
        shared = plan(task, setting)
    except LossloomError:
        return None
    stacked = plan(task, replace(setting, traits=all_rowwise(name for _, name in task.mentions)))
    minimised = [name for phase in shared.phases for backward in phase.backwards for name in backward.laws]
    calls: Counter[str] = Counter()
    for law in (task.laws[name] for name in [*minimised, *(shared.laws.keys() - minimised)]):
        for diagram in task.diagrams(law):
            flat = expand(diagram)
            calls.update(
                node.box.name for node in flat.ancestors(flat.outputs) if node.box.kind in (Kind.LEARNER, Kind.PROCESS)
            )
    return Work(calls, len(minimised)), _counted(shared), _counted(stacked)


def text_calls(task: Task, stage: Stage | None) -> dict[tuple[str, str], list[str]]:
    """The laws that use each box which writes text, by the way in which it is run."""
    if task.is_pattern or not any(wire.tokenizer for box in task.mentions.values() for wire in box.cod):
        return {}
    schedule, found = plan(task, setting_of(stage)), dict[tuple[str, str], list[str]]()
    for law, slot in schedule.laws.items():
        ops = cone(schedule.ops, [slot])
        read = {slot for op in ops for slot in op.inputs}
        for op in (op for op in ops if op.role is Role.CALL and op.box):
            if any(
                wire.tokenizer and slot in read
                for wire, slot in zip(op.box.cod if op.box else (), op.outputs, strict=True)
            ):
                way = "decoded, with a straight-through gradient" if op.tracked else "decoded, with no gradient"
                way = "teacher-forced" if "forced" in dict(op.params) else way
                found.setdefault(
                    (op.name, "erases words" if op.box and op.box.provider == "lexicon" else way), []
                ).append(law)
    return found


def _counted(schedule: Schedule) -> Work:
    calls = Counter(op.name for op in schedule.ops if op.role is Role.CALL)
    return Work(calls, sum(len(phase.backwards) for phase in schedule.phases))
