"""Decides how each type of a problem can be modelled finitely, so that a countermodel also holds for the real types."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from lossloom.compiler.graph.diagram import Box, Kind, Selection
from lossloom.compiler.reason.labels import draws_labels, is_label, label_count
from lossloom.compiler.reason.statements import Alike, Equal, Statement, Unsupported
from lossloom.compiler.reason.terms import Term, Terms, parts_of, variables_of
from lossloom.compiler.reason.theory import Theory
from lossloom.compiler.types import Type
from lossloom.compiler.words import PROCESSES, source_record

NUMERIC = frozenset({"add", "subtract", "multiply", "convert", "mse", "l1"})
Sizes = Mapping[Type, int]
_LARGEST_SIZE, _MAX_LABELS = 8, 64


def terms_of(statement: Statement) -> Terms:
    if isinstance(statement, Equal):
        return statement.left, statement.right
    return tuple(term for _, case in statement.left + statement.right for term in case)


class Universe:
    """The finite sets of values that stand for a problem's types.

    An abstract type has any finite size. A class or a bit has its labels, and perhaps one soft value after them,
    whose likeliest label is the first.

    A real or image type that meets arithmetic is `numeric`: a value is a number, standing for a vector filled with it.
    Any other has a few chosen values, and each box first rounds its inputs to one of them.
    """

    def __init__(self, theory: Theory, goals: Sequence[Statement]) -> None:
        if theory.omitted:
            raise Unsupported(theory.omitted[0])
        self.theory, self.signature, self.goals = theory, theory.signature, goals
        signature, translator = self.signature, theory.translator
        roots = [term for statement in (*theory.statements, *goals) for term in terms_of(statement)]
        roots += [term for _, terms in theory.covers for term in terms] + [energy for _, energy in translator.energies]
        roots += [origin for _, origins, _ in theory.origins for origin in origins.values()]
        self.parts = list(dict.fromkeys(parts_of(roots)))
        self.symbols = list(dict.fromkeys(part[0] for part in self.parts if not isinstance(part, int)))
        boxes = list(dict.fromkeys(signature.symbols[symbol][0] for symbol in self.symbols))
        self.numeric = {signature.type_of(energy) for _, energy in translator.energies}
        for box in boxes:
            self._admit(box)
        self.constants: dict[Type, list[Term]] = {}
        for part in self.parts:
            if signature.value_of(part) is not None:
                self._admit_constant(part)
        self.types = [wire for wire in dict.fromkeys(signature.types_of(self.parts)) if wire not in self.numeric]
        self.covers = [terms for _, terms in theory.covers]
        # The sample types of sources that draw every value equally often.
        self.even: set[Type] = set()
        for box in boxes:
            self._admit_provider(box)
        covered_types = [wire for terms in self.covers for wire in signature.types_of(terms)]
        self.types = list(dict.fromkeys(self.types + covered_types))
        self._check_infinite()

    def _admit(self, box: Box) -> None:
        """Refuses a built-in box that has no finite model, and marks the types of arithmetic as numeric."""
        if box.kind is not Kind.BUILTIN or box.name == "constant" or (box.name == "argmax" and box.cod[0].discrete):
            return
        if box.name not in NUMERIC or len(box.dom) > 2 or not all(wire.kind.is_numeric for wire in box.dom + box.cod):
            raise Unsupported(f"`{box.name}` on `{box.dom[0]}` has no finite model here")
        self.numeric.update(box.dom + box.cod)

    def _admit_constant(self, term: Term) -> None:
        wire, value = self.signature.type_of(term), self.signature.value_of(term)
        allowed = int | float if wire in self.numeric else int | float | tuple | str
        if not (is_label(self.signature, term) if wire.discrete else isinstance(value, allowed)):
            raise Unsupported(f"a constant of `{wire}` has no finite model here")
        self.constants.setdefault(wire, []).append(term)

    def _admit_provider(self, box: Box) -> None:
        """Records what a box's provider is known to draw, or refuses one that has no finite model.

        A built-in source draws every label, and `uniform` and `normal` every value.
        """
        is_particular = box.kind is Kind.PROCESS and box.provider and not PROCESSES[box.provider].arbitrary
        if is_particular or (isinstance(box.spec, Selection) and not box.spec.conditions):
            raise Unsupported(f"`{box.name}` has no finite model here")
        covers = source_record(box).covers
        if not covers:
            return
        outputs = self.signature.call(box, [self.signature.variable(box.dom[0])])
        if covers == "values":
            self.covers.append(outputs)
            self.even.add(box.dom[0])
        else:
            self.covers.append(tuple(term for term in outputs if self.signature.type_of(term).discrete))
        self.symbols += [term[0] for term in self.covers[-1] if term[0] not in self.symbols]

    def _check_infinite(self) -> None:
        """Refuses a premise that ranges over a whole infinite type and could notice the rounding."""
        signature, theory = self.signature, self.theory

        def is_infinite(term: Term) -> bool:
            wire = signature.type_of(term)
            return wire.concrete and not wire.discrete

        if any(wire.discrete and wire.size > _MAX_LABELS for wire in self.types):
            raise Unsupported(f"a class has more than {_MAX_LABELS} labels")
        covered = [term for terms in self.covers for term in terms if is_infinite(term)]
        free = [
            variable
            for statement in theory.statements
            for variable in variables_of(terms_of(statement))
            if is_infinite(variable)
        ]
        free += [variable for terms in self.covers for variable in variables_of(terms) if is_infinite(variable)]
        sources = {term[0] for term in covered if (box := signature.box_of(term)) and box.role is Kind.SOURCE}
        sides = [
            side
            for statement in theory.statements
            if isinstance(statement, Equal)
            for side in (statement.left, statement.right)
        ]
        has_alike = any(isinstance(statement, Alike) for statement in (*theory.statements, *self.goals))
        energies = theory.translator.energies
        if (
            any(signature.type_of(term) in self.numeric for term in covered + free)
            or any(isinstance(term, int) or term[0] not in sources for term in covered)
            or any(side in free or (not isinstance(side, int) and side[0] in sources) for side in sides)
            or (covered and (has_alike or theory.origins))
            or ((covered or free) and energies)
        ):
            raise Unsupported("a premise ranges over all real values, which no finite model can")
        for inputs, energy in energies:
            box = signature.box_of(energy)
            is_opaque = box is not None and box.kind is not Kind.BUILTIN and energy[1:] == inputs
            if any(wire in self.numeric or (wire.concrete and not is_opaque) for wire in signature.types_of(inputs)):
                raise Unsupported("`positive` ranges over all real values, which no finite model can")
        if has_alike and theory.origins:
            raise Unsupported("the distribution of a `where` source has no finite model here")

    def sizes(self) -> Iterator[Sizes]:
        """Each choice of sizes, small ones first: with labels alone, and then with soft values too."""
        outputs = (self.signature.symbols[symbol] for symbol in self.symbols)
        output_types = (
            box.cod[output] for box, output in outputs if box.kind is not Kind.BUILTIN and not draws_labels(box)
        )
        softened = {wire: label_count(wire) + 1 for wire in output_types if wire.discrete and label_count(wire) > 1}
        for sizes in self._hard_sizes():
            yield sizes
            if softened:
                yield {**sizes, **softened}

    def _hard_sizes(self) -> Iterator[Sizes]:
        """Each choice of sizes without soft values. All sample types share one size, unless they must cover a type."""
        free = [wire for wire in self.types if not wire.discrete and not wire.kind.is_sample]
        samples = [wire for wire in self.types if wire.kind.is_sample]
        axes = len(free) + 1 if samples else len(free)
        for largest in range(1, _LARGEST_SIZE + 1):
            # With many types, trying every mixture of sizes would take too long.
            choices = product(range(1, largest + 1), repeat=axes) if axes <= 5 else [(largest,) * axes]
            for chosen in sorted((choice for choice in choices if max(choice, default=1) == largest), key=sum):
                sizes = {wire: label_count(wire) for wire in self.types if wire.discrete}
                sizes.update(zip(free, chosen, strict=False))
                sizes |= {wire: 1 if wire in self.even else chosen[-1] for wire in samples}
                for terms in self.covers:
                    samples_drawn = filter(self.signature.is_sample, variables_of(terms))
                    drawn = self.signature.types_of(samples_drawn)
                    if len(drawn) == 1:
                        row_count = math.prod(sizes[wire] for wire in self.signature.types_of(terms))
                        sizes[drawn[0]] = max(sizes[drawn[0]], row_count)
                is_even = all(
                    sizes[wire] == math.prod(sizes[output] for output in box.cod)
                    for box, _ in map(self.signature.symbols.__getitem__, self.symbols)
                    for wire in box.dom[:1]
                    if box.kind is Kind.SOURCE and wire in self.even
                )
                if is_even and all(len(self.constants.get(wire, ())) <= sizes[wire] for wire in free):
                    yield sizes

    def covered(self, terms: Terms, sizes: Sizes) -> Iterator[tuple[int, ...]]:
        """The rows that a source must be able to draw to cover its type. A soft value is not among them."""
        types = self.signature.types_of(terms)
        return product(*(range(label_count(wire) if wire.discrete else sizes[wire]) for wire in types))

    def element(self, constant: Term) -> int:
        """The number of the value that a constant of a finite type names."""
        wire, value = self.signature.type_of(constant), self.signature.value_of(constant)
        if not wire.discrete:
            return self.constants[wire].index(constant)
        return wire.labels.index(value) if isinstance(value, str) else int(value)  # type: ignore[call-overload]
