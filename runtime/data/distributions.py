"""The `uniform` and `normal` sources."""

from collections.abc import Callable

import numpy as np
import torch

from lossloom.compiler.graph.diagram import Box, Spec
from lossloom.compiler.types import Type
from lossloom.runtime.data.splits import Context, Splits
from lossloom.runtime.data.streams import Generated, Rows, block_rows
from lossloom.runtime.rng import RngKey, generator

Column = Callable[[np.random.Generator, Type, tuple[int, ...]], np.ndarray]


def uniform(box: Box, spec: Spec, context: Context) -> Splits:
    low, high = spec.options["low"], spec.options["high"]

    def column(rng: np.random.Generator, wire: Type, shape: tuple[int, ...]) -> np.ndarray:
        if wire.discrete:
            return rng.integers(wire.kind.label_count(wire), size=shape[0] if wire.is_one_label else shape)
        return torch.from_numpy(rng.random(shape, np.float32)).mul_(high - low).add_(low).numpy()

    return _independent(box, column, context.device)


def normal(box: Box, spec: Spec, context: Context) -> Splits:
    mean, std = spec.options["mean"], spec.options["std"]

    def column(rng: np.random.Generator, wire: Type, shape: tuple[int, ...]) -> np.ndarray:
        # PyTorch makes normal numbers three times as fast as NumPy.
        torch_rng = torch.Generator().manual_seed(int(rng.integers(2**32)))
        return torch.normal(mean, std, shape, generator=torch_rng, dtype=torch.float32, device="cpu").numpy()

    return _independent(box, column, context.device)


def _independent(box: Box, column: Column, device: torch.device) -> Splits:
    def make(key: RngKey, rows: int) -> Rows:
        rng = generator(key)
        return tuple(torch.from_numpy(column(rng, wire, (rows, *wire.shape))).to(device) for wire in box.cod)

    source = Generated(make, block_rows(sum(wire.size for wire in box.cod)))
    return Splits(source, source)
