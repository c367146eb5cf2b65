"""The graph of what the primitives can make of a puzzle's inputs, grown one word at a time."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional as F

from lossloom.runtime.analogy.space import Space

_PROJECTED = 10
# Codes to a batch, so that all the primitives' results stay in the cache.
_CHUNK = 1024


class Objects:
    """Each different code of one object, with where each primitive takes it. Codes that are near enough are one."""

    def __init__(self, space: Space) -> None:
        self._space, self._projection, self._reach = space, torch.zeros(0), 0.0
        self.codes, self._marks, self._points = torch.zeros(0), torch.zeros(0), np.zeros((0, _PROJECTED), np.float32)
        self._next = np.zeros((0, len(space.words)), np.int32)

    def _marks_of(self, codes: Tensor) -> Tensor:
        """What must be near for two codes to be one: their likeliest labels if they are described, else themselves."""
        if self._space.analogy.describe:
            return torch.cat(
                [F.one_hot(wire.argmax(1), wire.shape[1]) for wire in self._space.describe(codes)], 1
            ).float()
        return codes.flatten(1)

    def _are_one(
        self, gaps: np.ndarray, ours: Tensor, at: np.ndarray, theirs: Tensor, others: np.ndarray
    ) -> np.ndarray:
        """From the `gaps` between projections, where those leave no doubt, and else from the marks themselves."""
        same = gaps <= self._reach / 10
        doubtful = np.flatnonzero(~same & (gaps <= self._reach))
        same[doubtful] = (
            (ours[at[doubtful]] - theirs[others[doubtful]]).norm(dim=1) <= self._space.analogy.merge
        ).numpy()
        return same

    def _firsts(self, points: np.ndarray, marks: Tensor, places: np.ndarray) -> np.ndarray:
        """For each point, the first that is the same. Sorting by a fine grid joins most, and a tree finds the rest."""
        cells = np.ascontiguousarray(np.rint(points / (self._reach / 4)).astype(np.int32))
        _, heads, cell_of = np.unique(cells.view(f"V{4 * _PROJECTED}")[:, 0], return_index=True, return_inverse=True)
        pairs = heads[KDTree(points[heads], balanced_tree=False).query_pairs(self._reach, output_type="ndarray")]
        first = np.arange(len(points))
        np.minimum.at(first, pairs.max(1), pairs.min(1))
        first = first[heads[cell_of]]
        same = self._are_one(np.linalg.norm(points - points[first], axis=1), marks, places, marks, places[first])
        return np.where(same & (first[first] == first), first, np.arange(len(points)))

    def number(self, codes: Tensor) -> np.ndarray:
        """Gives each the number of a known code, or a new one."""
        marks, known = self._marks_of(codes), len(self.codes)
        if not known:
            # A projection shortens distances, so a tree in its few dimensions finds the candidates quickly.
            random = torch.randn(marks.shape[1], _PROJECTED, generator=torch.Generator().manual_seed(0))
            self._projection = random / marks.shape[1] ** 0.5
            self._reach = self._space.analogy.merge * min(1.0, 2 * (_PROJECTED / marks.shape[1]) ** 0.5)
        points, numbers = (marks @ self._projection).numpy(), np.full(len(codes), -1, np.int32)
        if known:
            gaps, nearest = KDTree(self._points, balanced_tree=False).query(points, distance_upper_bound=self._reach)
            same = self._are_one(gaps, marks, np.arange(len(codes)), self._marks, nearest)
            numbers[same] = nearest[same]
        if not len(rest := np.flatnonzero(numbers < 0)):
            return numbers
        first = self._firsts(points[rest], marks, rest)
        is_new = first == np.arange(len(rest))
        numbers[rest], new = known + (is_new.cumsum() - 1)[first], rest[is_new]
        self.codes = torch.cat([self.codes, codes[new]])
        self._marks = torch.cat([self._marks, marks[new]]) if self._space.analogy.describe else self.codes.flatten(1)
        self._points = np.concatenate([self._points, points[new]])
        self._next = np.concatenate([self._next, np.full((len(new), self._next.shape[1]), -1, np.int32)])
        return numbers

    def moved(self, numbers: np.ndarray) -> np.ndarray:
        """With a last axis for the primitives. All that aren't known yet go through the networks in batches."""
        waiting = np.unique(numbers)
        waiting = waiting[self._next[waiting, 0] < 0]
        for chunk in (waiting[start : start + _CHUNK] for start in range(0, len(waiting), _CHUNK)):
            successors = self.number(self._space.apply_all(self.codes[chunk]).flatten(0, 1))
            self._next[chunk] = successors.reshape(len(chunk), -1)
        return self._next.take(numbers, 0)


class States:
    """The states that the search has reached.

    A state is the memory buffer of every picture at once, as a row of object numbers. State 0 is the input.
    """

    def __init__(self, space: Space, inputs: Sequence[Tensor]) -> None:
        self.objects = Objects(space)
        ends = np.cumsum([0, *map(len, inputs)])
        self.columns = [slice(*pair) for pair in itertools.pairwise(ends)]
        self.rows = self.objects.number(space.encode(torch.cat(list(inputs))))[None]
        self._numbers = {self.rows[0].tobytes(): 0}
        self.depths = [0]
        # For each state that has been expanded, the state after each primitive.
        self.edges = np.zeros((0, len(space.words)), np.int32)

    def grow(self) -> None:
        """Expands the deepest states."""
        moved = self.objects.moved(self.rows[len(self.edges) :]).transpose(0, 2, 1).reshape(-1, self.rows.shape[1])
        moved, numbers, known = np.ascontiguousarray(moved), self._numbers, len(self.rows)
        keys = moved.view(f"V{moved.shape[1] * moved.itemsize}")[:, 0].tolist()
        state_numbers = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int32)
        states, firsts = np.unique(state_numbers, return_index=True)
        self.rows = np.concatenate([self.rows, moved[firsts[states >= known]]])
        self.depths += [self.depths[-1] + 1] * (len(self.rows) - known)
        self.edges = np.concatenate([self.edges, state_numbers.reshape(-1, self.edges.shape[1])])

    @property
    def is_complete(self) -> bool:
        return len(self.edges) == len(self.rows)
