"""Records a rehearsal of a step, so that later steps need no autograd and no module calls."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes, _get_current_dispatch_mode_stack

from lossloom.runtime.tune.bindings import binding
from lossloom.runtime.tune.recording import Line, RecordedPhase, Recording, Sort, View, views_in

_DEPENDS_ON_DATA = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def _storage(tensor: Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def _tensors(values: Iterable[Any]) -> list[Tensor]:
    lists = (value if isinstance(value, tuple | list) else [value] for value in values)
    return [each for found in lists for each in found if isinstance(each, Tensor)]


class Tape(TorchDispatchMode):
    """`inputs` are what a replay is given afresh. The `varying` tensors, such as parameters, are read in place."""

    def __init__(self, inputs: Sequence[Tensor], varying: Iterable[Tensor]) -> None:
        super().__init__()
        self._recording, self._lines, self._sound = Recording(), list[Line](), True
        self._buffers: dict[StorageWeakRef, tuple[int, torch.dtype]] = {}
        self._recording.inputs = [self._add(tensor) for tensor in inputs]
        self._recording.varying = {self._view(tensor).buffer for tensor in varying}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        given, made = _tensors((*args, *kwargs.values())), _tensors([result])
        is_dense = all(tensor.layout is torch.strided and not tensor._is_zerotensor() for tensor in given + made)
        if not is_dense or _DEPENDS_ON_DATA.intersection(func.tags) or func.__name__.startswith(("resize", "set_")):
            self._sound = False
        elif self._sound and torch.Tag.inplace_view not in func.tags:
            is_view = {*map(_storage, made)} <= {*map(_storage, given)}
            if func._schema.is_mutable or not is_view:
                sort = Sort.RANDOM if torch.Tag.nondeterministic_seeded in func.tags else Sort.PURE
                self._note(binding(func, args, kwargs), args, kwargs, result, sort, _written(func, args, kwargs))
        return result

    def _note(
        self, function: Callable[..., Any], args: Any, kwargs: Any, result: Any, sort: Sort, written: Sequence[Any] = ()
    ) -> None:
        arguments = [*map(self._argument, args)]
        keywords = {name: self._argument(value) for name, value in kwargs.items()}
        changed = frozenset(view.buffer for view in views_in(map(self._argument, written)))
        made = tuple(map(self._made, result)) if isinstance(result, tuple | list) else self._made(result)
        self._lines.append(Line(function, arguments, keywords, made, changed, sort))

    def _add(self, tensor: Tensor) -> int:
        self._buffers[_storage(tensor)] = (buffer := len(self._recording.whole)), tensor.dtype
        self._recording.whole.append(self._view(tensor))
        return buffer

    def _made(self, value: Any) -> int | None:
        return self._add(value) if isinstance(value, Tensor) and _storage(value) not in self._buffers else None

    def _view(self, tensor: Tensor) -> View:
        if _storage(tensor) not in self._buffers:
            self._recording.outside[self._add(tensor)] = tensor
        buffer, dtype = self._buffers[_storage(tensor)]
        self._sound &= dtype == tensor.dtype
        return View(buffer, (tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset())))

    def _argument(self, value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [*map(self._argument, value)]
        return self._view(value) if isinstance(value, Tensor) else value

    def end_phase(self, results: Sequence[Tensor | None]) -> None:
        if self._sound:
            self._recording.phases.append(RecordedPhase(self._lines, self._argument(results)))
        self._lines = []

    def finish(self) -> Recording | None:
        """None if the step did something that a replay would get wrong."""
        self._recording.outside = {buffer: tensor.detach() for buffer, tensor in self._recording.outside.items()}
        return self._recording if self._sound else None


def _written(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """SchemaInfo also knows that batch norm writes its statistics in training, which the schema leaves out."""
    given = {found.name: value for found, value in zip(func._schema.arguments, args, strict=False)} | kwargs
    schema = torch._C._SchemaInfo(func._schema)
    schema.add_argument_values({name: value for name, value in given.items() if isinstance(value, bool)})
    return [value for name, value in given.items() if _tensors([value]) and schema.is_mutable(name)]


def as_one_operation(
    function: Callable[..., tuple[Tensor, ...]], stand_ins: Callable[..., tuple[Tensor, ...]], *inputs: Any
) -> tuple[Tensor, ...]:
    """Calls `function`, with no gradient through it. On a tape it stays a call, so its Python runs once a real step.

    A rehearsal gets `stand_ins` for its results instead.
    """
    tape = next((mode for mode in _get_current_dispatch_mode_stack() if isinstance(mode, Tape)), None)
    if tape is None:
        return function(*inputs)
    with _disable_current_modes():
        blanks = stand_ins(*inputs)

        @torch.no_grad()
        def call(is_real: bool, *wires: Any) -> tuple[Tensor, ...]:
            pairs = zip(blanks, function(*wires) if is_real else blanks, strict=True)
            return tuple(torch.empty(blank.shape, dtype=blank.dtype, device="cpu").copy_(real) for blank, real in pairs)

        tape._note(call, inputs, {}, results := call(False), Sort.PYTHON)
    return results
