"""Finds the laws that compare a value with itself."""

from collections.abc import Hashable, Iterator

from lossloom.compiler.diagnostics import Diagnostic
from lossloom.compiler.elaborate.computed import ExpandedLaw, expanded_laws
from lossloom.compiler.graph.diagram import Diagram, Kind, Wires
from lossloom.compiler.graph.task import Task
from lossloom.compiler.words import Divergence, record_of


def laws_with_one_value(task: Task) -> Iterator[Diagnostic]:
    values: dict[str, list[int]] = {}
    for expanded in expanded_laws(task):
        law = expanded.law
        if law.path and not law.weight:  # The user has switched this law of a pattern off.
            continue
        if law.path not in values:
            values[law.path] = _value_numbers(expanded.body)
        left, right = ([values[law.path][wire] for wire in side] for side in _compared(expanded))
        if left and left == right and not _divergence_does_the_work(expanded):
            yield _same_sides(task, expanded)


def _value_numbers(flat: Diagram) -> list[int]:
    """For each wire, the first wire that has the same value."""
    numbers = list(range(len(flat.dom)))
    calls: dict[Hashable, Wires] = {}
    for node in flat.nodes:
        box, inputs = node.box, [numbers[wire] for wire in node.inputs]
        if box.random:
            numbers += node.outputs
        elif record_of(box).keeps_value:
            numbers += inputs
        else:
            if record_of(box).commutative and len(inputs) == 2:
                inputs.sort()
            gives = tuple((wire.kind, wire.shape, wire.labels) for wire in box.cod)
            numbers += calls.setdefault((box.key, box.params, gives, *inputs), node.outputs)
    return numbers


def _compared(expanded: ExpandedLaw) -> tuple[Wires, Wires]:
    """The law's sides, or those of the distance that it minimises."""
    is_minimised = expanded.law.sign == "minimize" and expanded.left
    producer = expanded.body.producers.get(expanded.left[0]) if is_minimised else None
    if producer and isinstance(word := record_of(producer.box), Divergence) and word.zero_on == "equal":
        half = len(producer.inputs) // 2
        return producer.inputs[:half], producer.inputs[half:]
    return expanded.left, expanded.right


def _divergence_does_the_work(expanded: ExpandedLaw) -> bool:
    """Whether the law's own divergence makes the samples differ, or holds its only learners."""
    divergence = expanded.law.divergence
    if divergence is None:
        return False
    return divergence.random or not any(node.box.kind is Kind.LEARNER for node in expanded.nodes)


def _same_sides(task: Task, expanded: ExpandedLaw) -> Diagnostic:
    law = expanded.law
    message = f"both sides of `{law.name}` are the same value, so it compares that value with itself"
    modules = [node.box for node in expanded.nodes if node.box.kind in (Kind.LEARNER, Kind.PROCESS)]
    shared = next((box for box in modules if not box.random), None)
    hint = "a named wire is one sample: call a `random learner` or draw once for each side"
    if shared:
        hint = (
            f"identical calls of `{shared.name}` are one call, with one dropout mask. "
            f"For two samples, write `random {shared.kind} {shared.name}` and call it on each side"
        )
    if law.path:
        return Diagnostic("same-sides", message, task.span, hint, ((law.span, f"`{law.name}` is written here"),))
    return Diagnostic("same-sides", message, law.span, hint)
