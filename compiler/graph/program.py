"""A whole checked file, with its imports."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from lossloom.compiler.diagnostics import SourceFile, Span, fault, unknown
from lossloom.compiler.graph.diagram import Box, Diagram, Kind, Recipe, Selection
from lossloom.compiler.graph.task import Task


@dataclass(frozen=True)
class Stage:
    """One `train` statement. Exactly one of `epochs` and `steps` is set."""

    name: str
    task: Task
    span: Span = field(compare=False)
    epochs: float | None
    steps: int | None
    batch: int
    optimizer: Recipe
    schedule: Recipe
    clip: float | None
    freeze: tuple[str, ...]
    reset: tuple[str, ...]
    phases: tuple[tuple[str, ...], ...] | None


@dataclass(frozen=True)
class Program:
    """`files` starts with the main one. A `def` whose types depend on its caller has abstract ones in `boxes`."""

    files: tuple[SourceFile, ...]
    imports: Mapping[tuple[int, str], int]
    boxes: Mapping[str, Box]
    tasks: Mapping[str, Task]
    stages: tuple[Stage, ...]

    def task(self, name: str | None = None) -> Task:
        """The named task, else the last stage's, else the file's last."""
        if name is not None:
            if name not in self.tasks:
                raise unknown("task", name, self.tasks)
            return self.tasks[name]
        if self.stages:
            return self.stages[-1].task
        if not self.tasks:
            raise fault("no-task", f"{self.files[0].path.name} has no task", hint="write one: `task Name { law ... }`")
        return list(self.tasks.values())[-1]

    def stage_of(self, task: Task) -> Stage | None:
        """The last stage that trains `task`."""
        return next((stage for stage in reversed(self.stages) if stage.task is task), None)

    def diagram(self, name: str) -> Diagram:
        """A learner, process, source or `def`, as a diagram."""
        if name not in self.boxes:
            raise unknown("learner or def", name, self.boxes)
        return Diagram.of(self.boxes[name])


def modules_of(boxes: Mapping[tuple[Kind, str], Box]) -> dict[str, Box]:
    """The learners and processes among `boxes`, with those that their `where` conditions call."""
    found, stack, seen = {}, list(boxes.values())[::-1], set()
    while stack:
        box = stack.pop()
        if box.kind in (Kind.LEARNER, Kind.PROCESS):
            found[box.name] = box
        elif isinstance(box.recipe, Selection) and box.name not in seen:
            seen.add(box.name)
            stack += box.recipe.candidates.mentions.values()
    return found
