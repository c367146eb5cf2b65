"""Searches for witnesses: diagrams that fill a claim's open holes so that it holds. The smallest come first."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice, product

from lossloom.compiler.graph.diagram import Box, BoxKey, Diagram, Kind
from lossloom.compiler.reason.rewriting import instance
from lossloom.compiler.reason.statements import Alike, Equal, Statement
from lossloom.compiler.reason.terms import Signature, Term, Terms, parts_of
from lossloom.compiler.reason.theory import Theory
from lossloom.compiler.reason.universe import terms_of
from lossloom.compiler.types import Type

LARGEST_WITNESS = 5  # In boxes.
_MAX_OF_A_SIZE = 300  # Candidate terms of one size with the same outermost symbol.
# The symbol of a hole's output -> the hole's input variables, and the term in them that fills it.
Filling = Mapping[int, tuple[Terms, Term]]


def find_witnesses(
    theory: Theory,
    holes: Sequence[Box],
    goals: Sequence[Statement],
    holds: Callable[[Statement], bool],
    deadline: float,
) -> dict[BoxKey, Diagram] | None:
    """A diagram for each hole that the goals mention, made of the premises' deterministic boxes and labels."""
    signature, keys = theory.signature, {hole.key for hole in holes}
    inputs = {hole.key: tuple(map(signature.variable, hole.dom)) for hole in holes}

    def unknowns_in(goal: Statement) -> list[int]:
        """The symbols of the holes' outputs that the goal reads."""
        calls = (part for part in parts_of(terms_of(goal)) if (box := signature.box_of(part)) and box.key in keys)
        return list(dict.fromkeys(call[0] for call in calls))

    # Goals with few unknowns come first, so that each choice is tested as early as it can be.
    ordered = [(goal, unknowns_in(goal)) for goal in goals]
    ordered.sort(key=lambda pair: (isinstance(pair[0], Alike), len(pair[1])))
    unknowns = list(dict.fromkeys(symbol for _, symbols in ordered for symbol in symbols))
    unknown_boxes = (signature.symbols[symbol][0] for symbol in unknowns)
    if any(box.dom and box.dom[-1].kind.is_sample for box in unknown_boxes):
        return None  # A random hole has no deterministic witness.
    usable = _usable_symbols(theory)
    candidates = {key: _candidate_terms(signature, usable, variables) for key, variables in inputs.items()}

    def extend(chosen: Filling, largest: int) -> Filling | None:
        """Fills the remaining unknowns by backtracking, with terms of at most `largest` boxes."""
        if len(chosen) == len(unknowns):
            return chosen
        symbol = unknowns[len(chosen)]
        key = signature.symbols[symbol][0].key
        ready = [goal for goal, symbols in ordered if symbol in symbols and set(symbols) <= {*chosen, symbol}]
        wire, levels = signature.type_of((symbol,)), candidates[key][: largest + 1]
        for term in (term for level in levels for term in level.get(wire, ())):
            if time.monotonic() > deadline:
                break
            tried = {**chosen, symbol: (inputs[key], term)}
            if all(holds(_filled(goal, tried)) for goal in ready) and (extension := extend(tried, largest)) is not None:
                return extension
        return None

    attempts = (extend({}, largest) for largest in range(LARGEST_WITNESS + 1))
    chosen = next((filling for filling in attempts if filling is not None), None)
    if chosen is None:
        return None
    witnesses = {}
    for hole in holes:
        symbols = [signature.symbol(hole, output) for output in range(len(hole.cod))]
        if any(symbol in chosen for symbol in symbols):
            # An output that no goal reads may be anything of its type.
            terms = [
                chosen[symbol][1] if symbol in chosen else _smallest(candidates[hole.key], wire)
                for symbol, wire in zip(symbols, hole.cod, strict=True)
            ]
            if None in terms:
                return None
            witnesses[hole.key] = signature.diagram(terms, inputs[hole.key])
    return witnesses


def _smallest(levels: Sequence[Mapping[Type, list[Term]]], wire: Type) -> Term | None:
    return next((level[wire][0] for level in levels if level.get(wire)), None)


def _usable_symbols(theory: Theory) -> list[int]:
    """The symbols that a witness may be built from: the outputs of the premises' deterministic boxes."""
    signature = theory.signature
    symbols = dict.fromkeys(
        part[0]
        for statement in theory.statements
        for part in parts_of(terms_of(statement))
        if not isinstance(part, int)
    )
    boxes = dict.fromkeys(signature.symbols[symbol][0] for symbol in symbols)
    usable = (box for box in boxes if all(not wire.kind.is_sample for wire in box.dom) and box.kind is not Kind.FORALL)
    return [signature.symbol(box, output) for box in usable for output in range(len(box.cod))]


def _candidate_terms(signature: Signature, symbols: Sequence[int], inputs: Terms) -> list[dict[Type, list[Term]]]:
    """The terms that `symbols` make from `inputs`, indexed by their number of boxes and then by type."""
    levels: list[dict[Type, list[Term]]] = [{}]
    for variable in inputs:
        levels[0].setdefault(signature.variables[variable], []).append(variable)

    def arguments(dom: Sequence[Type], boxes: int) -> Iterator[Terms]:
        """Each tuple of terms of these types, with this many boxes in all. A box of over 4 inputs takes variables."""
        largest = boxes if len(dom) <= 4 else 0
        for sizes in product(range(largest + 1), repeat=len(dom)):
            if sum(sizes) == boxes:
                yield from product(*(levels[size].get(wire, ()) for size, wire in zip(sizes, dom, strict=True)))

    for size in range(LARGEST_WITNESS):
        level: dict[Type, list[Term]] = {}
        for symbol in symbols:
            box, _ = signature.symbols[symbol]
            calls = ((symbol, *terms) for terms in arguments(box.dom, size))
            level.setdefault(signature.type_of((symbol,)), []).extend(islice(calls, _MAX_OF_A_SIZE))
        levels.append(level)
    return levels


def _filled(goal: Statement, chosen: Filling) -> Statement:
    """The goal, with each chosen term in the place of its hole."""

    def fill(term: Term) -> Term:
        if isinstance(term, int):
            return term
        arguments = [fill(argument) for argument in term[1:]]
        if term[0] not in chosen:
            return term[0], *arguments
        inputs, body = chosen[term[0]]
        return instance(body, dict(zip(inputs, arguments, strict=True)))

    if isinstance(goal, Equal):
        return Equal(goal.name, fill(goal.left), fill(goal.right))
    left, right = (tuple((weight, tuple(map(fill, case))) for weight, case in side) for side in (goal.left, goal.right))
    return Alike(goal.name, left, right)
