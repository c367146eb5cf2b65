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
    """Numbers the distinct codes of objects, and caches where each primitive takes them.

    Codes that are near enough share a number.
    """

    def __init__(self, space: Space) -> None:
        self._space = space
        self._projection = torch.zeros(0)
        self._radius = 0.0  # Projections that are further apart than this belong to different codes.
        self.codes = torch.zeros(0)
        self._features = torch.zeros(0)
        self._points = np.zeros((0, _PROJECTED), np.float32)  # The projected features.
        self._next = np.zeros((0, len(space.words)), np.int32)

    def _features_of(self, codes: Tensor) -> Tensor:
        """The vectors by which codes are compared: one-hot labels if there is a `describe`, else the flat codes."""
        if self._space.analogy.describe:
            return torch.cat(
                [F.one_hot(wire.argmax(1), wire.shape[1]) for wire in self._space.describe(codes)], 1
            ).float()
        return codes.flatten(1)

    def _are_same(
        self, gaps: np.ndarray, ours: Tensor, our_rows: np.ndarray, theirs: Tensor, their_rows: np.ndarray
    ) -> np.ndarray:
        """Whether each pair of rows is the same code.

        The `gaps` between their projections decide where they leave no doubt, and the features decide the rest.
        """
        same = gaps <= self._radius / 10
        doubtful = np.flatnonzero(~same & (gaps <= self._radius))
        differences = ours[our_rows[doubtful]] - theirs[their_rows[doubtful]]
        same[doubtful] = (differences.norm(dim=1) <= self._space.analogy.merge).numpy()
        return same

    def _firsts(self, points: np.ndarray, features: Tensor, places: np.ndarray) -> np.ndarray:
        """For each point, the first that is the same. Sorting by a fine grid joins most, and a tree finds the rest."""
        cells = np.ascontiguousarray(np.rint(points / (self._radius / 4)).astype(np.int32))
        _, heads, cell_of = np.unique(cells.view(f"V{4 * _PROJECTED}")[:, 0], return_index=True, return_inverse=True)
        pairs = heads[KDTree(points[heads], balanced_tree=False).query_pairs(self._radius, output_type="ndarray")]
        first = np.arange(len(points))
        np.minimum.at(first, pairs.max(1), pairs.min(1))
        first = first[heads[cell_of]]
        same = self._are_same(np.linalg.norm(points - points[first], axis=1), features, places, features, places[first])
        return np.where(same & (first[first] == first), first, np.arange(len(points)))

    def number(self, codes: Tensor) -> np.ndarray:
        """Returns the number of each code, and adds the codes that are new."""
        features = self._features_of(codes)
        known = len(self.codes)
        if not known:
            # A projection shortens distances, so a tree in its few dimensions finds the candidates quickly.
            random = torch.randn(features.shape[1], _PROJECTED, generator=torch.Generator().manual_seed(0))
            self._projection = random / features.shape[1] ** 0.5
            self._radius = self._space.analogy.merge * min(1.0, 2 * (_PROJECTED / features.shape[1]) ** 0.5)
        points = (features @ self._projection).numpy()
        numbers = np.full(len(codes), -1, np.int32)
        if known:
            gaps, nearest = KDTree(self._points, balanced_tree=False).query(points, distance_upper_bound=self._radius)
            same = self._are_same(gaps, features, np.arange(len(codes)), self._features, nearest)
            numbers[same] = nearest[same]
        rest = np.flatnonzero(numbers < 0)
        if not len(rest):
            return numbers
        first = self._firsts(points[rest], features, rest)
        is_new = first == np.arange(len(rest))
        numbers[rest] = known + (is_new.cumsum() - 1)[first]
        new = rest[is_new]
        self.codes = torch.cat([self.codes, codes[new]])
        self._features = (
            torch.cat([self._features, features[new]]) if self._space.analogy.describe else self.codes.flatten(1)
        )
        self._points = np.concatenate([self._points, points[new]])
        self._next = np.concatenate([self._next, np.full((len(new), self._next.shape[1]), -1, np.int32)])
        return numbers

    def moved(self, numbers: np.ndarray) -> np.ndarray:
        """The objects' numbers after each primitive, along a new last axis. Uncached ones are computed in batches."""
        waiting = np.unique(numbers)
        waiting = waiting[self._next[waiting, 0] < 0]
        for start in range(0, len(waiting), _CHUNK):
            chunk = waiting[start : start + _CHUNK]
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
        moved = np.ascontiguousarray(moved)
        numbers = self._numbers
        known = len(self.rows)
        keys = moved.view(f"V{moved.shape[1] * moved.itemsize}")[:, 0].tolist()
        state_numbers = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int32)
        states, firsts = np.unique(state_numbers, return_index=True)
        self.rows = np.concatenate([self.rows, moved[firsts[states >= known]]])
        self.depths += [self.depths[-1] + 1] * (len(self.rows) - known)
        self.edges = np.concatenate([self.edges, state_numbers.reshape(-1, self.edges.shape[1])])

    @property
    def is_complete(self) -> bool:
        return len(self.edges) == len(self.rows)
