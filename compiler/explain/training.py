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
    """`moves` says whether the gradient trains something on the left side, and on the right."""

    trains: tuple[str, ...]
    passes_through: tuple[str, ...]
    moves: tuple[bool, bool]
    left_is_target: bool


def setting_of(stage: Stage | None) -> Setting:
    return Setting(frozen=frozenset(stage.freeze), phases=stage.phases) if stage else Setting()


def learners_of(task: Task) -> dict[BoxKey, str]:
    """The learners, and a pattern's learner holes."""
    return {key: box.name for key, box in task.mentions.items() if box.role is Kind.LEARNER}


def effects(task: Task, stage: Stage | None = None) -> Mapping[str, LawGradient]:
    routes, reached, learners = GradientRoutes(task, setting_of(stage)), reach(task, passes_gradient), learners_of(task)
    order = {key: position for position, key in enumerate(learners)}
    found = {}
    for name, law in task.laws.items():
        on_path = [learners[key] for key in sorted(reached[name].all & learners.keys(), key=order.__getitem__)]
        trained = routes.trains.get(name, frozenset()) & routes.trained
        left, right = (any(box in trained for _, box in side) for side in (reached[name].left, reached[name].right))
        found[name] = LawGradient(
            tuple(box for box in on_path if box in trained),
            tuple(box for box in on_path if box not in trained),
            (left, right),
            routes.left_is_target(law),
        )
    return found


def side_effects(task: Task, law: Law, trained: tuple[str, ...]) -> dict[str, list[str]]:
    """The boxes that a law's `trains` changes without naming them, each with the learners that it shares."""
    if law.named is None:
        return {}
    own, changed = task.bodies[law.path].parts, {(Kind.LEARNER, name) for name in trained}
    # A learner that another body calls by its own name is in the table, and no surprise.
    others = (
        part for body in task.bodies.values() for part in body.parts.items() if part[1] != {(Kind.LEARNER, part[0])}
    )
    parts = {keys: name for name, keys in [*own.items(), *others][::-1]}
    found = {}
    for keys, name in list(parts.items())[::-1]:
        # A learner that sits in one box alone is not shared: to name it is to name a part of that box.
        owners = [
            *(other for other in parts if other != keys and not other < keys),
            *(n for n in law.named if not n < keys),
        ]
        shared = sorted(key[1] for key in keys & changed if any(key in other for other in owners))
        if shared and keys not in law.named and not any(keys < named and name not in own for named in law.named):
            found[name] = shared
    return found
