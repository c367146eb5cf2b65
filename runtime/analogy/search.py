"""Finds a shortest program that fits a puzzle's examples."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from lossloom.compiler.diagnostics import user_error
from lossloom.runtime.analogy.matching import Covers, Seen, Target
from lossloom.runtime.analogy.puzzles import Puzzle
from lossloom.runtime.analogy.routes import Routes
from lossloom.runtime.analogy.space import Space
from lossloom.runtime.analogy.states import States

MAX_WORDS = 20
# The search ends once it holds this many different codes or states.
MAX_CODES, _MAX_STATES = 40_000, 200_000
# A loose match is taken only once this many more moves have found no closer one.
_PATIENCE = 3
# While the search is this small, it tries this many more moves for a program with another answer.
_FEW_CODES, _EXTRA_MOVES = 1500, 5
_CHUNK = 512


@dataclass(frozen=True)
class Solution:
    """The result of a search.

    If it isn't `solved`, the program is the nearest miss, and `searched` says how many moves in a row were tried.
    `alternative` is another program that fits the examples, and gives the query another answer.
    """

    solved: bool
    program: list[str]
    answer: Tensor
    seconds: float
    searched: int
    alternative: list[str] | None = None


class _Pruner:
    """Keeps, for each level of strictness, the states whose every object belongs in its example's target."""

    def __init__(self, space: Space, states: States, targets: Sequence[Target]) -> None:
        self._space, self._states, self._targets = space, states, targets
        self._checked = 0
        self._known: list[dict[int, Covers]] = [{} for _ in targets]
        levels = range(len(targets[0].full))
        self._offsets = [[0, *accumulate(target.full[level].bit_length() for target in targets)] for level in levels]
        self.full = [
            sum(target.full[level] << offset for target, offset in zip(targets, self._offsets[level], strict=False))
            for level in levels
        ]
        self.covers: list[dict[int, int]] = [{} for _ in levels]

    def update(self) -> None:
        """Looks at the new states one object at a time, so that most are dropped after one decoding."""
        states = self._states
        alive = np.arange(self._checked, len(states.rows))
        self._checked = len(states.rows)
        places = [
            (example, column)
            for example in range(len(self._targets))
            for column in range(states.columns[example].start, states.columns[example].stop)
        ]
        for example, column in places:
            known, numbers = self._known[example], states.rows[alive, column]
            unique = np.unique(numbers).tolist()
            unseen = [number for number in unique if number not in known]
            for start in range(0, len(unseen), _CHUNK):
                chunk = unseen[start : start + _CHUNK]
                seen = Seen.of(self._space, states.objects.codes[chunk])
                known.update(zip(chunk, self._targets[example].covers(seen), strict=True))
            fitting = [number for number in unique if any(mask is not None for mask in known[number])]
            alive = alive[np.isin(numbers, fitting)]
            if not len(alive):
                return
        for state, row in zip(alive.tolist(), states.rows[alive].tolist(), strict=True):
            known_masks = [(example, self._known[example][row[column]]) for example, column in places]
            for level, covers in enumerate(self.covers):
                covered = 0
                for example, masks in known_masks:
                    if (mask := masks[level]) is None:
                        break
                    covered |= mask << self._offsets[level][example]
                else:
                    covers[state] = covered


@torch.no_grad()
def solve(space: Space, puzzle: Puzzle, most_words: int = MAX_WORDS, doubts: bool = True) -> Solution:
    """Searches breadth first for a shortest program that fits the examples.

    With `doubts`, it goes on a little past that program, to look for one with another answer.
    """
    start = time.perf_counter()
    inputs = [space.objects(before) for before, _ in puzzle.examples]
    inputs.append(space.objects(puzzle.query))
    if not any(map(len, inputs[:-1])):
        raise user_error("bad-input", "the examples' inputs are all blank, so they show nothing")
    targets = [Target(space, after) for _, after in puzzle.examples]
    states = States(space, inputs)
    pruner = _Pruner(space, states, targets)
    depth = 0
    fewest_outs = max(
        math.ceil(target.count / max(1, len(objects))) for target, objects in zip(targets, inputs, strict=False)
    )
    while True:
        pruner.update()
        is_last = states.is_complete or depth >= most_words - fewest_outs
        is_last |= len(states.objects.codes) > MAX_CODES or len(states.rows) > _MAX_STATES
        if fit := _strictest_fit(states, pruner, most_words):
            level, routes, route, words = fit
            # A shorter program has at most this many moves in all, so by this depth all its states have been seen.
            final_depth = words - 1 - max(1, fewest_outs)
            if level > 0:
                final_depth += _PATIENCE
            if doubts and len(states.objects.codes) < _FEW_CODES:
                final_depth += _EXTRA_MOVES
            if is_last or depth >= final_depth:
                program = routes.program(route, space.words)
                other_route = None
                if doubts:
                    other_route = _alternative(space, states, routes, route, words, pruner.full[level], most_words)
                answer = space.picture(space.execute(program, puzzle.query)[-1])
                alternative = routes.program(other_route, space.words) if other_route else None
                return Solution(True, program, answer, time.perf_counter() - start, depth, alternative)
        if is_last:
            program = _nearest_miss(space, states, targets, most_words)
            answer = space.picture(space.execute(program, puzzle.query)[-1])
            searched = most_words if states.is_complete else depth
            return Solution(False, program, answer, time.perf_counter() - start, searched)
        states.grow()
        depth += 1


def _strictest_fit(states: States, pruner: _Pruner, most_words: int) -> tuple[int, Routes, list[int], int] | None:
    """The strictest level at which the states so far give a program, its routes, the shortest, and its length."""
    for level, (covers, full) in enumerate(zip(pruner.covers, pruner.full, strict=True)):
        if covers and np.bitwise_or.reduce(np.array(list(covers.values()), object)) == full:
            routes = Routes(states, covers, most_words)
            if route := routes.shortest(full, most_words):
                return level, routes, *route
    return None


def _alternative(
    space: Space, states: States, routes: Routes, route: list[int], words: int, full: int, most_words: int
) -> list[int] | None:
    """A fitting route that adds an object to the query's answer, or does without one."""
    emitted = {stop: states.rows[stop, states.columns[-1]].tolist() for stop in routes.stops}
    numbers = sorted({number for emitted_numbers in emitted.values() for number in emitted_numbers})
    if not numbers:
        return None
    values = Seen.of(space, states.objects.codes[numbers]).values
    if space.analogy.describe:
        alike = (values[:, None] == values).all(2)
    else:
        alike = torch.cdist(values, values).square() <= 0.15 * values.square().sum(1)
    kinds = dict(zip(numbers, alike.byte().argmax(1).tolist(), strict=True))
    gives = {stop: {kinds[number] for number in emitted_numbers} for stop, emitted_numbers in emitted.items()}
    answer = set[int]().union(*(gives[stop] for stop in route))
    for kind in sorted(answer):
        if detour := routes.shortest(full, most_words, [stop for stop in routes.stops if kind not in gives[stop]]):
            return detour[0]
    costs = zip(routes.words_between(route[-1], routes.stops), routes.stops, strict=True)
    extras = [(cost, stop) for cost, stop in costs if words + cost <= most_words and not gives[stop] <= answer]
    return [*route, min(extras)[1]] if extras else None


def _nearest_miss(space: Space, states: States, targets: Sequence[Target], most_words: int) -> list[str]:
    """Adds the `out` that most lowers the error, for as long as one does. It looks at the shallowest states."""
    rows = states.rows[:4000]
    wrong, reached = torch.zeros(len(rows)), []
    for target, columns in zip(targets, states.columns, strict=False):
        numbers, places = np.unique(rows[:, columns], return_inverse=True)
        if len(numbers) and target.count:
            chunks = states.objects.codes[numbers].split(_CHUNK)
            distances = torch.cat([target.distances(Seen.of(space, chunk)) for chunk in chunks]).clamp(max=2)
            distances = distances[places.reshape(len(rows), -1)]
            wrong += distances.amin(2).sum(1)
            reached.append(distances.amin(1))
    missing = torch.cat(reached or [torch.zeros(len(rows), 1)], 1)
    remaining = torch.full(missing.shape[1:], 2.0)  # The error that is left on each object of the targets.
    depth_penalty = 1e-3 * torch.tensor(states.depths[: len(rows)])
    routes = Routes(states, {}, most_words)
    route: list[int] = []
    program: list[str] = []
    while True:
        errors = torch.minimum(missing, remaining).sum(1) + wrong + depth_penalty
        best = int(errors.argmin())
        longer = routes.program([*route, best], space.words)
        if route and (errors[best] >= remaining.sum() or len(longer) > most_words):
            return program
        remaining = torch.minimum(missing[best], remaining)
        route.append(best)
        program = longer
