"""Writes a diagram as nested calls, naming only the wires that need a name."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, count
from typing import Any

from lossloom.compiler.explain.notation import Notation, Term
from lossloom.compiler.graph.diagram import Box, Diagram, Kind, Node
from lossloom.compiler.literals import Open
from lossloom.compiler.types import UNIT_GAUSSIAN
from lossloom.compiler.words import Divergence, record_of

_LONGEST_TERM = 140


def constant_label(box: Box) -> str:
    """A constant's value as text, or its class's label if that isn't a number."""

    def written(value: Any) -> str:
        if isinstance(value, tuple):
            return f"[{', '.join(map(written, value))}]"
        if isinstance(value, Open):
            return value.name
        return value if isinstance(value, str) else f"{value:g}"

    value = dict(box.params)["value"]
    labels = box.cod[0].labels
    if isinstance(value, int) and 0 <= value < len(labels) and not any(map(str.isdigit, labels)):
        return labels[value]
    return "N(0, I)" if value == UNIT_GAUSSIAN and box.cod[0].kind.is_distribution else written(value)


def builtin_label(box: Box) -> str:
    """A built-in box's name, as a file writes it."""
    if box.name == "field":
        return f".{dict(box.params)['name']}"
    if box.name == "record":
        return box.cod[0].name
    return box.name if record_of(box).is_named else formula_name(box)


def formula_name(box: Box) -> str:
    """What a built-in box is called in a formula."""
    word = record_of(box)
    return word.formula_name or (box.name.upper() if isinstance(word, Divergence) else box.name)


@dataclass
class Spelling:
    """A diagram, written as nested calls.

    `draws` are the samples that an expectation is over, and `steps` the other named wires, both in order.
    """

    inputs: list[Term] = field(default_factory=list)
    draws: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)
    outputs: list[Term] = field(default_factory=list)


def spell(diagram: Diagram, names: Mapping[int, str], notation: Notation) -> Spelling:
    reads = Counter(wire for node in diagram.nodes for wire in node.inputs) + Counter(diagram.outputs)
    taken = {node.box.name for node in diagram.nodes} | set(names.values())
    discrete_names = chain("y", (f"y{number}" for number in count(2)))
    other_names = chain("xzuvw", (f"x{number}" for number in count(2)))

    def variable(wire: int) -> Term:
        if not reads[wire]:
            return notation.variable("_")
        if wire in names:
            return notation.variable(names[wire])
        candidates = discrete_names if diagram.types[wire].discrete else other_names
        name = next(name for name in candidates if name not in taken)
        taken.add(name)
        return notation.variable(name)

    terms = list(map(variable, range(len(diagram.dom))))
    spelling = Spelling(inputs=list(terms))
    for node in diagram.nodes:
        box = node.box
        term = _term(as_read(diagram, node), [terms[wire] for wire in node.inputs], notation)
        is_shared = bool(node.inputs) and any(reads[wire] > 1 for wire in node.outputs)
        if len(node.outputs) == 1 and not (box.random or is_shared or len(term.text) > _LONGEST_TERM):
            terms.append(term)
            continue
        terms += map(variable, node.outputs)
        named = ", ".join(terms[wire].text for wire in node.outputs)
        line = named + (notation.sampled if box.random else " = ") + term.text
        if box.random and not node.inputs:
            spelling.draws.append(line)
        else:
            spelling.steps.append(line)
    spelling.outputs = [terms[wire] for wire in diagram.outputs]
    return spelling


def as_read(diagram: Diagram, node: Node) -> Box:
    """The node's box, where a KL from a label goes by its usual name, the cross-entropy."""
    box = node.box
    if box.key == (Kind.BUILTIN, "kl") and all(wire.discrete for wire in box.dom):
        targets = [diagram.producers.get(wire) for wire in node.inputs[len(node.inputs) // 2 :]]
        if all(target and _gives_label(target.box) for target in targets):
            return replace(box, name="cross_entropy")
    return box


def _gives_label(box: Box) -> bool:
    if box.key == (Kind.BUILTIN, "constant"):
        value = dict(box.params)["value"]
        return value in (0, 1) or (box.cod[0].kind.is_categorical and not isinstance(value, tuple))
    return box.role is Kind.SOURCE or box.key == (Kind.BUILTIN, "argmax")


def _term(box: Box, arguments: Sequence[Term], notation: Notation) -> Term:
    if box.kind is Kind.FORALL:
        return notation.word("any")
    if box.kind is not Kind.BUILTIN:
        return notation.call(box.name, arguments) if arguments else notation.word(box.name)
    if box.name == "constant":
        value = dict(box.params)["value"]
        if isinstance(value, int | float) and not box.cod[0].labels:
            return notation.number(value)
        return notation.word(constant_label(box))
    if box.name == "convert":
        return arguments[0]
    if box.name == "field":
        return notation.call(dict(box.params)["name"], arguments)
    if box.name == "record":
        return notation.call(builtin_label(box), arguments)
    word = record_of(box)
    if word.sign:
        return notation.binary(word.sign, *arguments)
    if isinstance(word, Divergence):
        half = len(arguments) // 2
        model, target = (
            side[0] if half == 1 else notation.call("", side) for side in (arguments[:half], arguments[half:])
        )
        if box.name == "kl":
            sides = [model, target] if box.dom[0].kind.is_distribution else [target, model]
            return notation.call("KL", sides, notation.given)
        arguments = [model, target]
    options = {name: value for name, value in box.params if name != "source"}
    changed = [f"{name} = {value}" for name, value in options.items() if value != word.defaults.get(name)]
    return notation.call(formula_name(box), [*arguments, *map(notation.word, changed)])
