"""What an exported file needs besides operators and networks. Like them, it is carried as source."""

import importlib.util
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lossloom.runtime.nets.holder import Function, Modules, parameter_sets


class Losses(NamedTuple):
    """`laws` holds each law's value before its weight. Train by `total`, which alone respects `trains`."""

    total: Tensor
    laws: dict[str, Tensor]
    wires: dict[str, Any]


def make_boxes(given: Mapping[str, Any], *tables: Mapping[str, Callable[[], Any] | None]) -> list[Modules]:
    """For each table, its modules. Those that are not `given` are made."""
    if unknown := set(given).difference(*tables):
        raise ValueError(f"there is no learner or process {min(unknown)!r}")
    holders = [Modules() for _ in tables]
    for holder, table in zip(holders, tables, strict=True):
        for name, make in table.items():
            if name not in given and make is None:
                raise ValueError(f"pass a module for {name!r} in `learners`")
            found = make() if make and name not in given else given[name]
            holder[name] = found if isinstance(found, nn.Module) else Function(found)
    return holders


def probabilities(labels: Tensor, classes: int, like: Tensor) -> Tensor:
    is_labels = not labels.is_floating_point() and labels.shape[1:] != (classes,)
    return (F.one_hot(labels.flatten().long(), classes) if is_labels else labels).to(like)


def floats(values: Tensor, shape: tuple[int, ...], like: Tensor) -> Tensor:
    if values.shape[1:] != shape and (values.dim(), shape) != (1, (1,)):
        raise ValueError(f"expected a batch of shape {shape}, but got {tuple(values.shape)}")
    return values.reshape(-1, *shape).to(like)


def pixels(values: Tensor, shape: tuple[int, ...], like: Tensor) -> Tensor:
    return floats(values / 255 if values.dtype == torch.uint8 else values, shape, like)


def joined_fields(fields: Any, shapes: Sequence[tuple[int, ...]], like: Tensor) -> Tensor:
    """A record's flat row. A class may be given as integer labels."""
    if isinstance(fields, Tensor):
        return fields.to(like)
    parts = (
        probabilities(part, shape[0], like) if shape[0] > 1 and part.dim() == 1 else floats(part, shape, like)
        for part, shape in zip(fields, shapes, strict=True)
    )
    return torch.cat([part.flatten(1) for part in parts], 1)


def adapted(module: Callable[..., Any], *shapes: tuple[int, ...]) -> Callable[..., Any]:
    """Calls a module that may write to its inputs, or leave out an axis of length one."""

    def call(*wires: Tensor) -> Any:
        result = module(*(wire.clone(memory_format=torch.contiguous_format) for wire in wires))
        results = result if isinstance(result, tuple | list) else (result,)
        rows = len(wires[0]) if wires else 1
        shaped = tuple(found.reshape(rows, *shape) for found, shape in zip(results, shapes, strict=True))
        return shaped if shaped[1:] else shaped[0]

    return call


def each_row(sample: Callable[[], Any], rows: int) -> Any:
    """A batch from a random box that has no inputs."""
    samples = [sample() for _ in range(rows)]
    return tuple(map(torch.cat, zip(*samples, strict=True))) if isinstance(samples[0], tuple) else torch.cat(samples)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    modes = {inner: inner.training for inner in module.modules()}
    module.eval()
    try:
        yield
    finally:
        module.train(modes[module])
        for inner, mode in modes.items():
            inner.training = mode


def parameters_in(modules: Mapping[str, nn.Module], *names: str) -> list[Tensor]:
    sets = parameter_sets(modules)
    return [weight for name in names for weight in sets.get(name, ())]


def require_ties(modules: Mapping[str, nn.Module], expected: Sequence[str]) -> None:
    """The backward passes were planned for modules that share parameters in just these groups."""
    if unplanned := [name for name in parameter_sets(modules) if "+" in name and name not in expected]:
        raise ValueError(f"{unplanned[0]} share parameters, which they did not when this file was compiled")


@cache
def python_file(path: str) -> ModuleType:
    """A relative path starts from this file's folder."""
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
