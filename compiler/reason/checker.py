"""Replays a proof on the graph. It shares no code with the search, and nothing is `proved` until it agrees."""

from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from itertools import count

from lossloom.compiler.graph.diagram import Box, Diagram, Kind
from lossloom.compiler.reason import proofs
from lossloom.compiler.reason.proofs import Cases, Derived, Fact, Lemma, Premises, Proof, Rule
from lossloom.compiler.types import Type


class InvalidProof(Exception):
    pass


def _require(condition: object, message: str) -> None:
    if not condition:
        raise InvalidProof(message)


class _Graph:
    """One graph for all the diagrams, in which equal calls on equal wires are one wire.

    That is the axiom by which a deterministic box slides through a copy. What no output reads is discarded.
    """

    def __init__(self) -> None:
        self.types: list[Type] = []
        # For each wire: its box, which output it is, and the box's inputs. A variable has None.
        self.calls: list[tuple[Box, int, tuple[int, ...]] | None] = []
        self._wires: dict[object, int] = {}

    def _wire(self, key: object, wire: Type, call: tuple[Box, int, tuple[int, ...]] | None) -> int:
        if key not in self._wires:
            self._wires[key] = len(self.types)
            self.types.append(wire)
            self.calls.append(call)
        return self._wires[key]

    def variable(self, label: object, wire: Type) -> int:
        return self._wire((label, wire), wire, None)

    def call(self, box: Box, output: int, inputs: tuple[int, ...]) -> int:
        _require(not box.random and tuple(self.types[wire] for wire in inputs) == box.dom, f"a bad call of {box.name}")
        return self._wire((box, output, inputs), box.cod[output], (box, output, inputs))

    def add(self, diagram: Diagram, given: Sequence[int] = ()) -> tuple[int, ...]:
        """Adds a diagram and returns its outputs. Its inputs are the `given` wires, and then fresh variables."""
        label = object()
        wires = list(given)
        for position in range(len(given), len(diagram.dom)):
            wires.append(self.variable((label, position), diagram.dom[position]))
        _require(tuple(self.types[wire] for wire in wires) == diagram.dom, "inputs of the wrong types")
        for node in diagram.nodes:
            inputs = tuple(wires[wire] for wire in node.inputs)
            wires += [self.call(node.box, output, inputs) for output in range(len(node.outputs))]
        return tuple(wires[wire] for wire in diagram.outputs)

    def renamed(self, wires: Sequence[int], table: dict[int, int] | None = None) -> tuple[int, ...]:
        """The wires with `table` applied, and the other variables named by the order in which they are met."""
        seen = dict(table or {})
        numbers = count()

        def visit(wire: int) -> int:
            if wire not in seen:
                if call := self.calls[wire]:
                    box, output, inputs = call
                    seen[wire] = self.call(box, output, tuple(map(visit, inputs)))
                else:
                    seen[wire] = self.variable(next(numbers), self.types[wire])
            return seen[wire]

        return tuple(map(visit, wires))

    def is_instance(self, pattern: Sequence[int], wires: Sequence[int]) -> bool:
        """Whether substituting for the variables of `pattern` gives `wires`."""
        bound: dict[int, int] = {}
        waiting = list(zip(pattern, wires, strict=True))
        for general, special in waiting:
            if general in bound or self.types[general] != self.types[special]:
                if bound.get(general) != special:
                    return False
                continue
            bound[general] = special
            if call := self.calls[general]:
                other = self.calls[special]
                if other is None or other[:2] != call[:2]:
                    return False
                waiting += zip(call[2], other[2], strict=True)
        # Samples that a law takes to be independent may not be matched to one sample.
        samples = [
            special
            for general, special in bound.items()
            if self.types[general].kind.is_sample and not self.calls[general]
        ]
        return len(set(samples)) == len(samples)


Side = list[tuple[Fraction, tuple[int, ...]]]


def check(proof: Proof, premises: Premises, goal: Rule | Fact) -> None:
    """Raises `InvalidProof` unless `proof` derives `goal` from `premises`."""
    graph = _Graph()
    rules = [graph.add(rule.sides) for rule in premises.rules]
    for lemma in proof.lemmas:
        rules.append(_replay(graph, lemma, rules))
    if isinstance(goal, Rule):
        _require(proof.lemmas and graph.is_instance(rules[-1], graph.add(goal.sides)), "the last lemma is not the goal")
        return
    facts = [(_side(graph, fact.left), _side(graph, fact.right)) for fact in premises.facts]
    for derived in proof.derived:
        _require(derived.source is None or 0 <= derived.source < len(facts), "an unknown fact")
        claimed = _side(graph, derived.fact.left), _side(graph, derived.fact.right)
        _follows(graph, derived, claimed, facts, rules, premises.covering)
        facts.append(claimed)
    left, right = (_masses(graph, _side(graph, side)) for side in (goal.left, goal.right))
    is_derived = bool(proof.derived) and [_masses(graph, side) for side in facts[-1]] == [left, right]
    _require(is_derived or left == right, "the last fact is not the goal")


def _replay(graph: _Graph, lemma: Lemma, rules: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """Checks each step of a lemma, and returns the two wires that it equates."""
    chain = graph.add(lemma.chain)
    _require(len(chain) == len(lemma.steps) + 1, "a chain needs one step between each two diagrams")
    for step, before, after in zip(lemma.steps, chain, chain[1:], strict=False):
        _require(0 <= step.rule < len(rules), "an unknown rule")
        for port in step.path:
            one, other = graph.calls[before], graph.calls[after]
            if one is None or other is None or one[:2] != other[:2] or not 0 <= port < len(one[2]):
                raise InvalidProof("a step's path leaves the diagram")
            _require(
                all(one[2][index] == other[2][index] for index in range(len(one[2])) if index != port),
                "a step changes its context",
            )
            before, after = one[2][port], other[2][port]
        _require(
            graph.is_instance(rules[step.rule], (before, after) if step.forward else (after, before)),
            "a step is not its rule",
        )
    return chain[0], chain[-1]


def _side(graph: _Graph, cases: Cases) -> Side:
    _require(sum(weight for weight, _ in cases) == 1 and all(weight > 0 for weight, _ in cases), "bad weights")
    _require(all(wire.kind.is_sample for _, case in cases for wire in case.dom), "a distribution with a free wire")
    return [(weight, graph.add(case)) for weight, case in cases]


def _masses(graph: _Graph, side: Side) -> dict[tuple[int, ...], Fraction]:
    """The probability of each distinct case of a mixture."""
    masses: dict[tuple[int, ...], Fraction] = defaultdict(Fraction)
    total = sum(weight for weight, _ in side)
    _require(total, "an empty mixture")
    for weight, case in side:
        masses[graph.renamed(case)] += weight / total
    return {case: mass for case, mass in masses.items() if mass}


def _follows(
    graph: _Graph,
    derived: Derived,
    claimed: tuple[Side, Side],
    facts: Sequence[tuple[Side, Side]],
    rules: Sequence[tuple[int, ...]],
    covering: frozenset[str],
) -> None:
    """Checks that a derived fact's reason turns its source into the `claimed` sides."""
    sides: Sequence[Side] = (claimed[0], claimed[0]) if derived.source is None else facts[derived.source]
    match derived.reason:
        case proofs.Swapped():
            sides = sides[::-1]
        case proofs.Chained(then):
            _require(
                0 <= then < len(facts) and _masses(graph, sides[1]) == _masses(graph, facts[then][0]), "a broken chain"
            )
            sides = sides[0], facts[then][1]
        case proofs.Mapped(context):
            _require(all(wire.kind.is_sample for wire in context.dom[len(sides[0][0][1]) :]), "a map with a free wire")
            sides = [[(weight, graph.add(context, case)) for weight, case in side] for side in sides]
        case proofs.Conditioned(label):
            sides = [_conditioned(graph, side, graph.add(label)[0], covering) for side in sides]
        case proofs.Cancelled():
            left, right = (_masses(graph, side) for side in sides)
            sides = [
                [(max(mass - other.get(case, 0), Fraction()), case) for case, mass in one.items()]
                for one, other in ((left, right), (right, left))
            ]
        case proofs.Rewritten(cases):
            _require([len(side) for side in sides] == [len(side) for side in cases], "a rewrite misses a case")
            rewritten_sides = []
            for side, changes in zip(sides, cases, strict=True):
                new_side = []
                for (weight, case), (change, used) in zip(side, changes, strict=True):
                    new_side.append((weight, _rewritten(graph, case, change, used, rules)))
                rewritten_sides.append(new_side)
            sides = rewritten_sides
    _require(
        [_masses(graph, side) for side in sides] == [_masses(graph, side) for side in claimed], "a fact doesn't follow"
    )


def _rewritten(
    graph: _Graph, case: tuple[int, ...], change: Diagram, used: Sequence[int], rules: Sequence[tuple[int, ...]]
) -> tuple[int, ...]:
    """Checks the rewrite of one case, and returns its new outputs."""
    wires = graph.add(change)
    width = len(case)
    _require(
        len(wires) == 2 * width == 2 * len(used) and graph.renamed(wires[:width]) == graph.renamed(case), "another case"
    )
    _require(all(wire.kind.is_sample for wire in change.dom), "a rewrite with a free wire")
    for rule, pair in zip(used, zip(wires[:width], wires[width:], strict=True), strict=True):
        _require(0 <= rule < len(rules) and graph.is_instance(rules[rule], pair), "a rewrite is not its rule")
    return wires[width:]


def _label_of(graph: _Graph, wire: int) -> object:
    """The label that a wire always carries, if it is a constant one."""
    call = graph.calls[wire]
    value = dict(call[0].params)["value"] if call and call[0].key == (Kind.BUILTIN, "constant") else None
    return value if graph.types[wire].kind.is_label(value) else None


def _conditioned(graph: _Graph, side: Side, label: int, covering: frozenset[str]) -> Side:
    """The mixture conditioned on its last output being `label`.

    Each case must end in a constant label, or else each in a draw from one source that can give any label.
    """
    _require(
        _label_of(graph, label) is not None and all(graph.types[case[-1]] == graph.types[label] for _, case in side),
        "not a label",
    )
    if all(_label_of(graph, case[-1]) is not None for _, case in side):
        return [(weight, case[:-1]) for weight, case in side if case[-1] == label]
    sources: set[Box | None] = set()
    for _, case in side:
        call = graph.calls[case[-1]]
        if call and not any(graph.calls[wire] for wire in call[2]):
            sources.add(call[0])
        else:
            sources.add(None)
    source = sources.pop()
    _require(
        not sources and source and source.role is Kind.SOURCE and len(source.cod) == 1 and source.name in covering,
        "a label that may never be drawn",
    )
    return [(weight, graph.renamed(case[:-1], {case[-1]: label})) for weight, case in side]
