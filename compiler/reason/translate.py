"""Reads the laws, assumptions and claims of a task as statements. The checker trusts this reading."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import islice

from lossloom.compiler.graph.diagram import Box, Diagram, Kind, Selection
from lossloom.compiler.graph.substitute import expand
from lossloom.compiler.graph.task import Equation, Law, Task
from lossloom.compiler.graph.types import Type
from lossloom.compiler.reason.statements import Alike, Equal, Mixture, Statement, Unsupported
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
from lossloom.compiler.vocabulary.boxes import BUILTINS, DIVERGENCES
from lossloom.compiler.vocabulary.constants import constant_values

LARGEST_TERM, DEEPEST_TERM, MOST_CASES = 2000, 80, 64


class Translator:
    """`energies` are the diagrams that are assumed `positive`, each as its inputs and its term."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.selections: dict[str, tuple[Box, Selection]] = {}
        self.energies: list[tuple[Terms, Term]] = []
        self._extents: dict[int, tuple[int, int, Term]] = {}

    def add_energy(self, energy: Diagram) -> None:
        if energy.random:
            raise Unsupported("it is random")
        inputs = tuple(map(self.signature.variable, energy.dom))
        self.energies.append((inputs, self.terms(energy, inputs)[0]))

    def terms(self, diagram: Diagram, inputs: Terms = ()) -> Terms:
        """Each random call gets a fresh variable."""
        flat, signature = expand(diagram), self.signature
        wires: dict[int, Term] = dict(enumerate(inputs))
        for node in sorted(flat.ancestors(flat.outputs), key=lambda node: node.outputs):
            box, arguments = node.box, [wires[wire] for wire in node.inputs]
            if box.kind is Kind.FORALL:
                made: Terms = tuple(signature.variable(wire, box.name) for wire in box.cod)
            elif box.kind is Kind.BUILTIN and BUILTINS[box.name].across_rows:
                raise Unsupported(f"`{box.name}` looks across the rows of a batch")
            elif box.kind is Kind.BUILTIN and BUILTINS[box.name].inspects:
                raise Unsupported(f"`{box.name}` is not a function of the values on its wires")
            elif any(wire.kind in ("record", "text") for wire in box.dom + box.cod):
                raise Unsupported(f"`{box.name}` has a record or a text wire")
            elif box.key == (Kind.BUILTIN, "stop_gradient") or (
                box.key == (Kind.BUILTIN, "convert") and box.dom == box.cod
            ):
                made = tuple(arguments)
            elif box.key == (Kind.BUILTIN, "constant"):
                made = (self.constant(dict(box.params)["value"], box.cod[0]),)
            elif not self._keeps_labels(box, arguments):
                raise Unsupported(f"`{box.name}` can make a `{box.cod[0]}` that is not a label")
            else:
                samples = [signature.variable(sample_type(box.name))] if box.random else []
                made = signature.call(derandomised(box), arguments + samples)
                if isinstance(box.recipe, Selection):
                    self.selections[box.name] = box, box.recipe
            self._measure(made, arguments)
            wires.update(zip(node.outputs, made, strict=True))
        return tuple(wires[wire] for wire in flat.outputs)

    def _keeps_labels(self, box: Box, arguments: Sequence[Term]) -> bool:
        """What holds of every label says nothing of the values between them."""
        if box.kind is not Kind.BUILTIN or box.name in ("argmax", "mix") or not any(wire.discrete for wire in box.cod):
            return True
        are_labels = all(wire.discrete for wire in box.dom)
        if box.name == "subtract":
            return box.cod[0].kind == "bit" and self.value_of(arguments[0]) == 1 and box.dom[1].discrete
        return are_labels and (box.name == "convert" or (box.name == "multiply" and box.cod[0].kind == "bit"))

    def _measure(self, made: Terms, arguments: Sequence[Term]) -> None:
        """A diagram that copies can be exponentially smaller than its term."""
        extents = [self._extents.get(id(argument), (1, 1))[:2] for argument in arguments]
        size, depth = 1 + sum(size for size, _ in extents), 1 + max((depth for _, depth in extents), default=0)
        if size > LARGEST_TERM or depth > DEEPEST_TERM:
            raise Unsupported(f"written out, it has more than {LARGEST_TERM} boxes, or {DEEPEST_TERM} in a row")
        self._extents.update(
            {id(term): (size, depth, term) for term in made if all(term is not given for given in arguments)}
        )

    def constant(self, value: object, wire: Type) -> Term:
        """However a value is written, it is one symbol."""
        if wire.concrete and isinstance(value, int | float | str | tuple):
            values = constant_values(value, wire)
            if wire.kind == "class" and sorted(values) == [0] * (wire.size - 1) + [1]:
                value = wire.labels[values.index(1)] if wire.labels else values.index(1)
            elif wire.discrete and (wire.kind == "class" or values[0] not in (0, 1)):
                raise Unsupported(f"a constant of `{wire}` is not a label")
            else:
                value = values[0] if len(set(values)) == 1 else values
        return self.signature.call(Box(Kind.BUILTIN, "constant", (), (wire,), params=(("value", value),)), ())[0]

    def value_of(self, term: Term) -> object:
        box = self.signature.box_of(term)
        return dict(box.params)["value"] if box and box.key == (Kind.BUILTIN, "constant") else None

    def sides(self, task: Task, equation: Equation) -> tuple[Terms, Terms]:
        left, _ = task.sides(equation)
        terms = self.terms(task.cone(equation))
        return terms[: len(left)], terms[len(left) :]

    def read(self, task: Task, equation: Equation) -> tuple[list[Statement], bool]:
        """Statements that are enough to meet it, and whether it can be met in no other way."""
        if equation.sign == "minimize":
            raise Unsupported("a `minimize` law is not an equation")
        if isinstance(equation, Law) and equation.weight < 0:
            raise Unsupported("a negative weight pushes its sides apart")
        if task.row_weight(equation):
            raise Unsupported("the weight of its rows may be zero")
        left, right = self.sides(task, equation)
        divergence = equation.divergence if isinstance(equation, Law) else None
        is_exact = True
        if divergence and not (equation.sign == "~~" and _only_mmd(divergence)):
            if _only_mmd(divergence) and len(left) == 1:
                return [self.alike(equation.name, left, right)], True
            marks = tuple(map(self.signature.variable, divergence.dom))
            zeros = self.zeros(self.terms(divergence, marks)[0])
            pairs = set(zip(marks[: len(left)], marks[len(left) :], strict=True))
            pairs |= {pair[::-1] for pair in pairs}
            if zeros is None or not pairs.issuperset(pair for pair, _ in zeros):
                raise Unsupported("its divergence is not known to be zero just on equal values")
            is_exact = {mark for pair, is_faithful in zeros for mark in pair if is_faithful} == set(marks)
        elif equation.sign == "~~":
            return [self.alike(equation.name, left, right)], True
        found: list[Statement] = []
        for _, case in self.cases(left + right):
            for pair in zip(case[: len(left)], case[len(left) :], strict=True):
                found += (Equal(equation.name, *parts) for parts in self._split(*pair))
        return list(dict.fromkeys(found)), is_exact

    def _split(self, left: Term, right: Term) -> list[Terms]:
        """Lemmas 2.9 and 2.10: a positive combination of energies is zero just where each compares equal values."""
        for term, other in ((left, right), (right, left)):
            zeros = self.zeros(term) if self.value_of(other) == 0 and self.signature.type_of(term).scalar else None
            if zeros and all(is_faithful for _, is_faithful in zeros):
                return [pair for pair, _ in zeros]
        return [(left, right)]

    def zeros(self, term: Term) -> list[tuple[Terms, bool]] | None:
        """If `term` is such a combination: the pairs that it compares, each with whether zero means equal."""
        for inputs, energy in self.energies:
            found: dict[int, Term] = {}
            if (
                set(variables_of([energy])) == set(inputs)
                and _matches(energy, term, found)
                and self.signature.types_of(map(found.get, inputs)) == self.signature.types_of(inputs)
            ):
                half = len(inputs) // 2
                return [
                    ((found[one], found[other]), True) for one, other in zip(inputs[:half], inputs[half:], strict=True)
                ]
        name, arguments = self.signature.builtin_of(term), () if isinstance(term, int) else term[1:]
        if name in DIVERGENCES:
            half, is_discrete = len(arguments) // 2, all(self.signature.type_of(wire).discrete for wire in arguments)
            if name in ("cross_entropy", "bce") and not is_discrete:
                return None  # It is least on equal values, but not zero there.
            return [(pair, name != "cosine") for pair in zip(arguments[:half], arguments[half:], strict=True)]
        if name == "add":
            first, second = map(self.zeros, arguments)
            return None if first is None or second is None else first + second
        orders: Mapping[str, Sequence[Terms]] = {"multiply": (arguments, arguments[::-1]), "divide": (arguments[::-1],)}
        for factor, rest in orders.get(name, ()):
            if isinstance(value := self.value_of(factor), float | int) and value > 0:
                return self.zeros(rest)
        return None

    def alike(self, name: str, left: Terms, right: Terms) -> Alike:
        if not all(map(self.signature.is_sample, variables_of(left + right))):
            raise Unsupported("it compares distributions for each value of a `forall` wire")
        return Alike(name, self.cases(left), self.cases(right))

    def cases(self, terms: Terms) -> Mixture:
        """`terms` with each `mix` decided in every way."""
        found = tuple(islice(self._cases(Fraction(1), terms), MOST_CASES + 1))
        if len(found) > MOST_CASES:
            raise Unsupported(f"its mixtures have more than {MOST_CASES} cases")
        return found

    def _cases(self, weight: Fraction, terms: Terms) -> Iterator[tuple[Fraction, Terms]]:
        signature = self.signature
        mix = next((part for part in parts_of(terms) if signature.builtin_of(part) == "mix"), None)
        if mix is None:
            yield weight, terms
            return
        box, arguments = signature.symbols[mix[0]][0], mix[1:]
        weights, width = [Fraction(str(share)) for share in dict(box.params)["weights"]], len(box.cod)
        for part, share in enumerate(weights):
            chosen = dict(zip(signature.call(box, arguments), arguments[part * width :], strict=False))
            if share:
                yield from self._cases(weight * share / sum(weights), tuple(replaced(term, chosen) for term in terms))

    def selection_facts(self, box: Box, selection: Selection) -> tuple[list[Equal], int, dict[Term, Term], Terms]:
        """What holds of a `where` source's sample, that sample, the samples behind it, and its conditions."""
        signature, sample = self.signature, self.signature.variable(sample_type(box.name))
        terms, width, count = self.terms(selection.candidates), len(box.cod), selection.conditions
        if any(signature.builtin_of(part) == "mix" for part in parts_of(terms)):
            raise Unsupported(f"`{box.name}` filters a mixture")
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
    """Whether it is one `mmd` of the two sides, perhaps joined first."""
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


def _matches(pattern: Term, term: Term, found: dict[int, Term]) -> bool:
    if isinstance(pattern, int):
        return bool(found.setdefault(pattern, term) == term)
    return (
        not isinstance(term, int)
        and pattern[0] == term[0]
        and all(map(_matches, pattern[1:], term[1:], [found] * len(term)))
    )
