"""Which learners each law trains."""

from collections.abc import Mapping
from dataclasses import dataclass

from lossloom.compiler.graph.diagram import BoxKey, Kind
from lossloom.compiler.graph.program import Stage
from lossloom.compiler.graph.reach import reach
from lossloom.compiler.graph.task import Law, Task
from lossloom.compiler.schedule.routes import GradientRoutes
from lossloom.compiler.schedule.setting import Setting
from lossloom.compiler.words import passes_gradient


@dataclass(frozen=True)
class LawGradient:
    """Where one law's gradient goes: the learners that it updates, and those that it only flows through.

    `moves` says whether it updates something on the left side, and on the right.
    """

    trains: tuple[str, ...]
    passes_through: tuple[str, ...]
    moves: tuple[bool, bool]
    left_is_target: bool


def setting_of(stage: Stage | None) -> Setting:
    """What the stage freezes, and its phases."""
    return Setting(frozen=frozenset(stage.freeze), phases=stage.phases) if stage else Setting()


def learners_of(task: Task) -> dict[BoxKey, str]:
    """The learners, and a pattern's learner holes."""
    return {key: box.name for key, box in task.mentions.items() if box.role is Kind.LEARNER}


def law_gradients(task: Task, stage: Stage | None = None) -> Mapping[str, LawGradient]:
    """Where each law's gradient goes, by the law's name."""
    routes = GradientRoutes(task, setting_of(stage))
    reached = reach(task, passes_gradient)
    learners = learners_of(task)
    order = {key: position for position, key in enumerate(learners)}
    gradients = {}
    for name, law in task.laws.items():
        on_path = [learners[key] for key in sorted(reached[name].all & learners.keys(), key=order.__getitem__)]
        trained = routes.trains.get(name, frozenset()) & routes.trained
        moves_left = any(box in trained for _, box in reached[name].left)
        moves_right = any(box in trained for _, box in reached[name].right)
        gradients[name] = LawGradient(
            trains=tuple(learner for learner in on_path if learner in trained),
            passes_through=tuple(learner for learner in on_path if learner not in trained),
            moves=(moves_left, moves_right),
            left_is_target=routes.left_is_target(law),
        )
    return gradients


def side_effects(task: Task, law: Law, trained: tuple[str, ...]) -> dict[str, list[str]]:
    """The boxes that a law changes though its `trains` list doesn't name them, each with the learners that it shares.

    If `get` and `put` are `def`s that both call the learner `encoder`, then `trains = [put]` changes `get` too.
    A box is known here by the set of learners inside it, so `<` means "is a part of".
    """
    if law.named is None:
        return {}
    changed = {(Kind.LEARNER, name) for name in trained}
    boxes = _called_boxes(task, law)
    surprises = {}
    for box, name in boxes.items():
        is_part_of_a_named_box = any(box < named for named in law.named)
        is_called_by_this_body = name in task.bodies[law.path].parts
        if box in law.named or (is_part_of_a_named_box and not is_called_by_this_body):
            continue
        # A learner that only this box and its parts hold isn't shared: to name it is to name a part of this box.
        other_boxes = [other for other in (*boxes, *law.named) if not other <= box]
        shared = [learner for learner in box & changed if any(learner in other for other in other_boxes)]
        if shared:
            surprises[name] = sorted(learner_name for _, learner_name in shared)
    return surprises


def _called_boxes(task: Task, law: Law) -> dict[frozenset[BoxKey], str]:
    """The name of each box that the task's bodies call, by the learners inside it. The law's body names it first."""
    boxes: dict[frozenset[BoxKey], str] = {}
    for name, learners in task.bodies[law.path].parts.items():
        boxes.setdefault(learners, name)
    for body in task.bodies.values():
        for name, learners in body.parts.items():
            # A learner that another body calls by its own name is in the table of who trains what, and no surprise.
            if learners != {(Kind.LEARNER, name)}:
                boxes.setdefault(learners, name)
    return boxes
