"""Diagrams as first-order terms.

Randomness is pushed into variables: a draw is `data(v)` and a random call is `f(x, w)`, where `v` and `w` range over
samples. Two calls are then two variables, one sample copied is one variable twice, and every symbol is a function.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lossloom.compiler.graph.diagram import Box, Builder, Diagram, Kind
from lossloom.compiler.types import SAMPLE_KIND, Type, Types

# A variable is a number. Anything else is a tuple of a symbol's number and its arguments.
Term = Any
Terms = tuple[Term, ...]
Path = tuple[int, ...]


def sample_type(name: str) -> Type:
    return Type(f"sample of {name}", SAMPLE_KIND)


def derandomised(box: Box) -> Box:
    """The box as a function of one more input, its sample."""
    return replace(box, dom=(*box.dom, sample_type(box.name)), random=False) if box.random else box


class Signature:
    """Numbers the symbols, each one output of a box, and the variables, each with its type."""

    def __init__(self) -> None:
        self.symbols: list[tuple[Box, int]] = []
        self.variables: list[Type] = []
        self.names: list[str] = []
        self._numbers: dict[tuple[Box, int], int] = {}

    def symbol(self, box: Box, output: int = 0) -> int:
        if (box, output) not in self._numbers:
            self._numbers[box, output] = len(self.symbols)
            self.symbols.append((box, output))
        return self._numbers[box, output]

    def call(self, box: Box, arguments: Iterable[Term]) -> Terms:
        given = tuple(arguments)
        return tuple((self.symbol(box, output), *given) for output in range(len(box.cod)))

    def variable(self, wire: Type, name: str = "") -> int:
        self.variables.append(wire)
        self.names.append(name)
        return len(self.variables) - 1

    def box_of(self, term: Term) -> Box | None:
        return None if isinstance(term, int) else self.symbols[term[0]][0]

    def builtin_of(self, term: Term) -> str:
        box = self.box_of(term)
        return box.name if box and box.kind is Kind.BUILTIN else ""

    def value_of(self, term: Term) -> object:
        """The value of a constant. Any other term has None."""
        box = self.box_of(term)
        return dict(box.params)["value"] if box and box.key == (Kind.BUILTIN, "constant") else None

    def type_of(self, term: Term) -> Type:
        if isinstance(term, int):
            return self.variables[term]
        box, output = self.symbols[int(term[0])]
        return box.cod[output]

    def is_sample(self, term: Term) -> bool:
        return self.type_of(term).kind.is_sample

    def diagram(self, terms: Sequence[Term], inputs: Sequence[int] = ()) -> Diagram:
        """A diagram from the variables, `inputs` first, to `terms`. Equal calls are one box."""
        variables = list(dict.fromkeys([*inputs, *variables_of(terms)]))
        builder = Builder(tuple(self.variables[variable] for variable in variables))
        calls: dict[tuple[Box, tuple[int, ...]], tuple[int, ...]] = {}
        wires: dict[Term, int] = dict(zip(variables, builder.inputs, strict=True))

        def wire(term: Term) -> int:
            if term not in wires:
                box, output = self.symbols[term[0]]
                call = box, tuple(map(wire, term[1:]))
                if call not in calls:
                    calls[call] = builder.add(*call)
                wires[term] = calls[call][output]
            return wires[term]

        return builder.finish(list(map(wire, terms)))

    def types_of(self, terms: Iterable[Term]) -> Types:
        return tuple(map(self.type_of, terms))


def subterms(term: Term, path: Path = ()) -> Iterator[tuple[Path, Term]]:
    """Each subterm with its path, outermost first."""
    yield path, term
    if not isinstance(term, int):
        for position in range(1, len(term)):
            yield from subterms(term[position], (*path, position))


def parts_of(terms: Iterable[Term]) -> Iterator[Term]:
    return (part for term in terms for _, part in subterms(term))


def variables_of(terms: Iterable[Term]) -> list[int]:
    return list(dict.fromkeys(part for part in parts_of(terms) if isinstance(part, int)))


def replaced(term: Term, table: Mapping[Term, Term]) -> Term:
    """The term with each outermost subterm that is in `table` replaced."""
    if term in table:
        return table[term]
    return term if isinstance(term, int) else (term[0], *[replaced(argument, table) for argument in term[1:]])


def put_at(term: Term, path: Path, new: Term) -> Term:
    """The term with `new` in place of the subterm at `path`."""
    if not path:
        return new
    return (*term[: path[0]], put_at(term[path[0]], path[1:], new), *term[path[0] + 1 :])
