"""Compares emitted objects with a target picture, at several levels of strictness."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from lossloom.runtime.analogy.space import Space

# A squared difference, as a share of the target object's own squared sum. One shear makes 0.25 or more.
_PICTURE_TOLERANCES = (0.004, 0.04, 0.15)
# One less the chance that the target has the emitted object's labels.
_LABEL_TOLERANCES = (0.5, 0.98)
_OVERLAP_TOLERANCE = 0.03
_STRONG, _SLACK = 0.5, 0.3
# For each level, the bits of the target that an object covers, or None if it doesn't belong in the target.
Covers = tuple[int | None, ...]


def _bits(flags: Tensor) -> int:
    return int.from_bytes(np.packbits(flags.numpy()).tobytes())


@dataclass(frozen=True)
class Seen:
    """What matching needs of some codes: their flat pictures, or else each description's likeliest label."""

    values: Tensor

    @staticmethod
    def of(space: Space, codes: Tensor) -> "Seen":
        if space.analogy.describe:
            return Seen(torch.stack([wire.argmax(1) for wire in space.describe(codes)], 1))
        return Seen(space.decode(codes).flatten(1))


class Target:
    """An output picture that a program must give, with a bit mask for each level of strictness.

    Each bit stands for one of its objects. Without `describe` there is an extra last level, where each bit stands for
    a strong pixel, so that objects may overlap.
    """

    def __init__(self, space: Space, picture: Tensor) -> None:
        objects = space.objects(picture)
        self.count = len(objects)
        self._is_described = bool(space.analogy.describe)
        self.tolerances = _LABEL_TOLERANCES if self._is_described else _PICTURE_TOLERANCES
        self.full = [(1 << self.count) - 1] * len(self.tolerances)
        if self._is_described:
            self._chances = space.describe(space.encode(objects)) if self.count else []
        else:
            self._objects = objects.flatten(1)
            self._norms = self._objects.square().sum(1)
            self._whole = self._objects.sum(0)
            self._strong = self._whole > _STRONG
            self.full.append(_bits(self._strong[self._strong]))

    def distances(self, seen: Seen) -> Tensor:
        """The distance from each emitted object to each of the target's objects."""
        if not self.count:
            return torch.zeros(len(seen.values), 0)
        if self._is_described:
            shares = (
                wire[:, labels].T / wire.amax(1) for wire, labels in zip(self._chances, seen.values.T, strict=True)
            )
            chance = torch.stack(list(shares)).prod(0)
            # A label that isn't the likeliest never passes the first level.
            return torch.where(chance == 1, 0, 1 - chance / 2)
        squared_norms = seen.values.square().sum(1, keepdim=True)
        return ((squared_norms + self._norms - 2 * F.linear(seen.values, self._objects)) / self._norms).clamp(min=0)

    def covers(self, seen: Seen) -> list[Covers]:
        """For each emitted object, the bits of the target that it covers at each level."""
        nothing: Covers = (None,) * len(self.full)
        covering = [nothing] * len(seen.values)
        if not self.count:
            return covering
        distance, nearest = self.distances(seen).min(1)
        inside = torch.zeros(len(covering), dtype=torch.bool)
        if not self._is_described:
            squared_norms = seen.values.square().sum(1)
            near = (seen.values @ self._whole > 0.7 * squared_norms).nonzero()[:, 0]
            excess = (seen.values[near] - self._whole).relu().square().sum(1)
            inside[near] = excess <= _OVERLAP_TOLERANCE * squared_norms[near]
        for row in ((distance <= self.tolerances[-1]) | inside).nonzero()[:, 0].tolist():
            levels = [1 << int(nearest[row]) if distance[row] <= tolerance else None for tolerance in self.tolerances]
            if not self._is_described:
                levels.append(_bits((seen.values[row] >= self._whole - _SLACK)[self._strong]) if inside[row] else None)
            covering[row] = tuple(levels)
        return covering

    def is_met_by(self, space: Space, codes: Tensor) -> bool:
        """Whether the codes give this target, allowing for light compression or for overlaps."""
        if not len(codes):
            return not self.count
        covers = self.covers(Seen.of(space, codes))
        for level in (0,) if self._is_described else (1, -1):
            masks = [by_level[level] for by_level in covers]
            if None not in masks and np.bitwise_or.reduce(np.array(masks, object)) == self.full[level]:
                return True
        return False
