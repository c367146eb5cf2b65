"""Evaluates a model's tables directly, with no solver. Nothing is `refuted` until this agrees."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import product

from lossloom.compiler.reason.labels import draws_labels, label_count
from lossloom.compiler.reason.statements import Equal, Mixture, Statement
from lossloom.compiler.reason.terms import Term, Terms, variables_of
from lossloom.compiler.reason.universe import Sizes, Universe
from lossloom.compiler.types import IMAGE_KIND, Type

Value = int | Fraction
Row = tuple[Value, ...]
_BUILTINS: Mapping[str, Callable[..., Value]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "mse": lambda a, b: (a - b) ** 2,
    "l1": lambda a, b: abs(a - b),
    "convert": lambda a: a,
}


class Countermodel:
    """A finite model in which the premises hold and the goal fails.

    `tables` holds the cells that the premises and the goal read. Any other cell may hold anything.
    """

    def __init__(
        self,
        universe: Universe,
        sizes: Sizes,
        goal: Statement,
        lookup: Callable[[int, Row], Value],
        witness: Mapping[int, Value],
    ) -> None:
        self.universe, self.sizes, self.goal, self.witness = universe, sizes, goal, witness
        self._signature, self._lookup = universe.signature, lookup
        self.tables: dict[int, dict[Row, Value]] = defaultdict(dict)

    def value(self, term: Term, values: Mapping[int, Value]) -> Value:
        if isinstance(term, int):
            return values[term]
        name = self._signature.builtin_of(term)
        arguments = tuple(self.value(argument, values) for argument in term[1:])
        if name == "constant":
            is_number = self._signature.type_of(term) in self.universe.numeric
            return Fraction(str(self._signature.value_of(term))) if is_number else self.universe.element(term)
        if name == "argmax":
            return arguments[0] if arguments[0] < label_count(self._signature.type_of(term)) else 0
        if name:
            return _BUILTINS[name](*arguments)
        table = self.tables[term[0]]
        if arguments not in table:
            table[arguments] = self._lookup(term[0], arguments)
        return table[arguments]

    def _rows(self, types: Sequence[Type]) -> Iterator[Row]:
        return product(*(range(self.sizes[wire]) for wire in types))

    def outcomes(self, terms: Terms) -> list[Row]:
        """The terms' values under each assignment to their variables."""
        variables = variables_of(terms)
        rows = self._rows(self._signature.types_of(variables))
        assignments = (dict(zip(variables, row, strict=True)) for row in rows)
        return [tuple(self.value(term, values) for term in terms) for values in assignments]

    def distribution(self, side: Mixture) -> dict[Row, Fraction]:
        masses: dict[Row, Fraction] = defaultdict(Fraction)
        for weight, case in side:
            outcomes = self.outcomes(case)
            for outcome in outcomes:
                masses[outcome] += weight / len(outcomes)
        return masses

    def _holds(self, statement: Statement) -> bool:
        if isinstance(statement, Equal):
            return all(left == right for left, right in self.outcomes((statement.left, statement.right)))
        return self.distribution(statement.left) == self.distribution(statement.right)

    def is_valid(self) -> bool:
        """Whether every premise holds, and the goal fails."""
        theory, goal = self.universe.theory, self.goal
        # Every check runs, even after one fails, since evaluation fills `tables`.
        checks = [self._holds(statement) for statement in theory.statements]
        checks += [
            set(self.outcomes(terms)).issuperset(self.universe.covered(terms, self.sizes))
            for terms in self.universe.covers
        ]
        # A `positive` diagram is zero on equal inputs, and above zero on any others.
        for inputs, energy in theory.translator.energies:
            half = len(inputs) // 2
            for *arguments, distance in self.outcomes((*inputs, energy)):
                are_equal = arguments[:half] == arguments[half:]
                checks.append(distance == 0 if are_equal else distance > 0)
        # A `where` source can draw every candidate that meets its conditions.
        for origins, conditions in theory.filters():
            drawn = set(self.outcomes(tuple(origins.values())))
            for row in self.outcomes((*origins, *conditions)):
                candidate, sides = row[: len(origins)], row[len(origins) :]
                if sides[::2] == sides[1::2]:
                    checks.append(candidate in drawn)
        if isinstance(goal, Equal):
            checks.append(self.value(goal.left, self.witness) != self.value(goal.right, self.witness))
        else:
            checks.append(not self._holds(goal))
        for symbol, table in self.tables.items():
            box, output = self._signature.symbols[symbol]
            if draws_labels(box) and box.cod[output].discrete:
                checks += [value < label_count(box.cod[output]) for value in table.values()]
            wire = self._signature.type_of((symbol,))
            if wire.kind == IMAGE_KIND and wire in self.universe.numeric:
                checks += [0 <= value <= 1 for value in table.values()]
        return all(checks)
