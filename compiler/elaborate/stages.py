"""Checks a `train` statement."""

from collections.abc import Mapping, Sequence

from lossloom.compiler import limits
from lossloom.compiler.diagnostics import counted, listed, unknown, user_error
from lossloom.compiler.elaborate.laws import learners_named
from lossloom.compiler.elaborate.overrides import Overrides
from lossloom.compiler.elaborate.scope import Scope
from lossloom.compiler.elaborate.values import by_name, read_options, spec
from lossloom.compiler.graph.diagram import Spec
from lossloom.compiler.graph.program import Stage
from lossloom.compiler.graph.reach import reach
from lossloom.compiler.graph.task import Task, trainable
from lossloom.compiler.syntax import tree
from lossloom.compiler.syntax.tree import Expr, Name
from lossloom.compiler.words import passes_gradient
from lossloom.compiler.words.records import Word
from lossloom.compiler.words.training import DEFAULT_STEPS, OPTIMIZERS, SCHEDULES, STAGE, STAGE_REFERENCES


def read_stage(train: tree.Train, task: Task, scope: Scope, overrides: Overrides, earlier: Sequence[str]) -> Stage:
    name, known = train.name, (*STAGE.options, *STAGE_REFERENCES)
    if task.is_pattern:
        hint = f"fill its holes in a task of your own: `task Mine {{ use {task.name}(...) }}`"
        raise user_error("unfilled-hole", f"`{task.name}` is a pattern, so it can't be trained", train.task.span, hint)
    given = by_name(train.options, known, "stage")
    if "epochs" in given and "steps" in given:
        raise user_error("bad-value", "a stage takes `epochs` or `steps`, not both", given["steps"].span, "remove one")
    for option in overrides.options(name.text, known):
        if option.name.text in ("epochs", "steps"):  # Setting either replaces the other.
            given.pop("steps" if option.name.text == "epochs" else "epochs", None)
        given[option.name.text] = option.value
    values = read_options(STAGE, given, scope)

    def learners(expr: Expr | None) -> tuple[str, ...]:
        return tuple(learner for _, learner in learners_named(expr, scope)) if expr else ()

    def read_specs(option: str, words: Mapping[str, Word]) -> list[Spec]:
        default = Name(name.span, next(iter(words)))
        return [spec(expr, words, option, scope) for expr in _items(given.get(option, default))]

    phases = given.get("phases")
    if phases and not (
        isinstance(phases, tree.List) and phases.parts and all(isinstance(p, tree.List) for p in phases.parts)
    ):
        raise user_error(
            "bad-value", "`phases` must be a list of lists of learners", phases.span, "write `[[dsc], [gen]]`"
        )
    phase_count = len(phases.children) if phases else 1
    optimizers = read_specs("optimizer", OPTIMIZERS)
    schedules = read_specs("schedule", SCHEDULES)
    if len(optimizers) == 1:
        optimizers *= phase_count
    for key, actual, wanted in (
        ("optimizer", optimizers, phase_count),
        ("repeats", values["repeats"], phase_count),
        ("schedule", schedules, 1),
    ):
        if actual is not None and len(actual) != wanted:
            message = f"`{key}` needs {counted(wanted, 'value')} here"
            if key != "schedule":
                message += ", one for each phase"
            raise user_error("bad-value", message, given[key].span)
    if values["accumulate"] > values["batch"]:
        raise user_error(
            "bad-value", "`accumulate` splits the batch into more parts than it has rows", given["accumulate"].span
        )
    after = _items(given["after"]) if "after" in given else ()
    for item in after:
        if item.span.text not in earlier:
            raise unknown("earlier stage", item.span.text, earlier, item.span)
    stage = Stage(
        name=name.text,
        task=task,
        span=name.span,
        epochs=values["epochs"],
        steps=None if values["epochs"] else values["steps"] or DEFAULT_STEPS,
        batch=values["batch"],
        optimizers=tuple(optimizers),
        schedule=schedules[0],
        after=tuple(item.span.text for item in after),
        **{key: values[key] for key in ("clip", "repeats", "accumulate", "precision", "balance", "load", "rounds")},
        freeze=learners(given.get("freeze")),
        reset=learners(given.get("reset")),
        phases=tuple(map(learners, phases.children)) if phases else None,
    )
    _check_trains_something(stage, phases)
    widest = max((wire for box in task.mentions.values() for wire in box.cod), key=lambda wire: wire.size)
    if stage.batch // stage.accumulate * widest.size > limits.BATCH_ELEMENTS:
        message = f"a batch of {stage.batch:,} rows of `{widest}` has more than {limits.BATCH_ELEMENTS:,} elements"
        raise user_error("limit", message, name.span, "lower `batch`, or split it with `accumulate`")
    return stage


def _items(expr: Expr) -> tuple[Expr, ...]:
    return expr.parts if isinstance(expr, tree.List) else (expr,)


def _check_trains_something(stage: Stage, phases: Expr | None) -> None:
    reached = reach(stage.task, passes_gradient)
    trained: set[str] = set()
    for law in stage.task.minimised:
        keys = trainable(reached[law.name].all)
        trained.update(name for _, name in (keys if law.trains is None else keys & law.trains))
    trained -= set(stage.freeze)
    if not trained:
        hint = "its task needs a law with a weight, on a learner that isn't frozen"
        raise user_error("trains-nothing", f"stage `{stage.name}` has nothing to train", stage.span, hint)
    for phase, written in zip(stage.phases or (), phases.children if phases else (), strict=True):
        if not trained.intersection(phase) and not set(stage.freeze).intersection(phase):
            hint = f"this stage trains {listed(sorted(trained))}"
            raise user_error("trains-nothing", "no law trains a learner of this phase", written.span, hint)
