"""Proves equalities in distribution: by mapping both sides of known ones, conditioning them, and cancelling."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, islice, product, zip_longest

from lossloom.compiler.graph.diagram import Diagram, Kind
from lossloom.compiler.reason import proofs
from lossloom.compiler.reason.equational import Equational, Notebook
from lossloom.compiler.reason.proofs import Cases, Derived, Fact, Proof, Reason
from lossloom.compiler.reason.rewriting import Bindings, instance
from lossloom.compiler.reason.statements import Alike, Mixture
from lossloom.compiler.reason.terms import Signature, Term, Terms, parts_of, replaced, variables_of
from lossloom.compiler.reason.theory import Theory

MAX_FACTS = 400
_LARGEST = 300
Masses = frozenset[tuple[Terms, Fraction]]


@dataclass(eq=False)
class _Known:
    """An equality in distribution, with its derivation from `source`.

    `reason` is a proof step, a premise's number, a second fact to chain on, or "rewritten", whose rules are filled in
    when the proof is written.
    """

    left: Mixture
    right: Mixture
    source: "_Known | None"
    reason: "Reason | int | str | _Known"


def as_fact(alike: Alike | _Known, name: str, signature: Signature) -> Fact:
    def cases(side: Mixture) -> Cases:
        return tuple((weight, signature.diagram(terms)) for weight, terms in side)

    return Fact(name, cases(alike.left), cases(alike.right))


def covering_sources(theory: Theory) -> frozenset[str]:
    """The one-wire sources that can draw every label."""
    sources = [(symbol, box) for symbol, (box, _) in enumerate(theory.signature.symbols) if box.role is Kind.SOURCE]
    # A `where` source's sample also decides its origins, which conditioning on its label would not follow.
    plain = (
        (symbol, box) for symbol, box in sources if len(box.cod) == 1 and box.name not in theory.translator.selections
    )
    return frozenset(box.name for symbol, box in plain if theory.covering((symbol, 0)))


class Distributions:
    """The search for a chain of known equalities in distribution between the sides of a goal."""

    def __init__(self, prover: Equational, deadline: float) -> None:
        self._prover = prover
        self._theory = prover.theory
        self._signature = prover.theory.signature
        self._deadline = deadline
        self._covering = covering_sources(self._theory)
        facts = [_Known(alike.left, alike.right, None, number) for number, alike in enumerate(self._theory.alikes)]
        self._facts = [*facts, *map(self._rewritten, facts)]
        for fact in facts:
            self._facts += self._conditionals(self._rewritten(fact))
        self._facts += [cancelled for fact in self._facts if (cancelled := self._cancelled(fact))]
        self._facts += list(map(_swapped, self._facts))
        distinct = {(self._masses(fact.left), self._masses(fact.right)): fact for fact in self._facts[::-1]}
        self._facts = [fact for (left, right), fact in distinct.items() if left != right][::-1]

    def _normal(self, case: Terms) -> Terms:
        return self._prover.thaw(map(self._prover.completion.normal, self._prover.freeze(case)))

    def _masses(self, side: Mixture) -> Masses:
        """The total weight of each distinct case, by which mixtures are compared."""
        masses: dict[Terms, Fraction] = defaultdict(Fraction)
        for weight, case in side:
            masses[self._prover.freeze(case)] += weight
        return frozenset(masses.items())

    def _rewritten(self, fact: _Known) -> _Known:
        """The fact with its terms in normal form, unless that changes nothing or frees a variable."""
        left, right = (tuple((weight, self._normal(case)) for weight, case in side) for side in (fact.left, fact.right))
        is_closed = all(map(self._signature.is_sample, variables_of(term for _, case in left + right for term in case)))
        is_same = list(map(self._masses, (left, right))) == list(map(self._masses, (fact.left, fact.right)))
        return _Known(left, right, fact, "rewritten") if is_closed and not is_same else fact

    def _mapped(self, fact: _Known, holes: Terms, context: Terms) -> _Known:
        """The fact with both sides put through `context`, a function of `holes` and of samples of its own."""
        fresh_samples = {
            old: self._signature.variable(self._signature.variables[old])
            for old in variables_of(context)
            if old not in holes
        }

        def map_case(case: Terms) -> Terms:
            bindings = dict(zip(holes, case, strict=True)) | fresh_samples
            return tuple(instance(term, bindings) for term in context)

        left = tuple((weight, map_case(case)) for weight, case in fact.left)
        right = tuple((weight, map_case(case)) for weight, case in fact.right)
        return _Known(left, right, fact, proofs.Mapped(self._signature.diagram(context, holes)))

    def _conditionals(self, fact: _Known) -> Iterator[_Known]:
        """The fact conditioned on each label, of one of its own wires or of a class that a premise reads from one."""
        signature = self._signature
        holes = tuple(map(signature.variable, signature.types_of(fact.left[0][1])))
        for reading in dict.fromkeys(reading for hole in holes for reading in self._readings(hole)):
            tagged = self._rewritten(self._mapped(fact, holes, (*holes, reading)))
            for label in self._theory.labels(signature.type_of(reading)):
                left, right = (self._given(side, label) for side in (tagged.left, tagged.right))
                if left and right:
                    yield self._rewritten(_Known(left, right, tagged, proofs.Conditioned(signature.diagram([label]))))

    def _readings(self, hole: int) -> Iterator[Term]:
        """The classes and bits that can be computed from `hole` alone: itself, and those in the premises."""
        signature = self._signature
        if signature.variables[hole].discrete:
            yield hole
        for premise in self._prover.premises:
            for side in (side for side in (premise.left, premise.right) if signature.type_of(side).discrete):
                for part in parts_of([side]):
                    if signature.type_of(part) != signature.variables[hole]:
                        continue
                    replacement = replaced(side, {part: hole})
                    if variables_of([replacement]) == [hole]:
                        yield replacement

    def _given(self, side: Mixture, label: Term) -> Mixture:
        """The mixture conditioned on its last output being `label`. Empty if that can't be worked out."""
        lasts = [case[-1] for _, case in side]
        value_of = self._signature.value_of
        boxes = {self._signature.box_of(last) for last in lasts}
        if all(isinstance(value_of(last), int | str) or value_of(last) in (0, 1) for last in lasts):
            kept = [(weight, case[:-1]) for weight, case in side if case[-1] == label]
        elif len(boxes) == 1 and (box := boxes.pop()) and box.role is Kind.SOURCE and box.name in self._covering:
            kept = [(weight, tuple(replaced(term, {case[-1]: label}) for term in case[:-1])) for weight, case in side]
        else:
            return ()
        return _normalised(kept)

    def _cancelled(self, fact: _Known) -> _Known | None:
        """The fact without the mass that its sides share, if they share some but not all."""
        left, right = (dict(self._masses(side)) for side in (fact.left, fact.right))
        if left == right or left.keys().isdisjoint(right):
            return None

        def excess(one: dict[Terms, Fraction], other: dict[Terms, Fraction]) -> Mixture:
            cases = [
                (mass - other.get(case, 0), self._prover.thaw(case))
                for case, mass in sorted(one.items(), key=repr)
                if mass > other.get(case, 0)
            ]
            return _normalised(cases)

        return _Known(excess(left, right), excess(right, left), fact, proofs.Cancelled())

    def _moves(self, side: Mixture) -> Iterator[_Known]:
        """The facts whose left side is `side`, once they are put through some context."""
        masses, signature = self._masses(side), self._signature
        yield from (fact for fact in self._facts if self._masses(fact.left) == masses)
        for fact in self._facts:
            pattern, case = fact.left[0][1], side[0][1]
            samples = variables_of(pattern)
            holes = tuple(map(signature.variable, signature.types_of(pattern)))
            if len(fact.left) != len(side):
                continue
            # Each of the fact's samples stands for one of the case's of the same type, or for itself.
            options = []
            for sample in samples:
                wire = signature.variables[sample]
                same_type = [variable for variable in variables_of(case) if signature.variables[variable] == wire]
                options.append([*same_type, sample])
            for chosen in product(*options):
                if time.monotonic() > self._deadline:
                    return
                table: Bindings = dict(zip(samples, chosen, strict=True))
                parts = {
                    instance(term, table): hole
                    for term, hole in zip(pattern, holes, strict=True)
                    if variables_of([term])
                }
                context = tuple(replaced(term, parts) for term in case)
                if context == case:
                    continue
                mapped = self._mapped(fact, holes, context)
                if self._masses(mapped.left) == masses:
                    yield mapped

    def prove(self, goal: Alike, breadth: int) -> Proof | None:
        """Walks from both sides of the goal by turns until they meet, for at most `breadth` steps each."""
        reached: list[dict[Masses, _Known | None]] = [{}, {}]
        walks = zip_longest(*(islice(self._walk(side), breadth) for side in (goal.left, goal.right)))
        for steps in walks:
            for turn, step in enumerate(steps):
                if step is None:
                    continue
                masses, derivation = step
                reached[turn][masses] = derivation
                if masses in reached[1 - turn]:
                    from_left, from_right = reached[0][masses], reached[1][masses]
                    whole = _then(from_left, _swapped(from_right)) if from_right else from_left
                    return self._written(whole) if whole else Proof(())
        return None

    def _walk(self, start: Mixture) -> Iterator[tuple[Masses, _Known | None]]:
        """The mixtures that equal `start` in distribution, nearest first, each with a fact that says so."""
        seen = {self._masses(start)}
        waiting: list[tuple[Mixture, _Known | None]] = [(start, None)]
        yield self._masses(start), None
        for side, derivation in waiting:
            normal = tuple((weight, self._normal(case)) for weight, case in side)
            is_closed = all(map(self._signature.is_sample, variables_of(term for _, case in normal for term in case)))
            rewriting = [_Known(side, normal, None, "rewritten")] if is_closed else []
            for step in chain(rewriting, self._moves(side)):
                is_small = sum(1 for _, case in step.right for _ in parts_of(case)) < _LARGEST
                if is_small and (masses := self._masses(step.right)) not in seen:
                    seen.add(masses)
                    waiting.append((step.right, _then(derivation, step)))
                    yield masses, waiting[-1][1]
            if time.monotonic() > self._deadline:
                return

    def _written(self, last: _Known) -> Proof:
        """The derivation of `last` as a proof for the checker."""
        signature, prover = self._signature, self._prover
        notebook = Notebook(prover)
        numbers: dict[_Known, int] = {}
        derived: list[Derived] = []

        def change(case: Terms, is_rewritten: bool) -> tuple[Diagram, tuple[int, ...]]:
            old = prover.freeze(case)
            new = tuple(map(prover.completion.normal, old)) if is_rewritten else old
            return signature.diagram(prover.thaw(old + new)), tuple(map(notebook.equate, old, new))

        def number(fact: _Known) -> int:
            if isinstance(fact.reason, int):
                return fact.reason
            if fact not in numbers:
                source = number(fact.source) if fact.source else None
                reason = fact.reason
                if isinstance(reason, _Known):
                    reason = proofs.Chained(number(reason))
                elif isinstance(reason, str):
                    original = fact.source or fact
                    # With no source, the fact starts as `left ~~ left`, and only its right side is rewritten.
                    right_side = fact.source.right if fact.source else fact.left
                    left = tuple(change(case, is_rewritten=fact.source is not None) for _, case in original.left)
                    right = tuple(change(case, is_rewritten=True) for _, case in right_side)
                    reason = proofs.Rewritten((left, right))
                numbers[fact] = len(self._theory.alikes) + len(derived)
                derived.append(Derived(as_fact(fact, "", signature), source, reason))
            return numbers[fact]

        if isinstance(last.reason, int):
            last = _Known(last.left, last.right, last, proofs.Restated())
        number(last)
        return Proof(tuple(notebook.lemmas), tuple(derived))


def _swapped(fact: _Known) -> _Known:
    if fact.source and isinstance(fact.reason, proofs.Swapped):
        return fact.source
    return _Known(fact.right, fact.left, fact, proofs.Swapped())


def _then(first: _Known | None, second: _Known) -> _Known:
    return _Known(first.left, second.right, first, second) if first else second


def _normalised(cases: list[tuple[Fraction, Terms]]) -> Mixture:
    total = sum(weight for weight, _ in cases)
    return tuple((weight / total, case) for weight, case in cases)
