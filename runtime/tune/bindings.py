"""Finds the quickest way to call an operator from Python."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_HOMES = (torch._C._VariableFunctions, torch._C._nn, torch._C.TensorBase)
_found: dict[Hashable, Callable[..., Any]] = {}


class _ReachedError(Exception):
    pass


class _Intercept(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise _ReachedError(func, _identities(args, kwargs or {}))


def _identities(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    def identity(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [*map(identity, value)]
        return id(value) if isinstance(value, torch.Tensor) else value

    return [identity(args), {name: identity(value) for name, value in kwargs.items()}]


def _reaches(function: Any, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    try:
        with _Intercept():
            function(*args, **kwargs)
    except _ReachedError as reached:
        return bool(reached.args == (operator, _identities(args, kwargs)))
    except (TypeError, RuntimeError):
        pass
    return False


def binding(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Callable[..., Any]:
    """A function such as `torch.add` is called in half the time of `aten.add`.

    It is taken if it proves to lead there.
    """
    key = operator, *map(type, args), *kwargs
    if key not in _found:
        named = (getattr(home, operator.overloadpacket.__name__, None) for home in _HOMES)
        _found[key] = next((each for each in named if each and _reaches(each, operator, args, kwargs)), operator._op)
    return _found[key]
