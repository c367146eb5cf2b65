"""A whole checked file, with its imports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lossloom.compiler.diagnostics import SourceFile, Span, unknown, user_error
from lossloom.compiler.graph.diagram import Box, Diagram, Kind, Selection, Spec
from lossloom.compiler.graph.task import Task


@dataclass(frozen=True)
class Stage:
    """One `train` statement. Exactly one of `epochs` and `steps` is set. `optimizers` has one for each phase."""

    name: str
    task: Task
    span: Span = field(compare=False)
    epochs: float | None
    steps: int | None
    batch: int
    optimizers: tuple[Spec, ...]
    schedule: Spec
    clip: float | None
    freeze: tuple[str, ...]
    reset: tuple[str, ...]
    phases: tuple[tuple[str, ...], ...] | None
    repeats: tuple[int, ...] | None
    accumulate: int
    precision: str
    balance: bool
    load: Path | None
    after: tuple[str, ...]
    rounds: int


@dataclass(frozen=True)
class Analogy:
    """The boxes that a search for visual analogies uses, by name."""

    name: str
    encoder: str
    decoder: str
    primitives: tuple[str, ...]
    describe: str | None
    cell: int | None
    gap: int
    merge: float


@dataclass(frozen=True)
class Program:
    """All that a file and its imports declare, checked.

    `files` starts with the main one. A `def` whose types depend on its caller has abstract ones in `boxes`.
    """

    files: tuple[SourceFile, ...]
    imports: Mapping[tuple[int, str], int]
    boxes: Mapping[str, Box]
    tasks: Mapping[str, Task]
    stages: tuple[Stage, ...]
    analogy: Analogy | None = None

    def task(self, name: str | None = None) -> Task:
        """The named task, else the last stage's, else the file's last."""
        if name is not None:
            if name not in self.tasks:
                raise unknown("task", name, self.tasks)
            return self.tasks[name]
        if self.stages:
            return self.stages[-1].task
        if not self.tasks:
            raise user_error(
                "no-task", f"{self.files[0].path.name} has no task", hint="write one: `task Name { law ... }`"
            )
        return list(self.tasks.values())[-1]

    def stage_of(self, task: Task) -> Stage | None:
        """The last stage that trains `task`."""
        return next((stage for stage in reversed(self.stages) if stage.task is task), None)

    def diagram(self, name: str) -> Diagram:
        """A learner, process, source or `def`, as a diagram."""
        if name not in self.boxes:
            raise unknown("learner or def", name, self.boxes)
        return Diagram.of(self.boxes[name])


def specs_of(program: Program) -> dict[str, Spec]:
    """The provider of every box that has one, by the box's name."""
    boxes = [*program.boxes.values(), *(box for task in program.tasks.values() for box in task.mentions.values())]
    specs = {}
    seen: set[int] = set()
    for box in boxes:  # The list grows with the boxes inside each.
        inner = box.spec.candidates if isinstance(box.spec, Selection) else box.body
        if inner and id(inner) not in seen:
            seen.add(id(inner))
            boxes += inner.mentions.values()
        if isinstance(box.spec, Spec):
            specs[box.name] = box.spec
    return specs


def follows(box: Box) -> Box | None:
    """The learner that an `ema` box is a moving average of, or None for any other box."""
    return box.spec.options["of"] if isinstance(box.spec, Spec) and box.provider == "ema" else None


def in_rounds(stages: Sequence[Stage]) -> list[Stage]:
    """The stages in running order. If the stages of an `after` have just run, that counts as the first round."""
    by_name = {stage.name: stage for stage in stages}
    order: list[Stage] = []
    for stage in stages:
        before = [by_name[name] for name in stage.after if name in by_name]
        if before and [earlier.name for earlier in order[-len(before) :]] == [earlier.name for earlier in before]:
            del order[-len(before) :]
        order += [*before, stage] * stage.rounds
    return order


def modules_of(boxes: Mapping[tuple[Kind, str], Box]) -> dict[str, Box]:
    """The learners and processes among `boxes`, with those that a `where` calls or an `ema` follows."""
    modules = {}
    stack = list(boxes.values())[::-1]
    seen = set()
    while stack:
        box = stack.pop()
        if box.kind in (Kind.LEARNER, Kind.PROCESS):
            if followed := follows(box):
                modules[followed.name] = followed
            modules[box.name] = box
        elif isinstance(box.spec, Selection) and box.name not in seen:
            seen.add(box.name)
            stack += box.spec.candidates.mentions.values()
    return modules
