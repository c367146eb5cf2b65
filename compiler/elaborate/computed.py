"""What each law of a task computes, with every `def` expanded."""

from collections.abc import Iterator
from dataclasses import dataclass

from lossloom.compiler.graph.diagram import Diagram, Kind, Node, Wires
from lossloom.compiler.graph.substitute import expand
from lossloom.compiler.graph.task import Body, Law, Task


@dataclass(frozen=True)
class ExpandedLaw:
    """A law, with its sides as wires of its expanded body."""

    law: Law
    body: Diagram
    left: Wires
    right: Wires

    @property
    def nodes(self) -> Iterator[Node]:
        return self.body.ancestors(self.left + self.right)


def expanded_laws(task: Task) -> Iterator[ExpandedLaw]:
    """Each law with its body expanded. Laws of one body share the diagram."""
    expanded = {path: expand(body.diagram) for path, body in task.bodies.items()}
    for law in task.laws.values():
        body, flat = task.bodies[law.path], expanded[law.path]
        yield ExpandedLaw(law, flat, _side(body, flat, "left", law), _side(body, flat, "right", law))


def _side(body: Body, flat: Diagram, side: str, law: Law) -> Wires:
    return tuple(flat.outputs[position] for position in body.positions.get((side, law.label), ()))


def word_of(node: Node) -> str:
    """The name of its built-in box, or "" for a box of the user's, whatever that is called."""
    return node.box.name if node.box.kind is Kind.BUILTIN else ""
