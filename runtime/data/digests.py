"""64-bit digests of rows, by which they are known again in data that has been reordered or edited."""

import hashlib
from collections import Counter
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor


def digest_texts(texts: Iterable[str | bytes]) -> np.ndarray:
    encoded = (text.encode() if isinstance(text, str) else text for text in texts)
    return np.frombuffer(b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in encoded), "<u8")


def digest_rows(array: np.ndarray) -> np.ndarray:
    """A digest for each row, of its values as float32. Runs store these, so the formula is part of their format."""
    values = np.asarray(array, np.float32).reshape(len(array), -1) + np.float32(0)  # Minus zero becomes zero.
    words = np.where(np.isnan(values), np.float32("nan"), values).view(np.uint32).astype(np.uint64)
    words |= np.arange(1, words.shape[1] + 1, dtype=np.uint64) << np.uint64(32)
    digests: np.ndarray = _mixed(words).sum(1, dtype=np.uint64)
    return digests


def digest_wires(wires: Iterable[Tensor]) -> np.ndarray:
    """A matrix of digests, with a row for each sample and a column for each wire."""
    return np.stack([digest_rows(wire.detach().to("cpu", torch.float32).numpy()) for wire in wires], 1)


def identifies_rows(digests: np.ndarray) -> bool:
    """Whether the digests are so seldom equal that two equal ones are the same row, and not alike by chance."""
    return len(np.unique(digests)) >= 0.9 * len(digests)


def first_copies(digests: np.ndarray, wanted: Counter[int]) -> np.ndarray:
    """The indices of the first copies of each wanted digest, up to as many as its count."""
    remaining = wanted.copy()
    places = []
    for place in np.flatnonzero(np.isin(digests, np.fromiter(wanted, np.uint64))).tolist():
        digest = int(digests[place])
        if remaining[digest] > 0:
            remaining[digest] -= 1
            places.append(place)
    return np.array(places, np.int64)


def combined(columns: Iterable[np.ndarray]) -> np.ndarray:
    """The digest of whole rows, from those of their columns in order."""
    first, *others = columns
    for column in others:
        first = _mixed(first.copy()) + column
    return first


def _mixed(words: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64, in place."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(factor)
    words ^= words >> np.uint64(31)
    return words
