"""Substituting a diagram for a box: the one operation behind both `def` and `use`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from lossloom.compiler.graph.diagram import Box, BoxKey, Builder, Diagram, Node

Rule = Callable[[Node], Diagram | None]


def substitute(diagram: Diagram, rule: Rule, *, repeat: bool = False) -> Diagram:
    """Replaces each node for which `rule` gives a diagram. With `repeat`, the rule applies to what it brings in too."""
    builder = Builder(diagram.dom)
    # A frame has a diagram, its remaining nodes, its wires' new numbers, and the node that it replaces.
    stack: list[tuple[Diagram, Iterator[Node], list[int], Node | None]]
    stack = [(diagram, iter(diagram.nodes), list(builder.inputs), None)]
    while True:
        current, nodes, moved, caller = stack[-1]
        node = next(nodes, None)
        if node is None:
            stack.pop()
            outputs = [moved[wire] for wire in current.outputs]
            if not stack:
                return builder.finish(outputs)
            _, _, outer_moved, _ = stack[-1]
            outer_moved.extend(outputs)
            continue
        if caller and not node.span:
            node = replace(node, span=caller.span)
        inputs = [moved[wire] for wire in node.inputs]
        filler = rule(node) if repeat or caller is None else None
        if filler is None:
            moved += builder.add(node.box, inputs, node.span)
        else:
            assert (filler.dom, filler.cod) == (node.box.dom, node.box.cod), f"{node.box.name} changed its type"
            stack.append((filler, iter(filler.nodes), inputs, node))


def expand(diagram: Diagram) -> Diagram:
    """Opens every `def` and derived source, keeping the written order."""
    return substitute(diagram, lambda node: node.box.body, repeat=True)


def fill(diagram: Diagram, fillers: Mapping[BoxKey, Diagram]) -> Diagram:
    """Substitutes for the named boxes all at once, inside `def`s too, which stay folded."""
    filled: dict[int, Diagram] = {}

    def affected(box: Box) -> bool:
        return box.body is not None and not fillers.keys().isdisjoint(box.body.mentions)

    def rule(node: Node) -> Diagram | None:
        if not affected(node.box):
            return fillers.get(node.box.key)
        body = filled[id(node.box.body)]
        return Diagram.of(replace(node.box, body=body, random=body.random))

    stack = [diagram]
    while stack:
        bodies = (node.box.body for node in stack[-1].nodes if affected(node.box))
        unfilled = {id(body): body for body in bodies if body and id(body) not in filled}
        if unfilled:
            stack += unfilled.values()
            continue
        ready = stack.pop()
        if id(ready) not in filled:
            filled[id(ready)] = substitute(ready, rule)
    return filled[id(diagram)]
