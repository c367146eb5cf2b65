"""Checks a whole file with its imports."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import networkx as nx

from lossloom.compiler.diagnostics import ErrorList, LossloomError, SourceFile, unknown, user_error, warn
from lossloom.compiler.elaborate.analogies import read_analogy
from lossloom.compiler.elaborate.declarations import declare_all
from lossloom.compiler.elaborate.files import LIBRARY, Snapshot, Unit, find, read_all
from lossloom.compiler.elaborate.labels import shapes_read_as_labels
from lossloom.compiler.elaborate.lint import law_warnings
from lossloom.compiler.elaborate.order import dependencies_first
from lossloom.compiler.elaborate.overrides import Overrides, Settings
from lossloom.compiler.elaborate.pairs import require_few_pairs_in
from lossloom.compiler.elaborate.scope import Declared, Scope, Template
from lossloom.compiler.elaborate.stages import read_stage
from lossloom.compiler.elaborate.tasks import TaskChecker
from lossloom.compiler.elaborate.uses import Pattern
from lossloom.compiler.graph.diagram import Box, Kind
from lossloom.compiler.graph.program import Analogy, Program, Stage
from lossloom.compiler.graph.task import Task
from lossloom.compiler.literals import Value
from lossloom.compiler.syntax import tree
from lossloom.compiler.syntax.tree import Name
from lossloom.compiler.types import ANY, gaussian

TaskId = tuple[SourceFile, str]


def load_program(file: str | Path | SourceFile | Snapshot, settings: Settings | None = None) -> Program:
    """Parses and type-checks a path, a shipped example or stored files. It raises every error that it finds at once.

    What is probably a mistake gets a `LossloomWarning`, except in stored files, which can no longer be mended.
    """
    snapshot, units = read_all(file if isinstance(file, SourceFile | Snapshot) else find(file))
    errors, overrides = ErrorList(), Overrides(settings or {})
    main = units[-1]
    try:
        scopes = declare_all(units, overrides, errors)
        tasks = _Tasks(units, scopes, overrides, errors)
        stages, learners = _stages(main, tasks, scopes[main.file], overrides, errors)
        analogy = _analogy(main, scopes[main.file], errors)
        boxes = {
            name: _box_of(name, entity)
            for name, entity in scopes[main.file].names.items()
            if isinstance(entity, Declared | Template)
        }
    except RecursionError:
        message = f"{main.file.path.name} nests its `def`s or tasks too deeply"
        raise user_error(
            "limit", message, hint="state the types of the `def`s, which lifts the limit on them"
        ) from None
    if not errors.count:
        overrides.report_unused(errors)
    errors.raise_any()
    visible = {name: tasks.check(task_id, {}) for name, task_id in tasks.visible[main.file].items()}
    program = Program(snapshot.files, snapshot.imports, boxes | learners, visible, stages, analogy)
    if not isinstance(file, Snapshot):
        for stage in stages:
            require_few_pairs_in(stage)
        warn(shapes_read_as_labels(units, scopes, program))
        warn(law_warnings(program))
    return program


def _analogy(main: Unit, scope: Scope, errors: ErrorList) -> Analogy | None:
    written = [statement for statement in main.statements if isinstance(statement, tree.Analogy)]
    with errors.gathering():
        if len(written) > 1:
            raise user_error("duplicate", "this file already has an analogy", written[1].name.span, "remove one")
        return read_analogy(written[0], scope) if written else None
    return None


def _box_of(name: str, entity: Declared | Template) -> Box:
    """The box that a top-level name stands for.

    A `def` gets the types that its body suggests, and an abstract type wherever it suggests none.
    """
    if isinstance(entity, Declared):
        return entity.box
    instance = entity.instance((None,) * entity.arity.wires, None, False)
    with suppress(LossloomError):  # The guessed types may not fit, though a caller's do.
        instance = entity.instance(instance.dom, None, True)
        for placeholder in (ANY, gaussian(ANY)):
            with suppress(LossloomError):
                dom = tuple(wire or placeholder for wire in instance.dom)
                cod = entity.instance(dom, None, True).cod
                if box := entity.instance(dom, tuple(wire or ANY for wire in cod), True).box:
                    return box
    return Box(Kind.DEF, name, tuple(wire or ANY for wire in instance.dom), tuple(wire or ANY for wire in instance.cod))


class _Tasks:
    """Checks every task, each after those that it uses. A file's own task hides an imported one of the same name."""

    def __init__(
        self, units: Sequence[Unit], scopes: Mapping[SourceFile, Scope], overrides: Overrides, errors: ErrorList
    ) -> None:
        self._scopes, self._overrides = scopes, overrides
        self._written: dict[TaskId, tree.Task] = {}
        self._checked: dict[tuple[TaskId, str], Task] = {}
        self._error_free: set[TaskId] = set()
        self.visible: dict[SourceFile, dict[str, TaskId]] = {}
        for unit in units:
            for task in (statement for statement in unit.statements if isinstance(statement, tree.Task)):
                first = self._written.setdefault((unit.file, task.name.text), task)
                if first is not task:
                    message = f"there are two tasks `{task.name.text}`"
                    notes = [(first.name.span, "it is first declared here")]
                    errors.add(user_error("duplicate", message, task.name.span, "rename one", notes))
            seen = [(file, name) for file, name in self._written if file in unit.sees]
            last_file = {name: file for file, name in seen}
            self.visible[unit.file] = {name: (file, name) for file, name in seen if last_file[name] == file}
        trains = (statement for statement in units[-1].statements if isinstance(statement, tree.Train))
        self._staged = {self.visible[units[-1].file].get(train.task.text) for train in trains}
        for task_id in dependencies_first(self._uses(), lambda task_id: task_id[1], "uses", errors):
            with errors.gathering():
                self.check(task_id, {})
                self._error_free.add(task_id)

    def _uses(self) -> "nx.DiGraph[TaskId]":
        """The graph with an edge from each task to each task that it uses or refines."""
        graph: nx.DiGraph[TaskId] = nx.DiGraph()
        graph.add_nodes_from(self._written)
        for (file, name), task in self._written.items():
            patterns = [member.pattern for member in task.members if isinstance(member, tree.Use)]
            relations = (member.relation for member in task.members if isinstance(member, tree.Law))
            for head in patterns + [relation.sides[0] for relation in relations if relation.sign == "refines"]:
                while isinstance(head, tree.Applied):
                    head = head.head
                if isinstance(head, Name) and head.text in self.visible[file]:
                    graph.add_edge((file, name), self.visible[file][head.text], span=head.span)
        return graph

    def check(self, task_id: TaskId, consts: Mapping[str, Value]) -> Task:
        key = task_id, repr(sorted(consts.items()))
        if key not in self._checked:
            checker = TaskChecker(self._written[task_id], self._scopes[task_id[0]], self.pattern)
            self._checked[key] = checker.check(consts, self._overrides)
        return self._checked[key]

    def pattern(self, name: Name) -> Pattern:
        visible = self.visible[name.span.file]
        if name.text not in visible:
            raise _unknown_task(name, list(visible))
        if (task_id := visible[name.text]) not in self._error_free:
            raise LossloomError()
        return Pattern(self._written[task_id], partial(self.check, task_id), task_id in self._staged)


def _unknown_task(name: Name, visible: list[str]) -> LossloomError:
    for path in sorted(LIBRARY.glob("std/*.diag")):
        if any(f"\ntask {name.text}{next_sign}" in "\n" + path.read_text(encoding="utf-8") for next_sign in "[( "):
            return user_error(
                "unknown-name", f"there is no task `{name.text}`", name.span, f'add `import "std/{path.stem}"`'
            )
    return unknown("task", name.text, visible, name.span)


def _stages(
    main: Unit, tasks: _Tasks, scope: Scope, overrides: Overrides, errors: ErrorList
) -> tuple[tuple[Stage, ...], dict[str, Box]]:
    """The main file's stages, and the learners that their tasks made from unfilled holes."""
    trains = [statement for statement in main.statements if isinstance(statement, tree.Train)]
    learners: dict[str, Box] = {}
    checked: dict[str, tuple[tree.Train, Task]] = {}
    for train in trains:
        with errors.gathering():
            if train.name.text.lower() in checked:
                raise user_error(
                    "duplicate", f"there are two stages `{train.name.text}`", train.name.span, "rename one"
                )
            task = tasks.pattern(train.task).check({})
            checked[train.name.text.lower()] = train, task
            for name, box in task.boxes(Kind.LEARNER).items():
                if "." in name and (first := learners.setdefault(name, box)) != box:
                    message = f"`{name}` is `{first.signature}` in one stage and `{box.signature}` in another"
                    raise user_error(
                        "duplicate", message, box.span, "name one `use` with `as`", [(first.span, "the other")]
                    )
    inner = scope.inner()
    inner.names.update({name: Declared(box) for name, box in learners.items()})
    stages = []
    names = [train.name.text for train in trains]
    for train, task in checked.values():
        with errors.gathering():
            earlier = names[: names.index(train.name.text)]
            stages.append(read_stage(train, task, inner, overrides, earlier))
    return tuple(stages), learners
