"""Records the tensor operations of a step, forward and backward, as straight-line Python.

A replay runs the same kernels in the same order, so it gives the same bits, with no autograd and no module calls.
Tensors are known by their storage, which drops every view from the recording and keeps writes in place right.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes, _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_leaves

Replay = Callable[..., Iterator[Any]]
_DEPENDS_ON_DATA = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def _storage(tensor: Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def _geometry(tensor: Tensor) -> tuple[tuple[int, ...], tuple[int, ...], int]:
    return tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())


def _tensors(*values: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


class Tape(TorchDispatchMode):
    """`inputs` are what a replay is given afresh. Any other outside tensor, such as a parameter, is read in place."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self._buffers: dict[StorageWeakRef, tuple[str, Any, torch.dtype]] = {}
        self._names: dict[str, Any] = {}
        self._lines: list[str] = []
        self._last_use: dict[str, int] = {}
        self._read_outside: set[StorageWeakRef] = set()
        self._sound = True
        self._arguments = ", ".join(map(self._target, inputs))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        given, made = _tensors(args, kwargs), _tensors(result)
        is_dense = all(tensor.layout is torch.strided and not tensor._is_zerotensor() for tensor in given + made)
        if not is_dense or _DEPENDS_ON_DATA.intersection(func.tags) or func.__name__.startswith(("resize", "set_")):
            self._sound = False
        elif self._sound and torch.Tag.inplace_view not in func.tags:
            is_view = {*map(_storage, made)} <= {*map(_storage, given)}
            if func._schema.is_mutable or not is_view:
                self._call(func._op, args, kwargs or {}, result)
        return result

    def _call(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any], result: Any) -> None:
        arguments = [*map(self._text, args), *(f"{name}={self._text(value)}" for name, value in kwargs.items())]
        self._lines.append(f"{self._target(result)} = {self._constant(function)}({', '.join(arguments)})")

    def _constant(self, value: Any) -> str:
        self._names[name := f"c{len(self._names)}"] = value
        return name

    def _target(self, value: Any) -> str:
        if isinstance(value, tuple | list):
            return f"[{', '.join(map(self._target, value))}]"
        if not isinstance(value, Tensor) or _storage(value) in self._buffers or _storage(value) in self._read_outside:
            return "_"
        name = f"b{len(self._buffers)}"
        self._buffers[_storage(value)], self._last_use[name] = (name, _geometry(value), value.dtype), len(self._lines)
        return name

    def _text(self, value: Any) -> str:
        if isinstance(value, tuple | list) and _tensors(value):
            return f"[{', '.join(map(self._text, value))}]"
        if not isinstance(value, Tensor):
            return self._constant(value)
        if _storage(value) not in self._buffers:
            self._read_outside.add(_storage(value))
            return self._constant(value.detach())
        name, geometry, dtype = self._buffers[_storage(value)]
        self._last_use[name] = len(self._lines)
        self._sound &= dtype == value.dtype
        return name if geometry == _geometry(value) else f"{name}.as_strided{_geometry(value)}"

    def pause(self, values: Sequence[Tensor | None]) -> None:
        """A replay yields these values here."""
        self._lines.append(f"yield [{', '.join(map(self._text, values))}]")

    def finish(self) -> Replay | None:
        """None if the step did something that a replay would get wrong."""
        if not self._sound:
            return None
        lines = list(self._lines)
        for name, line in self._last_use.items():
            lines[line] += f"; del {name}"
        exec(f"def replay({self._arguments}):\n    " + "\n    ".join(lines), self._names)
        replay: Replay = self._names.pop("replay")
        return replay


def as_one_operation(function: Callable[..., tuple[Tensor, ...]], *inputs: Any) -> tuple[Tensor, ...]:
    """Calls `function`, with no gradient through it. On a tape it stays a call, so any Python in it runs each time."""
    tape = next((mode for mode in _get_current_dispatch_mode_stack() if isinstance(mode, Tape)), None)
    if tape is None:
        return function(*inputs)

    @torch.no_grad()
    def fresh(*wires: Any) -> tuple[Tensor, ...]:
        return tuple(found.clone(memory_format=torch.contiguous_format) for found in function(*wires))

    with _disable_current_modes():
        results = fresh(*inputs)
        tape._call(fresh, inputs, {}, results)
    return results
