"""Tasks: laws between the wires of diagrams."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from lossloom.compiler.diagnostics import Span
from lossloom.compiler.graph.diagram import Box, BoxKey, Diagram, Kind, Wires
from lossloom.compiler.graph.drawable import Drawable
from lossloom.compiler.graph.substitute import expand
from lossloom.compiler.types import Types

# What an output of a body is: ("wire", name), or ("left", law), ("right", law) or ("weight", law).
WireRef = tuple[str, str]


def qualified(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix and name else prefix or name


@dataclass(frozen=True)
class Body:
    """The draws and calls of one task body, for one use of it. `ports` says what each output is.

    `parts` has the learners inside each box that the body calls by name. A filled hole keeps its entry.
    `folded` is the diagram with each learner hole's filling kept as one box. It is None if that changes nothing.
    """

    diagram: Diagram
    ports: tuple[WireRef, ...]
    parts: Mapping[str, frozenset[BoxKey]]
    folded: Diagram | None = None

    @cached_property
    def positions(self) -> Mapping[WireRef, tuple[int, ...]]:
        """The positions of each port among the diagram's outputs."""
        positions: dict[WireRef, tuple[int, ...]] = {}
        for position, port in enumerate(self.ports):
            positions[port] = (*positions.get(port, ()), position)
        return positions

    @cached_property
    def names(self) -> Mapping[int, str]:
        """The first name that each named wire was given."""
        of_one_wire = [name for (role, name), outputs in self.positions.items() if role == "wire" and len(outputs) == 1]
        return {self.wires("wire", name)[0]: name for name in reversed(of_one_wire)}

    def wires(self, role: str, name: str) -> Wires:
        return tuple(self.diagram.outputs[position] for position in self.positions.get((role, name), ()))


@dataclass(frozen=True)
class Equation:
    """Two sides in the body at `path`, joined by `~` or `~~`. With the sign `minimize` there is only a left side."""

    path: str
    label: str
    sign: str
    span: Span = field(compare=False)

    @property
    def name(self) -> str:
        return qualified(self.path, self.label)


@dataclass(frozen=True)
class Law(Equation):
    """An equation that gives one loss term. A weight of zero makes it a `watch`. `None` means an option's default."""

    weight: float = 1.0
    reduce: str = "mean"
    divergence: Diagram | None = None
    # The learners inside each entry of the `trains` list.
    named: tuple[frozenset[BoxKey], ...] | None = None

    @property
    def trains(self) -> frozenset[BoxKey] | None:
        """All the learners in its `trains` list, or None if it has no list."""
        return None if self.named is None else frozenset[BoxKey]().union(*self.named)


@dataclass(frozen=True)
class Property:
    """The assumption `covers(subject)` or `positive(subject)`."""

    name: str
    predicate: str
    subject: Diagram
    span: Span = field(compare=False)


@dataclass(frozen=True)
class Refinement:
    """The claim that the laws of `goal` follow. Its holes are the ones left open for a search."""

    name: str
    goal: Task
    excluding: frozenset[BoxKey]
    span: Span = field(compare=False)


@dataclass(frozen=True)
class Formula:
    """An expression that joins the laws' losses into the objective.

    `head` is `number`, `law` for a law's weighted value, `step`, or a function of `arguments`.
    """

    head: str
    arguments: tuple[Formula, ...] = ()
    value: str | float = ""

    def laws(self) -> Iterator[str]:
        stack = [self]
        while stack:
            formula = stack.pop()
            stack += reversed(formula.arguments)
            if formula.head == "law":
                yield str(formula.value)

    def within(self, prefix: str) -> Formula:
        """The formula with each law's name qualified by `prefix`."""
        if self.head == "law":
            return Formula("law", value=qualified(prefix, str(self.value)))
        return Formula(self.head, tuple(argument.within(prefix) for argument in self.arguments), self.value)


@dataclass(frozen=True)
class Task(Drawable):
    """Laws between wires, and the objective that joins them.

    With type `variables`, `holes` or `open_consts` it is a pattern. Its own body has the path "".
    """

    name: str
    span: Span = field(compare=False)
    bodies: Mapping[str, Body]
    laws: Mapping[str, Law]
    objective: Formula
    assumptions: tuple[Equation | Property, ...] = ()
    claims: tuple[Equation | Refinement, ...] = ()
    variables: tuple[str, ...] = ()
    holes: tuple[Box, ...] = ()
    open_consts: tuple[str, ...] = ()

    @property
    def is_pattern(self) -> bool:
        return bool(self.variables or self.holes or self.open_consts)

    @property
    def all_diagrams(self) -> list[Diagram]:
        """Its bodies, and the divergences that its laws name."""
        divergences = [law.divergence for law in self.laws.values() if law.divergence]
        return [body.diagram for body in self.bodies.values()] + divergences

    @cached_property
    def mentions(self) -> Mapping[BoxKey, Box]:
        """The declared boxes that its bodies, divergences and assumptions use."""
        subjects = [assumption.subject for assumption in self.assumptions if isinstance(assumption, Property)]
        diagrams = self.all_diagrams + subjects
        return {key: box for diagram in diagrams for key, box in diagram.mentions.items()}

    @cached_property
    def minimised(self) -> tuple[Law, ...]:
        """The laws that the objective depends on. The others are only measured."""
        used = set(self.objective.laws())
        return tuple(law for law in self.laws.values() if law.weight and law.name in used)

    @cached_property
    def minimised_names(self) -> frozenset[str]:
        return frozenset(law.name for law in self.minimised)

    @cached_property
    def builtins(self) -> Mapping[str, Box]:
        """A call of each built-in box that it uses."""
        boxes = (node.box for diagram in self.all_diagrams for node in expand(diagram).nodes)
        return {box.name: box for box in boxes if box.kind is Kind.BUILTIN}

    @cached_property
    def has_noise(self) -> bool:
        """Whether it needs random numbers that lossloom makes."""
        augments = any(box.provider == "augment" for box in self.mentions.values())
        return augments or any(box.random for box in self.builtins.values())

    @cached_property
    def wire_types(self) -> Mapping[str, Types]:
        """The types of each name that a `draw` or a `let` gives."""
        return {
            qualified(path, name): tuple(body.diagram.types[wire] for wire in body.wires(role, name))
            for path, body in self.bodies.items()
            for role, name in body.positions
            if role == "wire"
        }

    def boxes(self, *kinds: Kind) -> dict[str, Box]:
        """The boxes of these kinds that it mentions, by name."""
        return {box.name: box for box in self.mentions.values() if box.kind in kinds}

    def sides(self, equation: Equation) -> tuple[Wires, Wires]:
        body = self.bodies[equation.path]
        return body.wires("left", equation.label), body.wires("right", equation.label)

    def row_weight(self, equation: Equation) -> Wires:
        """The wire that weights each of its rows, if it has one."""
        return self.bodies[equation.path].wires("weight", equation.label)

    def cone(self, equation: Equation) -> Diagram:
        """The part of its body that computes its left side and then its right."""
        return self.bodies[equation.path].diagram.cone(sum(self.sides(equation), ()))

    def diagrams(self, law: Law) -> list[Diagram]:
        """All that a law computes: its sides with any weight of its rows, and any divergence of its own."""
        wires = sum(self.sides(law), ()) + self.row_weight(law)
        return [self.bodies[law.path].diagram.cone(wires), *filter(None, [law.divergence])]


def trainable(keys: Iterable[BoxKey]) -> frozenset[BoxKey]:
    """The learners among `keys`, with the holes, which may yet be filled with learners."""
    return frozenset(key for key in keys if key[0] in (Kind.LEARNER, Kind.HOLE))
