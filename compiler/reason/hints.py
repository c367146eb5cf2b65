"""The single assumptions that a claim might be missing."""

from collections.abc import Iterator
from dataclasses import dataclass

from lossloom.compiler.graph.diagram import Box, Diagram, Kind, Selection
from lossloom.compiler.graph.task import Property, Task
from lossloom.compiler.reason.labels import draws_labels


@dataclass(frozen=True)
class Hint:
    """An assumption that would give a proof, and what to tell the user."""

    assumption: Property
    advice: str


def possible_hints(task: Task) -> Iterator[Hint]:
    """Each assumption worth trying. None covers several wires at once, which would make any label meaningless."""
    boxes = [box for box in task.mentions.values() if box.kind is not Kind.FORALL]
    for box in boxes:
        half = len(box.dom) // 2
        if box.role is Kind.SOURCE and len(box.cod) == 1:
            yield _assume("covers", box, task)
        elif half and box.dom[:half] == box.dom[half:] and len(box.cod) == 1 and box.cod[0].scalar and not box.random:
            yield _assume("positive", box, task)
    # Sources come first, since only there is the assumption likely to be true.
    for box in sorted(_with_parents(boxes), key=lambda box: box.role is not Kind.SOURCE):
        if any(wire.discrete for wire in box.cod) and not draws_labels(box):
            assumption = Property(f"hard labels from {box.name}", "hard", Diagram.of(box), task.span)
            yield Hint(assumption, _hardening(box))


def _with_parents(boxes: list[Box]) -> list[Box]:
    """The boxes, and the named boxes behind each `where` source."""
    known = dict.fromkeys(boxes)
    for box in boxes:
        if isinstance(box.spec, Selection):
            parents = [parent for parent in box.spec.candidates.mentions.values() if " " not in parent.name]
            known |= dict.fromkeys(_with_parents(parents))
    return list(known)


def _assume(predicate: str, box: Box, task: Task) -> Hint:
    written = f"{predicate}({box.name})"
    assumption = Property(written, predicate, Diagram.of(box), task.span)
    return Hint(assumption, f"it can be proved with `assume Extra: {written}`")


def _hardening(box: Box) -> str:
    if box.role is not Kind.SOURCE:
        return f"it needs hard labels from `{box.name}`, which gives probabilities. `argmax` makes labels of them"
    hardened = " @ ".join("argmax" if wire.discrete else "id" for wire in box.cod)
    return (
        f"if `{box.name}` draws only hard labels, it can be proved with `assume Extra on {box.name}: {hardened} ~ id`"
    )
