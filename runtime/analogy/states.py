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


class Objects:
    """Each different code of one object, with where each primitive takes it. Codes that are near enough are one."""

    def __init__(self, space: Space) -> None:
        self._space, self._projection = space, torch.zeros(0)
        self.codes, self._marks, self._points = torch.zeros(0), torch.zeros(0), np.zeros((0, _PROJECTED), np.float32)
        self._next = np.zeros((0, len(space.words)), np.int32)

    def _marks_of(self, codes: Tensor) -> Tensor:
        """What must be near for two codes to be one: their likeliest labels if they are described, else themselves."""
        if self._space.analogy.describe:
            return torch.cat(
                [F.one_hot(wire.argmax(1), wire.shape[1]) for wire in self._space.describe(codes)], 1
            ).float()
        return codes.flatten(1)

    def number(self, codes: Tensor) -> np.ndarray:
        """Gives each the number of a known code, or a new one."""
        marks, radius, known = self._marks_of(codes), self._space.analogy.merge, len(self.codes)
        if not known:
            random = torch.randn(marks.shape[1], _PROJECTED, generator=torch.Generator().manual_seed(0))
            self._projection = random / marks.shape[1] ** 0.5
        # A projection shortens distances, so a tree in its few dimensions finds the candidates quickly.
        points, numbers = (marks @ self._projection).numpy(), np.full(len(codes), -1, np.int32)
        reach = radius * min(1.0, 2 * (_PROJECTED / marks.shape[1]) ** 0.5)
        if known:
            _, nearest = KDTree(self._points, balanced_tree=False).query(points, distance_upper_bound=reach)
            near = np.flatnonzero(nearest < known)
            near = near[((marks[near] - self._marks[nearest[near]]).norm(dim=1) <= radius).numpy()]
            numbers[near] = nearest[near]
        rest = np.flatnonzero(numbers < 0)
        first = np.arange(len(rest))
        if len(rest) > 1:
            pairs = KDTree(points[rest], balanced_tree=False).query_pairs(reach, output_type="ndarray")
            np.minimum.at(first, pairs[:, 1], pairs[:, 0])
            first = np.where(
                (first[first] == first) & ((marks[rest] - marks[rest[first]]).norm(dim=1) <= radius).numpy(),
                first,
                np.arange(len(rest)),
            )
        is_new = first == np.arange(len(rest))
        numbers[rest], new = known + (is_new.cumsum() - 1)[first], rest[is_new]
        self.codes, self._marks = torch.cat([self.codes, codes[new]]), torch.cat([self._marks, marks[new]])
        self._points = np.concatenate([self._points, points[new]])
        self._next = np.concatenate([self._next, np.full((len(new), self._next.shape[1]), -1, np.int32)])
        return numbers

    def moved(self, numbers: np.ndarray) -> np.ndarray:
        """With a last axis for the primitives. All that aren't known yet go through the networks in one batch."""
        waiting = np.unique(numbers)
        if len(waiting := waiting[self._next[waiting, 0] < 0]):
            found = self.number(self._space.apply_all(self.codes[waiting]).flatten(0, 1))
            self._next[waiting] = found.reshape(len(waiting), -1)
        return self._next.take(numbers, 0)


class States:
    """A state is the memory buffer of every picture at once, as a row of object numbers. State 0 is the input."""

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
        found = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int32)
        states, firsts = np.unique(found, return_index=True)
        self.rows = np.concatenate([self.rows, moved[firsts[states >= known]]])
        self.depths += [self.depths[-1] + 1] * (len(self.rows) - known)
        self.edges = np.concatenate([self.edges, found.reshape(-1, self.edges.shape[1])])

    @property
    def is_complete(self) -> bool:
        return len(self.edges) == len(self.rows)
