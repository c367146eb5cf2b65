"""Checks a `train` statement."""

from collections.abc import Mapping

from lossloom.compiler.diagnostics import fault, listed
from lossloom.compiler.elaborate.laws import learners_named
from lossloom.compiler.elaborate.overrides import Overrides
from lossloom.compiler.elaborate.scope import Scope
from lossloom.compiler.elaborate.values import by_name, read_options, recipe
from lossloom.compiler.graph.diagram import Recipe
from lossloom.compiler.graph.program import Stage
from lossloom.compiler.graph.reach import reach
from lossloom.compiler.graph.task import Task, trainable
from lossloom.compiler.syntax import tree
from lossloom.compiler.syntax.tree import Expr, Name
from lossloom.compiler.vocabulary.boxes import passes_gradient
from lossloom.compiler.vocabulary.options import Word
from lossloom.compiler.vocabulary.training import DEFAULT_STEPS, OPTIMIZERS, SCHEDULES, STAGE, STAGE_REFERENCES


def read_stage(train: tree.Train, task: Task, scope: Scope, overrides: Overrides) -> Stage:
    name, known = train.name, (*STAGE.options, *STAGE_REFERENCES)
    if task.is_pattern:
        hint = f"fill its holes in a task of your own: `task Mine {{ use {task.name}(...) }}`"
        raise fault("unfilled-hole", f"`{task.name}` is a pattern, so it can't be trained", train.task.span, hint)
    given = by_name(train.options, known, "stage")
    if "epochs" in given and "steps" in given:
        raise fault("bad-value", "a stage takes `epochs` or `steps`, not both", given["steps"].span, "remove one")
    for option in overrides.options(name.text, known):
        given.pop({"epochs": "steps", "steps": "epochs"}.get(option.name.text, ""), None)
        given[option.name.text] = option.value
    values = read_options(STAGE, given, scope)

    def learners(expr: Expr | None) -> tuple[str, ...]:
        return tuple(learner for _, learner in learners_named(expr, scope)) if expr else ()

    def chosen(option: str, words: Mapping[str, Word]) -> Recipe:
        return recipe(given.get(option, Name(name.span, next(iter(words)))), words, option, scope)

    groups = given.get("phases")
    if groups and not (
        isinstance(groups, tree.List) and groups.parts and all(isinstance(p, tree.List) for p in groups.parts)
    ):
        raise fault("bad-value", "`phases` must be a list of lists of learners", groups.span, "write `[[dsc], [gen]]`")
    stage = Stage(
        name=name.text,
        task=task,
        span=name.span,
        epochs=values["epochs"],
        steps=None if values["epochs"] else values["steps"] or DEFAULT_STEPS,
        batch=values["batch"],
        optimizer=chosen("optimizer", OPTIMIZERS),
        schedule=chosen("schedule", SCHEDULES),
        clip=values["clip"],
        freeze=learners(given.get("freeze")),
        reset=learners(given.get("reset")),
        phases=tuple(map(learners, groups.children)) if groups else None,
    )
    _check_trains_something(stage, groups)
    return stage


def _check_trains_something(stage: Stage, groups: Expr | None) -> None:
    reached, trained = reach(stage.task, passes_gradient), set[str]()
    for law in stage.task.minimised:
        keys = trainable(reached[law.name].all)
        trained.update(name for _, name in (keys if law.trains is None else keys & law.trains))
    trained -= set(stage.freeze)
    if not trained:
        hint = "its task needs a law with a weight, on a learner that isn't frozen"
        raise fault("trains-nothing", f"stage `{stage.name}` has nothing to train", stage.span, hint)
    for phase, written in zip(stage.phases or (), groups.children if groups else (), strict=True):
        if not trained.intersection(phase) and not set(stage.freeze).intersection(phase):
            hint = f"this stage trains {listed(sorted(trained))}"
            raise fault("trains-nothing", "no law trains a learner of this phase", written.span, hint)
