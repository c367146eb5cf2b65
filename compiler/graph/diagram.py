"""Diagrams: the morphisms of a coloured PROP with copy and discard.

A diagram is a list of boxes in written order over numbered wires. Its inputs come first, then each box's outputs.
A wire that is read twice is copied and one that is never read is discarded, so the comonoid laws hold by construction.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

from lossloom.compiler import limits
from lossloom.compiler.diagnostics import Span, user_error
from lossloom.compiler.graph.drawable import Drawable
from lossloom.compiler.types import Types, show

Wires = tuple[int, ...]
Params = tuple[tuple[str, Any], ...]


class Kind(StrEnum):
    SOURCE = "source"
    LEARNER = "learner"
    PROCESS = "process"
    HOLE = "hole"
    FORALL = "forall"
    BUILTIN = "built-in"
    DEF = "def"


BoxKey = tuple[Kind, str]


@dataclass(frozen=True)
class Spec:
    """A provider, architecture, optimizer or schedule, with its checked options."""

    name: str
    options: Mapping[str, Any]
    span: Span | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Selection:
    """A source with a `where`, a fixed subset of its `rows` or its `held_out` ones, or a `batch` size of its own.

    `candidates` gives a row's wires, then the conditions' left sides, then their right sides.
    """

    candidates: Diagram
    conditions: int
    rows: int | None = None
    held_out: int | None = None
    batch: int | None = None


@dataclass(frozen=True)
class Box:
    """One step of a diagram. A `def` or a derived source has a `body`, which `expand` substitutes for it."""

    kind: Kind
    name: str
    dom: Types
    cod: Types
    random: bool = False
    params: Params = ()
    body: Diagram | None = field(default=None, compare=False, repr=False)
    spec: Spec | Selection | None = field(default=None, compare=False, repr=False)
    span: Span | None = field(default=None, compare=False, repr=False)

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def key(self) -> BoxKey:
        return self.kind, self.name

    @property
    def role(self) -> Kind:
        """Its kind, or for a hole the kind that it was declared with."""
        return Kind(dict(self.params)["role"]) if self.kind is Kind.HOLE and self.params else self.kind

    @property
    def provider(self) -> str:
        """The word after its `=`, if it has one."""
        return self.spec.name if isinstance(self.spec, Spec) else ""

    @property
    def signature(self) -> str:
        return f"{show(self.dom)} -> {show(self.cod)}"


@dataclass(frozen=True, slots=True)
class Node:
    """One call of a box."""

    box: Box
    inputs: Wires
    outputs: Wires
    span: Span | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, eq=False)
class Diagram(Drawable):
    """Boxes joined by numbered wires.

    Equal diagrams have the same wiring from their outputs back, in whatever order it was written.
    """

    dom: Types
    nodes: tuple[Node, ...]
    outputs: Wires
    types: Types = field(init=False, repr=False)
    size: int = field(init=False, repr=False)
    mentions: Mapping[BoxKey, Box] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        types = list(self.dom)
        size = 0
        mentions: dict[BoxKey, Box] = {}
        for node in self.nodes:
            box = node.box
            assert tuple(types[wire] for wire in node.inputs) == box.dom, f"{box.name} is wired to other types"
            assert node.outputs == tuple(range(len(types), len(types) + len(box.cod))), "wires are out of order"
            types += box.cod
            size += 1 + (box.body.size if box.body else 0)
            if size > limits.BOXES:
                raise user_error("limit", f"this makes a diagram of more than {limits.BOXES:,} boxes", node.span)
            if box.body:
                mentions.update(box.body.mentions)
            elif box.kind is not Kind.BUILTIN:
                mentions[box.key] = box
        vars(self).update(types=tuple(types), size=size, mentions=mentions)

    @staticmethod
    def of(box: Box) -> Diagram:
        builder = Builder(box.dom)
        return builder.finish(builder.add(box, builder.inputs))

    @staticmethod
    def identity(types: Types) -> Diagram:
        return Diagram(types, (), tuple(range(len(types))))

    @staticmethod
    def copy(types: Types) -> Diagram:
        return Diagram(types, (), 2 * tuple(range(len(types))))

    @staticmethod
    def discard(types: Types) -> Diagram:
        return Diagram(types, (), ())

    @property
    def cod(self) -> Types:
        return tuple(self.types[wire] for wire in self.outputs)

    @property
    def random(self) -> bool:
        return any(node.box.random for node in self.nodes)

    def compose(self, then: Diagram) -> Diagram:
        if self.cod != then.dom:
            raise user_error("type-mismatch", f"a diagram that gives {show(self.cod)} can't feed {show(then.dom)}")
        builder = Builder(self.dom)
        return builder.finish(builder.splice(then, builder.splice(self, builder.inputs)))

    def tensor(self, beside: Diagram) -> Diagram:
        builder = Builder(self.dom + beside.dom)
        split = len(self.dom)
        upper = builder.splice(self, builder.inputs[:split])
        return builder.finish(upper + builder.splice(beside, builder.inputs[split:]))

    def cone(self, wires: Sequence[int]) -> Diagram:
        """The part that computes `wires`, with those as its outputs."""
        return self.extract(wires)[0]

    def extract(self, wires: Sequence[int]) -> tuple[Diagram, dict[int, int]]:
        """The `cone`, and the number that each wire has in it."""
        builder = Builder(self.dom)
        moved = dict(enumerate(builder.inputs))
        for node in sorted(self.ancestors(wires), key=lambda node: node.outputs):
            outputs = builder.add(node.box, [moved[wire] for wire in node.inputs], node.span)
            moved.update(zip(node.outputs, outputs, strict=True))
        return builder.finish(moved[wire] for wire in wires), moved

    @cached_property
    def producers(self) -> Mapping[int, Node]:
        return {wire: node for node in self.nodes for wire in node.outputs}

    def ancestors(self, wires: Sequence[int]) -> Iterator[Node]:
        """The nodes that `wires` depend on, in an order that the wiring alone fixes."""
        stack = list(reversed(wires))
        seen = set()
        while stack:
            node = self.producers.get(stack.pop())
            if node and node.outputs not in seen:
                seen.add(node.outputs)
                stack += reversed(node.inputs)
                yield node

    @cached_property
    def _wiring(self) -> tuple[object, ...]:
        """The diagram with its wires renumbered in a canonical order, for comparing."""
        nodes = list(self.ancestors(self.outputs))
        order = [*range(len(self.dom)), *(wire for node in nodes for wire in node.outputs)]
        number = {wire: position for position, wire in enumerate(order)}
        calls = tuple((node.box, node.box.body, tuple(number[wire] for wire in node.inputs)) for node in nodes)
        return self.dom, calls, tuple(number[wire] for wire in self.outputs)

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Diagram) and self._wiring == other._wiring)

    def __hash__(self) -> int:
        return hash((self.dom, self.cod))


class Builder:
    """Assembles a diagram from boxes whose types are known."""

    def __init__(self, dom: Types) -> None:
        self.dom = dom
        self.inputs = tuple(range(len(dom)))
        self._nodes: list[Node] = []
        self._wires = len(dom)

    def add(self, box: Box, inputs: Iterable[int], span: Span | None = None) -> Wires:
        outputs = tuple(range(self._wires, self._wires + len(box.cod)))
        self._wires += len(outputs)
        self._nodes.append(Node(box, tuple(inputs), outputs, span))
        if len(self._nodes) > limits.BOXES:
            raise user_error("limit", f"this makes a diagram of more than {limits.BOXES:,} boxes", span)
        return outputs

    def splice(self, diagram: Diagram, inputs: Iterable[int], span: Span | None = None) -> Wires:
        """Adds all of a diagram's boxes, fed by `inputs`, and returns its output wires."""
        moved = list(inputs)
        for node in diagram.nodes:
            moved += self.add(node.box, [moved[wire] for wire in node.inputs], node.span or span)
        return tuple(moved[wire] for wire in diagram.outputs)

    def finish(self, outputs: Iterable[int]) -> Diagram:
        wires = tuple(outputs)  # Making them may still add boxes.
        return Diagram(self.dom, tuple(self._nodes), wires)


def named(name: str, body: Diagram, span: Span | None = None) -> Box:
    """A diagram folded into one box."""
    return Box(Kind.DEF, name, body.dom, body.cod, body.random, body=body, span=span)
