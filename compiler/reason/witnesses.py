"""Searches for diagrams that fill a claim's open holes, smallest first."""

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

LARGEST_WITNESS, _MOST_OF_A_SIZE = 5, 300
# For a hole's output: its inputs, and a term in them.
Choice = Mapping[int, tuple[Terms, Term]]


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

    def open_in(goal: Statement) -> list[int]:
        return list(
            dict.fromkeys(
                part[0] for part in parts_of(terms_of(goal)) if (box := signature.box_of(part)) and box.key in keys
            )
        )

    # Goals with few unknowns come first, so that each choice is tested as early as it can be.
    ordered = sorted(
        ((goal, open_in(goal)) for goal in goals), key=lambda pair: (isinstance(pair[0], Alike), len(pair[1]))
    )
    unknowns = list(dict.fromkeys(symbol for _, symbols in ordered for symbol in symbols))
    if any(
        signature.symbols[symbol][0].dom[-1:] and signature.symbols[symbol][0].dom[-1].kind.is_sample
        for symbol in unknowns
    ):
        return None
    makers = _makers(theory)
    candidates = {key: _terms(signature, makers, given) for key, given in inputs.items()}

    def extend(chosen: Choice, largest: int) -> Choice | None:
        if len(chosen) == len(unknowns):
            return chosen
        symbol = unknowns[len(chosen)]
        key = signature.symbols[symbol][0].key
        ready = [goal for goal, symbols in ordered if symbol in symbols and set(symbols) <= {*chosen, symbol}]
        for term in (
            term for level in candidates[key][: largest + 1] for term in level.get(signature.type_of((symbol,)), ())
        ):
            if time.monotonic() > deadline:
                break
            tried = {**chosen, symbol: (inputs[key], term)}
            if all(holds(_filled(goal, tried)) for goal in ready) and (extension := extend(tried, largest)) is not None:
                return extension
        return None

    chosen = next(
        (extension for largest in range(LARGEST_WITNESS + 1) if (extension := extend({}, largest)) is not None), None
    )
    if chosen is None:
        return None
    witnesses = {}
    for hole in holes:
        symbols = [signature.symbol(hole, output) for output in range(len(hole.cod))]
        if any(symbol in chosen for symbol in symbols):
            # An output that no goal reads may be anything of its type.
            spare = (
                next((level[wire][0] for level in candidates[hole.key] if level.get(wire)), None) for wire in hole.cod
            )
            terms = [
                chosen[symbol][1] if symbol in chosen else other for symbol, other in zip(symbols, spare, strict=True)
            ]
            if None in terms:
                return None
            witnesses[hole.key] = signature.diagram(terms, inputs[hole.key])
    return witnesses


def _makers(theory: Theory) -> list[int]:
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


def _terms(signature: Signature, makers: Sequence[int], inputs: Terms) -> list[dict[Type, list[Term]]]:
    """By their number of boxes, and by type."""
    levels: list[dict[Type, list[Term]]] = [{}]
    for variable in inputs:
        levels[0].setdefault(signature.variables[variable], []).append(variable)

    def arguments(dom: Sequence[Type], boxes: int) -> Iterator[Terms]:
        for sizes in product(range(boxes + 1), repeat=len(dom)) if len(dom) <= 4 else [(0,) * len(dom)]:
            if sum(sizes) == boxes:
                yield from product(*(levels[size].get(wire, ()) for size, wire in zip(sizes, dom, strict=True)))

    for size in range(LARGEST_WITNESS):
        level: dict[Type, list[Term]] = {}
        for symbol in makers:
            calls = ((symbol, *given) for given in arguments(signature.symbols[symbol][0].dom, size))
            level.setdefault(signature.type_of((symbol,)), []).extend(islice(calls, _MOST_OF_A_SIZE))
        levels.append(level)
    return levels


def _filled(goal: Statement, chosen: Choice) -> Statement:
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
