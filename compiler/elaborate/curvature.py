"""Finds the second derivatives that are zero everywhere, because the network under them is piecewise linear."""

from collections.abc import Callable, Iterator
from enum import IntEnum

from lossloom.compiler.diagnostics import Diagnostic
from lossloom.compiler.elaborate.computed import expanded_laws, word_of
from lossloom.compiler.graph.diagram import Box, Diagram, Kind, Node
from lossloom.compiler.graph.task import Task
from lossloom.compiler.words import passes_gradient, record_of


class _Degree(IntEnum):
    """How a wire depends on the variables of a derivative, between its kinks."""

    CONSTANT = 0
    LINEAR = 1
    CURVED = 2


def flat_derivatives(task: Task, is_piecewise_linear: Callable[[Box], bool]) -> Iterator[Diagnostic]:
    """A warning for each second derivative that is zero everywhere.

    `is_piecewise_linear` is asked only about the learners and processes under a second derivative.
    """
    if "gradient" not in task.builtins:
        return
    seen: set[tuple[str, int]] = set()
    for expanded in expanded_laws(task):
        for node in expanded.nodes:
            place = expanded.law.path, node.outputs[0]
            if word_of(node) != "gradient" or place in seen:
                continue
            seen.add(place)
            if network := _flattening(expanded.body, node, is_piecewise_linear):
                message = (
                    f"this second derivative in `{expanded.law.name}` is zero everywhere, since `{network.name}` is "
                    "piecewise linear, as a network of `relu` or `leaky_relu` is"
                )
                hint = f"give `{network.name}` a smooth activation, as in `mlp(activation = tanh)`"
                notes = ((network.span, f"`{network.name}` is declared here"),)
                yield Diagnostic("flat-derivative", message, node.span, hint, notes)


def _flattening(flat: Diagram, outer: Node, is_piecewise_linear: Callable[[Box], bool]) -> Box | None:
    """The network that makes the `outer` gradient zero, if it is a gradient of a gradient."""
    nodes = sorted(flat.ancestors(outer.inputs[:1]), key=lambda node: node.outputs)
    inner = [node for node in nodes if word_of(node) == "gradient"]
    if not inner:
        return None
    variables = {node.inputs[1] for node in (outer, *inner)}
    degrees = dict.fromkeys(variables, _Degree.LINEAR)
    for node in nodes:
        degree = _degree(node, [degrees.get(wire, _Degree.CONSTANT) for wire in node.inputs], is_piecewise_linear)
        for wire in node.outputs:
            degrees[wire] = max(degree, _Degree.LINEAR) if wire in variables else degree
    if degrees[outer.inputs[0]] is not _Degree.CONSTANT:
        return None
    under = flat.ancestors([node.inputs[0] for node in inner])
    networks = (node for node in under if node.box.kind in (Kind.LEARNER, Kind.PROCESS) and node.inputs)
    return next((node.box for node in networks if degrees[node.outputs[0]] is _Degree.LINEAR), None)


def _degree(node: Node, inputs: list[_Degree], is_piecewise_linear: Callable[[Box], bool]) -> _Degree:
    word, highest = word_of(node), max(inputs, default=_Degree.CONSTANT)
    if highest is _Degree.CONSTANT or not passes_gradient(node.box):
        return _Degree.CONSTANT
    if word == "gradient":
        return _Degree.CURVED if inputs[0] is _Degree.CURVED else _Degree.CONSTANT
    if word in ("multiply", "dot"):
        is_linear = len(inputs) == 2 and _Degree.CONSTANT in inputs
    elif word == "divide":
        is_linear = inputs[1] is _Degree.CONSTANT
    elif word:
        is_linear = record_of(node.box).piecewise_linear
    else:
        # A class or a bit goes through a softmax or a sigmoid after its module.
        has_logits = any(part.discrete for wire in node.box.cod for part in (wire, *wire.parts))
        is_linear = not has_logits and is_piecewise_linear(node.box)
    return highest if is_linear else _Degree.CURVED
