"""Reads the laws, assumptions and claims of a task as statements. The checker trusts this reading."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import islice
from typing import NamedTuple

from lossloom.compiler.graph.diagram import Box, Diagram, Kind, Selection
from lossloom.compiler.graph.substitute import expand
from lossloom.compiler.graph.task import Equation, Law, Property, Task
from lossloom.compiler.reason.labels import any_value, argmax, is_probability, label_of, told_of_logits
from lossloom.compiler.reason.statements import Alike, Equal, Mixture, Reading, Statement, Unsupported
from lossloom.compiler.reason.terms import (
    Signature,
    Term,
    Terms,
    derandomised,
    parts_of,
    replaced,
    sample_type,
    variables_of,
)
from lossloom.compiler.types import Type
from lossloom.compiler.words import Divergence, record_of

LARGEST_TERM, DEEPEST_TERM, MAX_CASES = 2000, 80, 64


class _Comparison(NamedTuple):
    """Two terms that an energy compares. It is zero on equal ones, which for a cross-entropy must also be labels."""

    pair: Terms
    is_faithful: bool = True
    needs_label: bool = False


class Translator:
    """Reads diagrams and laws as terms and statements.

    `energies` are the diagrams that are assumed `positive`, each as its inputs and its term.
    """

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.selections: dict[str, tuple[Box, Selection]] = {}
        self.energies: list[tuple[Terms, Term]] = []
        self._extents: dict[int, tuple[int, int, Term]] = {}

    @staticmethod
    def of(task: Task) -> tuple["Translator", list[str]]:
        """A translator that knows the task's `positive` assumptions, and the reason for each that was left out."""
        translator = Translator(Signature())
        omitted = []
        for assumption in task.assumptions:
            if isinstance(assumption, Property) and assumption.predicate == "positive":
                try:
                    translator._add_energy(assumption.subject)
                except Unsupported as reason:
                    omitted.append(f"`{assumption.name}` is left out: {reason}")
        return translator, omitted

    def _add_energy(self, energy: Diagram) -> None:
        if energy.random:
            raise Unsupported("it is random")
        inputs = tuple(map(self.signature.variable, energy.dom))
        self.energies.append((inputs, self.terms(energy, inputs)[0]))

    def terms(self, diagram: Diagram, inputs: Terms = ()) -> Terms:
        """The term of each of a diagram's outputs. Each random call gets a fresh variable."""
        signature = self.signature
        flat = expand(diagram)
        wires: dict[int, Term] = dict(enumerate(inputs))
        for node in sorted(flat.ancestors(flat.outputs), key=lambda node: node.outputs):
            box, arguments = node.box, [wires[wire] for wire in node.inputs]
            if box.kind is Kind.FORALL:
                outputs: Terms = tuple(any_value(signature, wire, box.name) for wire in box.cod)
            elif record_of(box).mixes_samples:
                raise Unsupported(f"`{box.name}` looks across the rows of a batch")
            elif record_of(box).inspects:
                raise Unsupported(f"`{box.name}` is not a function of the values on its wires")
            elif obstacle := _unprovable_wire(box):
                raise Unsupported(f"`{box.name}` has {obstacle}")
            elif box.key == (Kind.BUILTIN, "stop_gradient") or (
                box.key == (Kind.BUILTIN, "convert") and box.dom == box.cod
            ):
                outputs = tuple(arguments)
            elif box.key == (Kind.BUILTIN, "constant"):
                outputs = (self.constant(dict(box.params)["value"], box.cod[0]),)
            else:
                samples = [signature.variable(sample_type(box.name))] if box.random else []
                outputs = signature.call(derandomised(told_of_logits(signature, box, arguments)), arguments + samples)
                if isinstance(box.spec, Selection):
                    self.selections[box.name] = box, box.spec
            self._measure(outputs, arguments)
            wires.update(zip(node.outputs, outputs, strict=True))
        return tuple(wires[wire] for wire in flat.outputs)

    def _measure(self, outputs: Terms, arguments: Sequence[Term]) -> None:
        """Records the outputs' size and depth, and refuses large ones: copies can make a term grow exponentially."""
        extents = [self._extents.get(id(argument), (1, 1))[:2] for argument in arguments]
        size = 1 + sum(size for size, _ in extents)
        depth = 1 + max((depth for _, depth in extents), default=0)
        if size > LARGEST_TERM or depth > DEEPEST_TERM:
            raise Unsupported(f"written out, it has more than {LARGEST_TERM} boxes, or {DEEPEST_TERM} in a row")
        for term in outputs:
            if all(term is not argument for argument in arguments):
                self._extents[id(term)] = size, depth, term

    def constant(self, value: object, wire: Type) -> Term:
        """The term for a constant. However a value is written, it is one symbol."""
        if wire.concrete and isinstance(value, int | float | str | tuple):
            values = wire.kind.constant(value, wire)
            if wire.kind.is_categorical and sorted(values) == [0] * (wire.size - 1) + [1]:
                value = wire.labels[values.index(1)] if wire.labels else values.index(1)
            elif wire.kind.is_categorical:
                value = values  # A lone number would name a label.
            else:
                value = values[0] if len(set(values)) == 1 else values
        return self.signature.call(Box(Kind.BUILTIN, "constant", (), (wire,), params=(("value", value),)), ())[0]

    def sides(self, task: Task, equation: Equation) -> tuple[Terms, Terms]:
        left, _ = task.sides(equation)
        terms = self.terms(task.cone(equation))
        return terms[: len(left)], terms[len(left) :]

    def read(self, task: Task, equation: Equation) -> Reading:
        """The statements that meet a law or an assumption, whatever its place in the objective."""
        if equation.sign == "minimize":
            raise Unsupported("a `minimize` law is not an equation")
        if task.row_weight(equation):
            raise Unsupported("the weight of its rows may be zero")
        left, right = self.sides(task, equation)
        divergence = equation.divergence if isinstance(equation, Law) else None
        if divergence is None:
            compares_batches = equation.sign == "~~"
        else:
            compares_batches = _only_mmd(divergence) and (equation.sign == "~~" or len(left) == 1)
        if compares_batches:
            return Reading((self.alike(equation.name, left, right),))
        cases = [case for _, case in self.cases(left + right)]
        caveat = self._caveat(divergence, cases) if isinstance(equation, Law) else ""
        statements: list[Statement] = []
        for case in cases:
            for pair in zip(case[: len(left)], case[len(left) :], strict=True):
                statements += (Equal(equation.name, *sides) for sides in self._split(*pair))
        return Reading(tuple(dict.fromkeys(statements)), caveat)

    def is_exact(self, task: Task, law: Law) -> bool:
        """Whether its loss is known to be never negative, and least just where its sides are equal."""
        try:
            return not self.read(task, law).caveat
        except Unsupported:
            return False

    def _caveat(self, divergence: Diagram | None, cases: Sequence[Terms]) -> str:
        """Why a law's loss may be least on unequal sides, if it may. Each case is its left side and then its right."""
        signature = self.signature
        compared = [term for case in cases for term in case]
        if divergence is None:
            as_probabilities = [term for term in compared if signature.type_of(term).discrete]
        else:
            placeholders = tuple(map(signature.variable, divergence.dom))
            loss = self.terms(divergence, placeholders)[0]
            half = len(placeholders) // 2
            pairs = set(zip(placeholders[:half], placeholders[half:], strict=True))
            pairs |= {pair[::-1] for pair in pairs}
            zeros = self.zeros(loss)
            if zeros is None or not pairs.issuperset(zero.pair for zero in zeros):
                raise Unsupported("its divergence is not known to be zero just on equal values")
            if {term for zero in zeros if zero.is_faithful for term in zero.pair} != set(placeholders):
                return "its divergence can be zero on unequal values"
            words = [record_of(signature.box_of(part)) for part in parts_of([loss])]
            takes_logs = any(isinstance(word, Divergence) and word.needs_probabilities for word in words)
            as_probabilities = compared if takes_logs else []
        if all(is_probability(signature, term) for term in as_probabilities):
            return ""
        return "its divergence needs probabilities, which arithmetic may not give"

    def _split(self, left: Term, right: Term) -> list[Terms]:
        """The pairs of terms that `left = right` equates.

        Lemmas 2.9 and 2.10: a positive combination of energies is zero just where each compares equal values.
        """
        signature = self.signature
        for term, other in ((left, right), (right, left)):
            zeros = self.zeros(term) if signature.value_of(other) == 0 and signature.type_of(term).scalar else None
            if zeros and all(zero.is_faithful for zero in zeros):
                labels = [zero.pair[1] for zero in zeros if zero.needs_label]
                return [zero.pair for zero in zeros] + [(argmax(signature, label), label) for label in labels]
        return [(left, right)]

    def zeros(self, term: Term) -> list[_Comparison] | None:
        """The comparisons in a positive combination of energies, or None for any other term.

        A faithful comparison is zero only on equal values.
        """
        for inputs, energy in self.energies:
            bindings: dict[int, Term] = {}
            if (
                set(variables_of([energy])) == set(inputs)
                and _matches(energy, term, bindings)
                and self.signature.types_of(map(bindings.get, inputs)) == self.signature.types_of(inputs)
            ):
                half = len(inputs) // 2
                pairs = zip(inputs[:half], inputs[half:], strict=True)
                return [_Comparison((bindings[one], bindings[other])) for one, other in pairs]
        name = self.signature.builtin_of(term)
        arguments = () if isinstance(term, int) else term[1:]
        word = record_of(self.signature.box_of(term))
        if isinstance(word, Divergence):
            half = len(arguments) // 2
            is_discrete = all(self.signature.type_of(wire).discrete for wire in arguments)
            needs_label = word.zero_on == "equal labels"
            if not word.zero_on or (needs_label and not is_discrete):
                return None
            if word.needs_probabilities and not all(is_probability(self.signature, side) for side in arguments):
                return None
            pairs = zip(arguments[:half], arguments[half:], strict=True)
            return [_Comparison(pair, is_faithful=word.faithful, needs_label=needs_label) for pair in pairs]
        if name == "add":
            first, second = map(self.zeros, arguments)
            return None if first is None or second is None else first + second
        orders: Mapping[str, Sequence[Terms]] = {"multiply": (arguments, arguments[::-1]), "divide": (arguments[::-1],)}
        for factor, rest in orders.get(name, ()):
            value = self.signature.value_of(factor)
            if isinstance(value, float | int) and value > 0:
                return self.zeros(rest)
        return None

    def alike(self, name: str, left: Terms, right: Terms) -> Alike:
        if not all(map(self.signature.is_sample, variables_of(left + right))):
            raise Unsupported("it compares distributions for each value of a `forall` wire")
        return Alike(name, self.cases(left), self.cases(right))

    def cases(self, terms: Terms) -> Mixture:
        """`terms` with each `mix` decided in every way."""
        cases = tuple(islice(self._cases(Fraction(1), terms), MAX_CASES + 1))
        if len(cases) > MAX_CASES:
            raise Unsupported(f"its mixtures have more than {MAX_CASES} cases")
        return cases

    def _cases(self, weight: Fraction, terms: Terms) -> Iterator[tuple[Fraction, Terms]]:
        signature = self.signature
        mix = next((part for part in parts_of(terms) if signature.builtin_of(part) == "mix"), None)
        if mix is None:
            yield weight, terms
            return
        box, arguments = signature.symbols[mix[0]][0], mix[1:]
        weights = [Fraction(str(share)) for share in dict(box.params)["weights"]]
        width = len(box.cod)
        for part, share in enumerate(weights):
            chosen = dict(zip(signature.call(box, arguments), arguments[part * width :], strict=False))
            if share:
                yield from self._cases(weight * share / sum(weights), tuple(replaced(term, chosen) for term in terms))

    def selection_facts(self, box: Box, selection: Selection) -> tuple[list[Equal], int, dict[Term, Term], Terms]:
        """What holds of a `where` source's sample, that sample, the samples behind it, and its conditions."""
        signature = self.signature
        sample = self.signature.variable(sample_type(box.name))
        terms = self.terms(selection.candidates)
        # The terms are the outputs, then the conditions' left sides, then their right sides.
        width, count = len(box.cod), selection.conditions
        if any(signature.builtin_of(part) == "mix" for part in parts_of(terms)):
            raise Unsupported(f"`{box.name}` filters a mixture")
        # A condition on a class or a bit compares the likeliest labels.
        terms = (*terms[:width], *(label_of(signature, side) for side in terms[width:]))
        origins = {}
        for number, variable in enumerate(variables_of(terms)):
            origin = Box(
                Kind.PROCESS, f"{box.name} origin {number}", (sample_type(box.name),), (signature.variables[variable],)
            )
            origins[variable] = signature.call(origin, [sample])[0]
        conditions = sum(zip(terms[width : width + count], terms[width + count :], strict=True), ())
        terms = tuple(replaced(term, origins) for term in terms)
        pairs = zip(
            signature.call(derandomised(box), [sample]) + terms[width : width + count],
            terms[:width] + terms[width + count :],
            strict=True,
        )
        return [Equal(f"the `where` of {box.name}", *pair) for pair in pairs], sample, origins, conditions


def _only_mmd(divergence: Diagram) -> bool:
    """Whether a divergence is one `mmd` of the two sides, perhaps joined first."""
    flat = expand(divergence)
    *joins, last = flat.nodes or (None,)
    if last is None or last.box.key != (Kind.BUILTIN, "mmd") or flat.outputs != last.outputs:
        return False
    read = tuple(wire for node in joins for wire in node.inputs) if joins else last.inputs
    is_joined = all(node.box.key == (Kind.BUILTIN, "concat") for node in joins)
    return (
        is_joined
        and read == tuple(range(len(flat.dom)))
        and (not joins or last.inputs == tuple(node.outputs[0] for node in joins))
    )


def _matches(pattern: Term, term: Term, bindings: dict[int, Term]) -> bool:
    if isinstance(pattern, int):
        return bool(bindings.setdefault(pattern, term) == term)
    return (
        not isinstance(term, int)
        and pattern[0] == term[0]
        and all(map(_matches, pattern[1:], term[1:], [bindings] * len(term)))
    )


def _unprovable_wire(box: Box) -> str:
    """What to call the first of a box's wires that the prover can't reason about. Empty if there is none."""
    return next(filter(None, (wire.kind.unprovable(wire) for wire in box.dom + box.cod)), "")
