"""Reads a module's bytecode, without running it, to see whether a trace would capture all that it does.

torch.fx records tensor operations only. It would miss a counter, a Python random number or a `with torch.no_grad()`.
"""

import dis
import math
import operator
from collections.abc import Iterator
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import nn

from lossloom.runtime.step.known import FUNCTIONS, words
from lossloom.runtime.step.watch import Watch

_EFFECTS = ("STORE_ATTR", "DELETE_ATTR", "STORE_GLOBAL", "DELETE_GLOBAL", "IMPORT_NAME", "PUSH_EXC_INFO", "MATCH_CLASS")
_BUILTINS = words("abs all any enumerate float int len list map max min range reversed round sum super tuple zip")
_ERRORS = words("AssertionError NotImplementedError RuntimeError TypeError ValueError")
_MODULE_CHANGES = words("train eval apply requires_grad_ zero_grad")
_CONTAINER_CHANGES = words("append clear extend insert pop popitem remove reverse setdefault sort update")
_PLAIN = (type(None), bool, int, float, str, range, slice, torch.dtype, torch.device, torch.memory_format)
_OWN_ATTRIBUTES = frozenset(vars(nn.Module()))
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
GLOBAL_HOOKS = tuple(getattr(nn.modules.module, f"_global{name}") for name in HOOKS)


def inert(module: nn.Module) -> Watch | None:
    """A watch on every Python value that the module's code reads, or None if it may do more than compute."""
    return _Reader(list(module.modules())).read()


def is_torch_layer(module: nn.Module) -> bool:
    return type(module).__module__.startswith("torch.nn.modules.")


class _Reader:
    def __init__(self, modules: list[nn.Module]) -> None:
        self._modules = modules
        self._watch = Watch()
        self._names = ["forward", "__call__", "__getattr__", "__getattribute__", "_conv_forward"]
        self._seen = {id(module) for module in modules}
        self._reads_container = self._changes_container = False

    def read(self) -> Watch | None:
        if any(GLOBAL_HOOKS) or not all(map(self._module, self._modules)):
            return None
        for name in self._names:  # The list grows with the attributes that each function reads.
            if name in _MODULE_CHANGES or name.startswith("register_"):
                return None
            self._changes_container |= name in _CONTAINER_CHANGES
            if not all(self._attribute(module, name) for module in self._modules):
                return None
        return None if self._reads_container and self._changes_container else self._watch

    def _module(self, module: nn.Module) -> bool:
        if is_torch_layer(module):
            for name in vars(module).keys() - _OWN_ATTRIBUTES:
                self._watch.entry(vars(module), name)
        self._watch.entry(vars(module), "forward")
        tensors = (*module.parameters(recurse=False), *module.buffers(recurse=False))
        return (
            (is_torch_layer(module) or not type(module).__module__.startswith("torch."))
            and "forward" not in vars(module)
            and type(module).train is nn.Module.train
            and not any(getattr(module, hooks) for hooks in HOOKS)
            and all(type(tensor) in (nn.Parameter, torch.Tensor) for tensor in tensors)
        )

    def _attribute(self, module: nn.Module, name: str) -> bool:
        if name in vars(module) and name not in _OWN_ATTRIBUTES:
            self._watch.entry(vars(module), name)
            return self._value(vars(module)[name])
        owners = (owner for owner in type(module).__mro__[:-1] if not owner.__module__.startswith("torch."))
        found = [vars(owner) for owner in owners if name in vars(owner)]
        for namespace in found:
            self._watch.entry(namespace, name)
            self._watch.entry(vars(module), name)
        return all(self._value(namespace[name]) for namespace in found)

    def _value(self, value: Any) -> bool:
        if isinstance(value, _PLAIN) or id(value) in self._seen:
            return True
        if isinstance(value, FunctionType | BuiltinFunctionType):
            home = value.__module__ or ""
            if home.partition(".")[0] == "torch":
                return value.__name__.rstrip("_") in FUNCTIONS
            if home in (math.__name__, operator.add.__module__):
                return not value.__name__.endswith("item")
        if isinstance(value, FunctionType):
            self._seen.add(id(value))
            return self._function(value)
        if isinstance(value, staticmethod | property | partial):
            inner = (
                value.__func__
                if isinstance(value, staticmethod)
                else value.fget
                if isinstance(value, property)
                else (value.func, value.args, tuple(value.keywords.values()))
            )
            return self._value(inner)
        if type(value) in (list, dict):
            self._seen.add(id(value))
            self._reads_container = True
            value = value.values() if isinstance(value, dict) else value
            self._watch.contents(value)
        elif not isinstance(value, tuple):
            return False
        return all(map(self._value, value))

    def _function(self, function: FunctionType) -> bool:
        try:
            cells = dict(
                zip(
                    function.__code__.co_freevars,
                    (cell.cell_contents for cell in function.__closure__ or ()),
                    strict=True,
                )
            )
        except ValueError:  # A variable of the enclosing function is not set yet.
            return False
        cells.pop("__class__", None)
        for cell in function.__closure__ or ():
            self._watch.entry(_Cell(cell), "")
        defaults = (function.__defaults__, tuple((function.__kwdefaults__ or {}).values()))
        return self._value(defaults) and all(
            self._code(code, function.__globals__, cells) for code in _nested(function.__code__)
        )

    def _code(self, code: CodeType, names: dict[str, Any], cells: dict[str, Any]) -> bool:
        held: ModuleType | None = None
        for step in dis.get_instructions(code):
            name, reads_attribute = step.argval, step.opname in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
            if (
                step.opname in _EFFECTS
                or (step.opname == "STORE_DEREF" and name in cells)
                or (held and not reads_attribute)
            ):
                return False
            self._changes_container |= step.opname in ("STORE_SUBSCR", "DELETE_SUBSCR") or step.argrepr == "+="
            value = None
            if held:
                self._watch.entry(vars(held), name)
                value = getattr(held, name, object())
            elif reads_attribute and name not in self._names:
                self._names.append(name)
            elif step.opname == "LOAD_GLOBAL":
                self._watch.entry(names, name)
                value = names.get(name, None if name in _BUILTINS | _ERRORS else object())
            elif step.opname in ("LOAD_DEREF", "LOAD_CLOSURE"):
                value = cells.get(name)
            held = value if isinstance(value, ModuleType) else None
            is_own_class = isinstance(value, type) and any(type(module) is value for module in self._modules)
            if not (held or (is_own_class and "super" in code.co_names) or self._value(value)):
                return False
        return True


class _Cell(NamedTuple):
    """A closure's variable, as a namespace that can be watched."""

    cell: Any

    def get(self, name: str) -> Any:
        return self.cell.cell_contents


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
