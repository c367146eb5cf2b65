"""Settles which values are black and white in pictures of more than 8 bits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_USUAL_WHITES = (1.0, 255.0, 65535.0)
# A lone value is a stray if it lies this many times further out than all the others are spread.
_STRAY_DISTANCE = 8
_RARE = 0.1


class PixelRange(NamedTuple):
    black: float
    white: float

    def scaled(self, samples: np.ndarray) -> np.ndarray:
        """The samples as floats in [0, 1]. NaN is black."""
        fractions = (samples.astype(np.float64) - self.black) / (self.white - self.black)
        return np.nan_to_num(fractions).clip(0, 1).astype(np.float32)


def extremes(samples: np.ndarray) -> set[float]:
    """A picture's two lowest and two highest finite values, which are all that `settled_range` needs."""
    values = samples[np.isfinite(samples)]
    outermost = set()
    for _ in range(2):
        if values.size:
            lowest, highest = values.min(), values.max()
            outermost |= {float(lowest), float(highest)}
            values = values[(values > lowest) & (values < highest)]
    return outermost


def settled_range(pictures: Sequence[set[float]], is_whole: bool, keeps_zero: bool = False) -> PixelRange:
    """One range for a data set, from the `extremes` of each of its pictures.

    It starts at zero and ends at a usual white where it can, which leaves room for brighter pictures to come.
    """
    lowest, highest = _without_strays(pictures)
    is_narrow = highest / 2 < lowest < highest and not keeps_zero
    if lowest < 0 or is_narrow:
        return PixelRange(lowest, highest if highest > lowest else 0.0)
    if is_whole:
        return PixelRange(0.0, 2.0 ** max(1, int(highest).bit_length()) - 1)
    usual = [white for white in _USUAL_WHITES if white / 2 < highest <= white]
    return PixelRange(0.0, usual[0] if usual else highest or 1.0)


def _without_strays(pictures: Sequence[set[float]]) -> tuple[float, float]:
    """The lowest and highest values, but for a negative mark for "no data" and a rare stuck pixel."""
    ordered = sorted(set().union(*pictures)) or [0.0]
    lowest, highest = ordered[0], ordered[-1]
    if len(ordered) < 4:
        return lowest, highest
    second_lowest, second_highest = ordered[1], ordered[-2]
    reach = _STRAY_DISTANCE * (second_highest - second_lowest)
    if lowest < 0 and second_lowest - lowest > reach:
        lowest = second_lowest
    # A saturated spot in many of the pictures may be the very thing to find.
    is_rare = sum(highest in values for values in pictures) <= _RARE * len(pictures)
    if is_rare and highest - second_highest > reach:
        highest = second_highest
    return lowest, highest


def own_range(samples: np.ndarray) -> PixelRange:
    """The range of a picture that has no data set to settle it.

    16 bits have their full range, and others the least that fits.
    Pictures of one data set should get the same one, so it is a usual range wherever the values allow.
    """
    if samples.dtype.kind == "u":
        return PixelRange(0.0, 65535.0)
    lowest, highest = _without_strays([extremes(samples)])
    whites = _USUAL_WHITES if samples.dtype.kind == "f" else _USUAL_WHITES[1:]
    # Resampling overshoots a little, at either end.
    white = next((white for white in whites if max(highest, -lowest) <= 1.1 * white), max(highest, -lowest))
    if lowest >= -0.1 * highest:
        return PixelRange(0.0, white)
    return PixelRange(-white, white) if white == 1 else settled_range([{lowest, highest}], is_whole=False)
