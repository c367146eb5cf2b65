"""Replaces a pattern's type parameters, each by any number of wires."""

from collections.abc import Mapping
from dataclasses import replace

from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.graph.diagram import Box, Builder, Diagram, Kind, Node, Wires
from lossloom.compiler.graph.task import Body
from lossloom.compiler.types import Types, instantiate, show
from lossloom.compiler.words import BOXES, builtin


class Instantiation:
    """Substitutes a list of types for each type parameter, so that one generic wire becomes a bundle of wires."""

    def __init__(self, bindings: Mapping[str, Types]) -> None:
        self._bindings = bindings
        # By `id`, each body and its instance. Holding the body keeps its `id` from being reused.
        self._bodies: dict[int, tuple[Diagram, Diagram]] = {}

    def types(self, types: Types) -> Types:
        return instantiate(types, self._bindings)

    def box(self, box: Box) -> Box:
        if not any(wire.generic for wire in box.dom + box.cod):
            return box
        if box.body and id(box.body) not in self._bodies:
            self._bodies[id(box.body)] = box.body, self.diagram(box.body)
        body = box.body and self._bodies[id(box.body)][1]
        return replace(box, dom=self.types(box.dom), cod=self.types(box.cod), body=body)

    def body(self, body: Body) -> Body:
        pairs = zip(body.ports, body.diagram.cod, strict=True)
        ports = tuple(port for port, old in pairs for _ in self.types((old,)))
        return Body(self.diagram(body.diagram), ports, body.parts, body.folded and self.diagram(body.folded))

    def diagram(self, diagram: Diagram) -> Diagram:
        if not any(wire.generic for wire in diagram.types):
            return diagram
        builder = Builder(self.types(diagram.dom))
        bundles = self._bundled(builder.inputs, diagram.dom)
        for node in diagram.nodes:
            inputs = [bundles[wire] for wire in node.inputs]
            if node.box.kind is Kind.BUILTIN and any(wire.generic for wire in node.box.dom + node.box.cod):
                outputs = self._builtin(builder, node, inputs)
            else:
                outputs = builder.add(self.box(node.box), sum(inputs, ()), node.span)
            bundles += self._bundled(outputs, node.box.cod)
        return builder.finish(wire for output in diagram.outputs for wire in bundles[output])

    def _bundled(self, wires: Wires, types: Types) -> list[Wires]:
        """Splits the new wires into a bundle for each of the generic `types`."""
        remaining = iter(wires)
        return [tuple(next(remaining) for _ in self.types((old,))) for old in types]

    def _builtin(self, builder: Builder, node: Node, inputs: list[Wires]) -> Wires:
        """Adds a generic built-in box: once for each wire if it gives a bundle, else once on all the wires."""
        box, cod = node.box, self.types(node.box.cod)
        doms = [self.types((old,)) for old in box.dom]
        signature = BOXES[box.name].signature
        if signature in ("score", "compare", "concat") and len(cod) == 1 and all(doms):
            whole = builtin(box.name, sum(doms, ()), cod, box.params, node.span)
            return builder.add(whole, sum(inputs, ()), node.span)
        # An input of another type than the result, such as a scalar factor, is broadcast over the bundle.
        broadcasts = [signature in ("arithmetic", "modulate", "derive") and old != box.cod[0] for old in box.dom]
        fits = all(is_broadcast or len(dom) == len(cod) for dom, is_broadcast in zip(doms, broadcasts, strict=True))
        if signature == "concat" or not fits:
            raise user_error("arity", f"`{box.name}` can't turn {show(sum(doms, ()))} into {show(cod)}", node.span)
        outputs: Wires = ()
        for position, result_type in enumerate(cod):
            picks = [0 if is_broadcast else position for is_broadcast in broadcasts]
            dom = tuple(types[pick] for types, pick in zip(doms, picks, strict=True))
            wires = [bundle[pick] for bundle, pick in zip(inputs, picks, strict=True)]
            outputs += builder.add(builtin(box.name, dom, (result_type,), box.params, node.span), wires, node.span)
        return outputs
