"""Checks that each law of a task can be trained."""

from collections.abc import Iterator, Mapping

from lossloom.compiler.diagnostics import LossloomError, Span, listed, user_error
from lossloom.compiler.graph.diagram import BoxKey, Kind
from lossloom.compiler.graph.reach import reach
from lossloom.compiler.graph.task import Law, Task, trainable
from lossloom.compiler.words import passes_gradient


def untrainable(task: Task, used_at: Mapping[str, Span]) -> Iterator[LossloomError]:
    """An error for each law that can train nothing.

    `used_at` has the `use` that brought in each law that isn't the task's own.
    """
    reached = reach(task, passes_gradient)
    has_forall = bool(task.boxes(Kind.FORALL))
    for law in task.laws.values():
        span = used_at.get(law.name, law.span)
        learners = trainable(reached[law.name].all)
        nodes = task.bodies[law.path].diagram.ancestors(sum(task.sides(law), ()))
        if has_forall and any(node.box.kind is Kind.FORALL for node in nodes):
            message = f"`{law.name}` uses a `forall` wire, which only `assume` and `claim` can"
            yield user_error("misplaced", message, span, "`draw` it from a source")
        elif law.weight and not _may_train(law, learners):
            reason = "its gradient reaches no learner"
            if learners:
                reason = (
                    f"it names {_names(law.trains or frozenset())}, but its gradient reaches only {_names(learners)}"
                )
            hint = "to measure it only, " + (f"`set {law.name} with weight = 0`" if law.path else "write `watch`")
            notes = [(law.span, f"`{law.name}` is written here")]
            yield user_error("trains-nothing", f"`{law.name}` trains nothing: {reason}", span, hint, notes)


def _may_train(law: Law, reached: frozenset[BoxKey]) -> bool:
    """Whether the law's gradient can reach a learner that the law trains.

    A hole may yet be filled with any learner, so a pattern's law is checked again at each `use`.
    """
    named = reached if law.trains is None else law.trains
    if named & reached:
        return True
    return bool(named and reached) and any(kind is Kind.HOLE for kind, _ in named | reached)


def _names(keys: frozenset[BoxKey]) -> str:
    return listed(name for _, name in sorted(keys)) or "no learner"
