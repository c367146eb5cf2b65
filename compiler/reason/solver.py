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
MOST_INSTANCES = 40_000
_FORMULAS = {
    "add": "(+ {0} {1})", "subtract": "(- {0} {1})", "multiply": "(* {0} {1})", "convert": "{0}",
    "mse": "(* (- {0} {1}) (- {0} {1}))", "l1": "(ite (< {0} {1}) (- {1} {0}) (- {0} {1}))",
}  # fmt: skip


class TooLarge(Exception):
    pass


def find_model(
    universe: Universe, sizes: Sizes, goal: Statement, seconds: float
) -> tuple[Lookup, dict[int, Value]] | bool:
    """Asks z3 for a countermodel.

    Its tables, and the values of the goal's variables. Else True if there is none, and False if time ran out.
    """
    encoding = _Encoding(universe, sizes)
    encoding.premises()
    witnesses = encoding.deny(goal)
    context = z3.Context()
    solver = z3.SimpleSolver(ctx=context)
    solver.set(timeout=max(1, int(1000 * seconds)))
    solver.from_string("\n".join(encoding.lines))
    if (answer := solver.check()) != z3.sat:
        return bool(answer == z3.unsat)
    model = solver.model()

    def sort(wire: Type) -> z3.SortRef:
        return z3.RealSort(context) if wire in universe.numeric else z3.DeclareSort(encoding.sorts[wire], context)

    def written(value: Value, wire: Type) -> z3.ExprRef:
        return (
            z3.RealVal(str(value), context)
            if wire in universe.numeric
            else z3.Const(encoding.elements[wire][int(value)], sort(wire))
        )

    def read(expression: z3.ExprRef, wire: Type) -> Value:
        evaluated = model.eval(expression, model_completion=True)
        if wire in universe.numeric:
            return Fraction((evaluated if z3.is_rational_value(evaluated) else evaluated.approx(20)).as_fraction())
        elements = (model.eval(written(number, wire), model_completion=True) for number in range(sizes[wire]))
        return next((number for number, element in enumerate(elements) if element.eq(evaluated)), 0)

    def lookup(symbol: int, arguments: tuple[Value, ...]) -> Value:
        box, output = universe.signature.symbols[symbol]
        function = z3.Function(f"f{symbol}", *map(sort, box.dom), sort(box.cod[output]))
        return read(function(*map(written, arguments, box.dom)), box.cod[output])

    variables = universe.signature.variables
    return lookup, {
        variable: read(z3.Const(name, sort(variables[variable])), variables[variable])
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
        self._open = [symbol for symbol in universe.symbols if not self._signature.builtin_of((symbol,))]
        for symbol in self._open:
            box, output = self._signature.symbols[symbol]
            self.lines.append(
                f"(declare-fun f{symbol} ({' '.join(map(self._sort, box.dom))}) {self._sort(box.cod[output])})"
            )
        self._bounded: set[str] = set()
        for symbol in self._open:
            box, output = self._signature.symbols[symbol]
            wire = box.cod[output]
            choices = label_count(wire) if wire.discrete and draws_labels(box) else None
            if universe.numeric.isdisjoint(box.dom):
                for arguments in self._every(box.dom):
                    self._bound(f"(f{symbol} {' '.join(arguments)})" if arguments else f"f{symbol}", wire, choices)

    def _sort(self, wire: Type) -> str:
        return "Real" if wire in self._universe.numeric else self.sorts[wire]

    def _every(self, types: Sequence[Type]) -> Iterator[tuple[str, ...]]:
        self._instances += math.prod(self._sizes[wire] for wire in types)
        if self._instances > MOST_INSTANCES:
            raise TooLarge
        return product(*(self.elements[wire] for wire in types))

    def _bound(self, text: str, wire: Type, choices: int | None = None) -> None:
        if text not in self._bounded and wire not in self._universe.numeric:
            self.lines.append(f"(assert {_any([f'(= {text} {name})' for name in self.elements[wire][:choices]])})")
        elif text not in self._bounded and wire.kind == IMAGE_KIND:
            self.lines.append(f"(assert (<= 0.0 {text} 1.0))")
        self._bounded.add(text)

    def _template(self, term: Term, slots: Mapping[int, int], loose: list[tuple[str, Type]]) -> str:
        """With `{n}` for each variable. `loose` collects the calls on numbers, which no table's cell has bounded."""
        if isinstance(term, int):
            return f"{{{slots[term]}}}"
        universe, name, wire = self._universe, self._signature.builtin_of(term), self._signature.type_of(term)
        arguments = [self._template(argument, slots, loose) for argument in term[1:]]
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
            loose.append((text, wire))
        return text

    def _at(self, terms: Terms, choices: Iterator[tuple[str, ...]] | None = None) -> Iterator[list[str]]:
        """The terms at each value of their variables, or at the given ones."""
        variables, loose = variables_of(terms), list[tuple[str, Type]]()
        templates = [
            self._template(term, {variable: at for at, variable in enumerate(variables)}, loose) for term in terms
        ]
        for values in choices or self._every(self._signature.types_of(variables)):
            for text, wire in loose:
                self._bound(text.format(*values), wire)
            yield [template.format(*values) for template in templates]

    def premises(self) -> None:
        universe, theory = self._universe, self._universe.theory
        for statement in theory.statements:
            if isinstance(statement, Equal):
                self.lines += [f"(assert (= {left} {right}))" for left, right in list(self._at(terms_of(statement)))]
            else:
                self.lines.append(f"(assert {self._alike(statement)})")
        for terms in universe.covers:
            drawn = list(self._at(terms))
            types = self._signature.types_of(terms)
            for numbers in universe.covered(terms, self._sizes):
                self._count(1 + len(drawn))
                values = [self.elements[wire][number] for wire, number in zip(types, numbers, strict=True)]
                self.lines.append(f"(assert {_any([_same(outcome, values) for outcome in drawn])})")
        for inputs, energy in theory.translator.energies:
            for *given, value in list(self._at((*inputs, energy))):
                self.lines.append(
                    f"(assert ({'=' if given[: len(given) // 2] == given[len(given) // 2 :] else '>'} {value} 0.0))"
                )
        for origins, conditions in theory.filters():
            kept, count = list(self._at(tuple(origins.values()))), len(origins)
            for row in list(self._at((*origins, *conditions))):
                is_kept = _any([_same(origin, row[:count]) for origin in kept])
                self.lines.append(f"(assert (=> {_same(row[count::2], row[count + 1 :: 2])} {is_kept}))")

    def _count(self, instances: int) -> None:
        self._instances += instances
        if self._instances > MOST_INSTANCES:
            raise TooLarge

    def _outcomes(self, side: Mixture) -> list[tuple[Fraction, list[str]]]:
        rows = [(weight, list(self._at(case))) for weight, case in side]
        return [(weight / len(outcomes), outcome) for weight, outcomes in rows for outcome in outcomes]

    def _alike(self, statement: Alike) -> str:
        """Each outcome of the left side has the same mass on both. Samples are equally likely."""
        left, right = self._outcomes(statement.left), self._outcomes(statement.right)
        self._count(len(left) * (len(left) + len(right)))

        def mass(side: list[tuple[Fraction, list[str]]], value: list[str]) -> str:
            return (
                f"(+ 0.0 {' '.join(f'(ite {_same(outcome, value)} {_real(weight)} 0.0)' for weight, outcome in side)})"
            )

        return _all([f"(= {mass(left, value)} {mass(right, value)})" for _, value in left])

    def deny(self, goal: Statement) -> dict[int, str]:
        """Returns the name of the constant for each variable at which an equation fails."""
        if isinstance(goal, Alike):
            self.lines.append(f"(assert (not {self._alike(goal)}))")
            return {}
        names, earlier = {}, dict[Type, int]()
        for variable in variables_of(terms_of(goal)):
            wire, names[variable] = self._signature.variables[variable], f"w{variable}"
            self.lines.append(f"(declare-const w{variable} {self._sort(wire)})")
            earlier[wire] = earlier.get(wire, len(self._universe.constants.get(wire, ()))) + 1
            # The elements that nothing names are interchangeable, so the k-th witness can be among the first k.
            self._bound(names[variable], wire, None if wire.discrete else earlier[wire])
        ((left, right),) = list(self._at(terms_of(goal), iter([tuple(names.values())])))
        self.lines.append(f"(assert (not (= {left} {right})))")
        return names
