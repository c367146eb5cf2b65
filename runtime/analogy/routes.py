"""Joins the states that may be emitted into a shortest program. The stretches between `out`s are shortest paths."""

import heapq
import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import csgraph, csr_array

from lossloom.runtime.analogy.space import OUT, RESET
from lossloom.runtime.analogy.states import States

# With very few examples, many states look alike. Only the shallowest of them are tried.
_MAX_ALIKE, _MAX_STOPS, _MAX_VISITS = 24, 400, 200_000


class Routes:
    """Finds short programs that visit the states to emit.

    `covers` has, for each state that may be emitted, the bits of the targets that it gives.
    """

    def __init__(self, states: States, covers: Mapping[int, int], most_moves: int) -> None:
        alike: dict[int, list[int]] = {}
        for state in sorted(covers):
            alike.setdefault(covers[state], []).append(state)
        self._states, self._covers = states, covers
        self.stops = sorted(state for group in alike.values() for state in group[:_MAX_ALIKE])[:_MAX_STOPS]
        self._most_moves = most_moves
        self._paths: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        expanded, width = states.edges.shape
        count = len(states.rows)
        starts = np.minimum(np.arange(count + 1), expanded).astype(np.int32) * width
        self._graph = csr_array((np.ones(states.edges.size), states.edges.ravel().copy(), starts), (count, count))
        self._depths = np.array(states.depths)

    def _paths_from(self, state: int) -> tuple[np.ndarray, np.ndarray]:
        if state not in self._paths:
            self._paths[state] = csgraph.dijkstra(
                self._graph, indices=state, return_predecessors=True, limit=self._most_moves
            )
        return self._paths[state]

    def words_between(self, start: int, ends: Sequence[int]) -> list[float]:
        """The number of words from `start` to each end and its `out`, by way of a `reset` if that is shorter."""
        moves = self._depths[list(ends)]
        if start != 0:
            distances, _ = self._paths_from(start)
            moves = np.minimum(distances[list(ends)], 1 + moves)
        counts: list[float] = (1 + moves).tolist()
        return counts

    def shortest(self, full: int, most_words: int, stops: Sequence[int] | None = None) -> tuple[list[int], int] | None:
        """The states to emit in turn, and the number of words. It is A* over what is covered so far."""
        stops = self.stops if stops is None else stops
        masks = [self._covers[stop] for stop in stops]
        widest = max((mask.bit_count() for mask in masks), default=0)
        if not widest or np.bitwise_or.reduce(np.array(masks, object)) != full:
            return None
        frontier: list[tuple[float, int, float, int, tuple[int, ...]]] = [(0, 0, 0, 0, ())]
        best: dict[tuple[int, int], float] = {}
        costs: dict[int, list[float]] = {}
        while frontier and len(best) < _MAX_VISITS:
            _, _, words, covered, route = heapq.heappop(frontier)
            if covered == full:
                return list(route), int(words)
            here = route[-1] if route else 0
            if here not in costs:
                costs[here] = self.words_between(here, stops)
            for stop, mask, cost in zip(stops, masks, costs[here], strict=True):
                now_covered = covered | mask
                if now_covered != covered and words + cost < best.get((now_covered, stop), most_words + 1):
                    best[now_covered, stop] = words + cost
                    uncovered = (full & ~now_covered).bit_count()
                    # Each further `out` needs at least one move before it.
                    lower_bound = words + cost + 2 * math.ceil(uncovered / widest)
                    if lower_bound <= most_words:
                        heapq.heappush(frontier, (lower_bound, uncovered, words + cost, now_covered, (*route, stop)))
        return None

    def program(self, route: Sequence[int], words: Sequence[str]) -> list[str]:
        program: list[str] = []
        for start, end in zip([0, *route], route, strict=False):
            if start and 1 + self._depths[end] < self._paths_from(start)[0][end]:
                program.append(RESET)
                start = 0
            _, predecessors = self._paths_from(start)
            path = [end]
            while path[0] != start:
                path.insert(0, int(predecessors[path[0]]))
            program += [words[self._states.edges[a].tolist().index(b)] for a, b in itertools.pairwise(path)]
            program.append(OUT)
        return program
