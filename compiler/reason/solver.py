"""Asks z3 for a model of given sizes in which the premises hold and a goal fails."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import product

import z3

from lossloom.compiler.reason.labels import draws_labels, label_count
from lossloom.compiler.reason.statements import Alike, Equal, Mixture, Statement
from lossloom.compiler.reason.terms import Term, Terms, variables_of
from lossloom.compiler.reason.universe import NUMERIC, Sizes, Universe, terms_of
from lossloom.compiler.types import IMAGE_KIND, Type

# The number of an element of a finite type, or a real number.
Value = int | Fraction
Lookup = Callable[[int, tuple[Value, ...]], Value]
MAX_INSTANCES = 40_000
_FORMULAS = {
    "add": "(+ {0} {1})", "subtract": "(- {0} {1})", "multiply": "(* {0} {1})", "convert": "{0}",
    "mse": "(* (- {0} {1}) (- {0} {1}))", "l1": "(ite (< {0} {1}) (- {1} {0}) (- {0} {1}))",
}  # fmt: skip


class TooLarge(Exception):
    """The encoding would need more than `MAX_INSTANCES` instances of the premises."""


def find_model(
    universe: Universe, sizes: Sizes, goal: Statement, seconds: float
) -> tuple[Lookup, dict[int, Value]] | bool:
    """Asks z3 for a countermodel.

    Returns its tables and the values of the goal's variables, or True if there is none, or False if time ran out.
    """
    encoding = _Encoding(universe, sizes)
    encoding.assert_premises()
    witnesses = encoding.assert_negation(goal)
    context = z3.Context()
    solver = z3.SimpleSolver(ctx=context)
    solver.set(timeout=max(1, int(1000 * seconds)))
    solver.from_string("\n".join(encoding.lines))
    if (answer := solver.check()) != z3.sat:
        return bool(answer == z3.unsat)
    model = solver.model()

    def sort(wire: Type) -> z3.SortRef:
        return z3.RealSort(context) if wire in universe.numeric else z3.DeclareSort(encoding.sorts[wire], context)

    def to_z3(value: Value, wire: Type) -> z3.ExprRef:
        if wire in universe.numeric:
            return z3.RealVal(str(value), context)
        return z3.Const(encoding.elements[wire][int(value)], sort(wire))

    def from_z3(expression: z3.ExprRef, wire: Type) -> Value:
        evaluated = model.eval(expression, model_completion=True)
        if wire in universe.numeric:
            rational = evaluated if z3.is_rational_value(evaluated) else evaluated.approx(20)
            return Fraction(rational.as_fraction())
        elements = (model.eval(to_z3(number, wire), model_completion=True) for number in range(sizes[wire]))
        return next((number for number, element in enumerate(elements) if element.eq(evaluated)), 0)

    def lookup(symbol: int, arguments: tuple[Value, ...]) -> Value:
        box, output = universe.signature.symbols[symbol]
        function = z3.Function(f"f{symbol}", *map(sort, box.dom), sort(box.cod[output]))
        return from_z3(function(*map(to_z3, arguments, box.dom)), box.cod[output])

    variables = universe.signature.variables
    return lookup, {
        variable: from_z3(z3.Const(name, sort(variables[variable])), variables[variable])
        for variable, name in witnesses.items()
    }


def _all(parts: Sequence[str]) -> str:
    return f"(and true {' '.join(parts)})"


def _any(parts: Sequence[str]) -> str:
    return f"(or false {' '.join(parts)})"


def _same(left: Sequence[str], right: Sequence[str]) -> str:
    return _all([f"(= {one} {other})" for one, other in zip(left, right, strict=True)])


def _real(value: Fraction) -> str:
    return f"(/ (- {max(value.numerator, 0)}.0 {max(-value.numerator, 0)}.0) {value.denominator}.0)"


class _Encoding:
    """SMT-LIB text with no quantifiers: every premise is written out for every value of its variables."""

    def __init__(self, universe: Universe, sizes: Sizes) -> None:
        self._universe, self._signature, self._sizes = universe, universe.signature, sizes
        self.sorts = {wire: f"T{number}" for number, wire in enumerate(sizes)}
        self.elements = {
            wire: [f"{sort}e{number}" for number in range(sizes[wire])] for wire, sort in self.sorts.items()
        }
        self.lines: list[str] = []
        self._instances = 0
        for wire, sort in self.sorts.items():
            self.lines += [
                f"(declare-sort {sort} 0)",
                *(f"(declare-const {name} {sort})" for name in self.elements[wire]),
            ]
            if sizes[wire] > 1:
                self.lines.append(f"(assert (distinct {' '.join(self.elements[wire])}))")
        uninterpreted = [symbol for symbol in universe.symbols if not self._signature.builtin_of((symbol,))]
        for symbol in uninterpreted:
            box, output = self._signature.symbols[symbol]
            self.lines.append(
                f"(declare-fun f{symbol} ({' '.join(map(self._sort, box.dom))}) {self._sort(box.cod[output])})"
            )
        self._bounded: set[str] = set()
        for symbol in uninterpreted:
            box, output = self._signature.symbols[symbol]
            wire = box.cod[output]
            choices = label_count(wire) if wire.discrete and draws_labels(box) else None
            if universe.numeric.isdisjoint(box.dom):
                for arguments in self._assignments(box.dom):
                    self._bound(f"(f{symbol} {' '.join(arguments)})" if arguments else f"f{symbol}", wire, choices)

    def _sort(self, wire: Type) -> str:
        return "Real" if wire in self._universe.numeric else self.sorts[wire]

    def _assignments(self, types: Sequence[Type]) -> Iterator[tuple[str, ...]]:
        self._count(math.prod(self._sizes[wire] for wire in types))
        return product(*(self.elements[wire] for wire in types))

    def _bound(self, text: str, wire: Type, choices: int | None = None) -> None:
        """Asserts, once, that `text` is among its type's first `choices` elements, or in [0, 1] for an image."""
        if text not in self._bounded and wire not in self._universe.numeric:
            self.lines.append(f"(assert {_any([f'(= {text} {name})' for name in self.elements[wire][:choices]])})")
        elif text not in self._bounded and wire.kind == IMAGE_KIND:
            self.lines.append(f"(assert (<= 0.0 {text} 1.0))")
        self._bounded.add(text)

    def _template(self, term: Term, slots: Mapping[int, int], unbounded: list[tuple[str, Type]]) -> str:
        """The term as SMT-LIB text, with `{n}` for each variable.

        `unbounded` collects the calls on real numbers, whose results still need `_bound`.
        """
        if isinstance(term, int):
            return f"{{{slots[term]}}}"
        universe, name, wire = self._universe, self._signature.builtin_of(term), self._signature.type_of(term)
        arguments = [self._template(argument, slots, unbounded) for argument in term[1:]]
        if name == "constant":
            value = self._signature.value_of(term)
            return (
                _real(Fraction(str(value))) if wire in universe.numeric else self.elements[wire][universe.element(term)]
            )
        if name == "argmax":
            first, soft = self.elements[wire][0], self.elements[wire][label_count(wire) :]
            return f"(let ((p {arguments[0]})) (ite (= p {soft[0]}) {first} p))" if soft else arguments[0]
        if name:
            assert name in NUMERIC
            return _FORMULAS[name].format(*arguments)
        text = f"(f{term[0]} {' '.join(arguments)})" if arguments else f"f{term[0]}"
        if not universe.numeric.isdisjoint(self._signature.types_of(term[1:])):
            unbounded.append((text, wire))
        return text

    def _ground(self, terms: Terms, choices: Iterator[tuple[str, ...]] | None = None) -> Iterator[list[str]]:
        """The terms as text, for each assignment to their variables, or for each of `choices`."""
        variables, unbounded = variables_of(terms), list[tuple[str, Type]]()
        slots = {variable: slot for slot, variable in enumerate(variables)}
        templates = [self._template(term, slots, unbounded) for term in terms]
        for values in choices or self._assignments(self._signature.types_of(variables)):
            for text, wire in unbounded:
                self._bound(text.format(*values), wire)
            yield [template.format(*values) for template in templates]

    def assert_premises(self) -> None:
        universe, theory = self._universe, self._universe.theory
        for statement in theory.statements:
            if isinstance(statement, Equal):
                self.lines += [
                    f"(assert (= {left} {right}))" for left, right in list(self._ground(terms_of(statement)))
                ]
            else:
                self.lines.append(f"(assert {self._alike(statement)})")
        for terms in universe.covers:
            drawn = list(self._ground(terms))
            types = self._signature.types_of(terms)
            for numbers in universe.covered(terms, self._sizes):
                self._count(1 + len(drawn))
                values = [self.elements[wire][number] for wire, number in zip(types, numbers, strict=True)]
                self.lines.append(f"(assert {_any([_same(outcome, values) for outcome in drawn])})")
        for inputs, energy in theory.translator.energies:
            half = len(inputs) // 2
            for *arguments, distance in list(self._ground((*inputs, energy))):
                relation = "=" if arguments[:half] == arguments[half:] else ">"
                self.lines.append(f"(assert ({relation} {distance} 0.0))")
        for origins, conditions in theory.filters():
            kept, count = list(self._ground(tuple(origins.values()))), len(origins)
            for row in list(self._ground((*origins, *conditions))):
                is_kept = _any([_same(origin, row[:count]) for origin in kept])
                self.lines.append(f"(assert (=> {_same(row[count::2], row[count + 1 :: 2])} {is_kept}))")

    def _count(self, instances: int) -> None:
        self._instances += instances
        if self._instances > MAX_INSTANCES:
            raise TooLarge

    def _outcomes(self, side: Mixture) -> list[tuple[Fraction, list[str]]]:
        rows = [(weight, list(self._ground(case))) for weight, case in side]
        return [(weight / len(outcomes), outcome) for weight, outcomes in rows for outcome in outcomes]

    def _alike(self, statement: Alike) -> str:
        """Each outcome of the left side has the same mass on both. Samples are equally likely."""
        left, right = self._outcomes(statement.left), self._outcomes(statement.right)
        self._count(len(left) * (len(left) + len(right)))

        def mass(side: list[tuple[Fraction, list[str]]], value: list[str]) -> str:
            terms = (f"(ite {_same(outcome, value)} {_real(weight)} 0.0)" for weight, outcome in side)
            return f"(+ 0.0 {' '.join(terms)})"

        return _all([f"(= {mass(left, value)} {mass(right, value)})" for _, value in left])

    def assert_negation(self, goal: Statement) -> dict[int, str]:
        """Asserts that the goal fails. For an equation, returns the name of each variable's constant."""
        if isinstance(goal, Alike):
            self.lines.append(f"(assert (not {self._alike(goal)}))")
            return {}
        names, earlier = {}, dict[Type, int]()
        for variable in variables_of(terms_of(goal)):
            wire = self._signature.variables[variable]
            names[variable] = f"w{variable}"
            self.lines.append(f"(declare-const w{variable} {self._sort(wire)})")
            earlier[wire] = earlier.get(wire, len(self._universe.constants.get(wire, ()))) + 1
            # The elements that nothing names are interchangeable, so the k-th witness can be among the first k.
            self._bound(names[variable], wire, None if wire.discrete else earlier[wire])
        ((left, right),) = list(self._ground(terms_of(goal), iter([tuple(names.values())])))
        self.lines.append(f"(assert (not (= {left} {right})))")
        return names
