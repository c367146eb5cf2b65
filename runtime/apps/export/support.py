"""What an exported file needs besides operators and networks. Like them, it is carried as source."""

import importlib.util
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lossloom.runtime.nets.holder import Function, Modules, parameter_sets
from lossloom.runtime.nets.layers import one_or_all
from lossloom.runtime.nets.records import by_wire
from lossloom.runtime.rng import noise
from lossloom.runtime.types.tensors import BatchError, Placement, WireSpec, listed_draws, require_same_rows, to_wire


class Losses(NamedTuple):
    """`laws` holds each law's value before its weight. Train by `total`, which alone respects `trains`."""

    total: Tensor
    laws: dict[str, Tensor]
    wires: dict[str, Any]


def make_boxes(given: Mapping[str, Any], *tables: Mapping[str, Callable[[], Any] | None]) -> list[Modules]:
    """Builds one `Modules` for each table of constructors. A module in `given` is used in place of a new one."""
    if unknown := set(given).difference(*tables):
        raise ValueError(f"there is no learner or process {min(unknown)!r}")
    holders = [Modules() for _ in tables]
    for holder, table in zip(holders, tables, strict=True):
        for name, make in table.items():
            if name not in given and make is None:
                raise ValueError(f"pass a module for {name!r} in `learners`")
            module = make() if make and name not in given else given[name]
            holder[name] = module if isinstance(module, nn.Module) else Function(module)
    return holders


class Inputs:
    """The `inputs` of `forward`. It gives a call's draws and constants, on the device and in the dtype of `like`.

    `sources` has the types of each source's wires. `groups` has the draws that must be of one batch size.
    """

    def __init__(
        self,
        draws: Mapping[str, Any],
        sources: Mapping[str, Sequence[WireSpec]],
        groups: Sequence[Sequence[tuple[str, int]]],
        like: Tensor,
        seed: int,
        step: int | None,
    ) -> None:
        self._like, self._seed, self._step = like, seed, int(step or 0)
        self._wires: dict[tuple[str, int], list[Tensor]] = {}
        for source, specs in sources.items():
            for number, draw in enumerate(listed_draws(draws.get(source, []), specs)):
                if draw is not None:
                    self._wires[source, number] = drawn_wires(draw, specs, Placement(like.device, like.dtype))
        # Batch 0 is for what meets no draw, and has the first draw's size. The groups are numbered from 1.
        first = next((len(wires[0]) for wires in self._wires.values()), 1)
        self._rows = [first, *(self._rows_of(group) or first for group in groups)]

    def _rows_of(self, group: Sequence[tuple[str, int]]) -> int | None:
        sizes = {len(self._wires[draw][0]): draw[0] for draw in group if draw in self._wires}
        if len(sizes) > 1:
            described = " and ".join(f"{size} rows of {source!r}" for size, source in sizes.items())
            raise ValueError(f"{described} meet row by row, but their batches differ in size")
        return next(iter(sizes), None)

    def draw(self, source: str, number: int) -> Any:
        if (source, number) not in self._wires:
            raise ValueError(f"this needs at least {number + 1} draw(s) of {source!r}, as a list of batches")
        return one_or_all(self._wires[source, number])

    def rows(self, batch: int = 0) -> int:
        return self._rows[batch]

    def scalar(self, name: str) -> Tensor:
        """The step's number. No other scalar is exported."""
        return self._like.new_tensor(float(self._step))

    def constant(self, values: tuple[float, ...], shape: tuple[int, ...]) -> Tensor:
        tensor = self._like.new_tensor(values)
        return tensor.reshape(shape) if len(values) > 1 else tensor[0].expand(shape)


class NoisyInputs(Inputs):
    """Inputs with built-in noise, which needs NumPy."""

    def noise(self, name: str, distribution: str, shape: tuple[int, ...], batch: int = 0) -> Tensor:
        return noise((self._seed, self._step, name), distribution, (self.rows(batch), *shape)).to(self._like)


def drawn_wires(draw: Any, specs: Sequence[WireSpec], place: Placement) -> list[Tensor]:
    batches = by_wire(draw, [tuple((name, field.shape) for name, field in spec.fields) for spec in specs])
    if len(batches) != len(specs):
        raise BatchError(f"needs {len(specs)} tensor(s), but got {len(batches)}")
    wires = []
    for batch, spec in zip(batches, specs, strict=True):
        wires.append(to_wire(batch if spec.fields else torch.as_tensor(batch), spec, place))
    require_same_rows(wires)
    return wires


def parameters_in(modules: Mapping[str, nn.Module], *names: str) -> list[Tensor]:
    """The trainable parameters in the sets of these names."""
    sets = parameter_sets(modules)
    return [weight for name in names for weight in sets.get(name, ())]


def require_ties(modules: Mapping[str, nn.Module], expected: Sequence[str]) -> None:
    """Refuses modules that share parameters in other groups than the backward passes were planned for."""
    if unplanned := [name for name in parameter_sets(modules) if "+" in name and name not in expected]:
        raise ValueError(f"{unplanned[0]} share parameters, which they did not when this file was compiled")


@cache
def python_file(path: str) -> ModuleType:
    """Imports a file of the user's. A relative path starts from this file's folder."""
    file = (Path(__file__).parent / path).resolve()
    spec = importlib.util.spec_from_file_location(f"{__name__}_{file.stem}", file)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(file.parent))
    try:
        spec.loader.exec_module(module)
    finally:
        sys.path.remove(str(file.parent))
    if str(file.parent) not in sys.path:  # For an import inside a function.
        sys.path.append(str(file.parent))
    return module
