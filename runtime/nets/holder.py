"""Holds modules by name."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import Tensor, nn


class Modules(nn.Module, Mapping[str, nn.Module]):
    """Modules by name. Unlike `nn.ModuleDict`, it takes any name, such as `pop` or `VAE.enc`."""

    __hash__ = nn.Module.__hash__
    __eq__ = nn.Module.__eq__

    def __init__(self, modules: Mapping[str, nn.Module] | None = None) -> None:
        super().__init__()
        for name, module in (modules or {}).items():
            self[name] = module

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "training":  # The mode flag, even if a module has that name.
            object.__setattr__(self, name, value)
        else:
            nn.Module.__setattr__(self, name, value)

    def __setitem__(self, name: str, module: nn.Module) -> None:
        head, _, rest = name.partition(".")
        if rest:
            inner = self._modules.setdefault(head, Modules())
            assert isinstance(inner, Modules)
            inner[rest] = module
        else:
            self._modules[name] = module

    def __getitem__(self, name: str) -> nn.Module:
        head, _, rest = name.partition(".")
        module = self._modules.get(head)
        if module is None or isinstance(module, Modules) != bool(rest):
            raise KeyError(name)
        return module[rest] if isinstance(module, Modules) else module

    def __iter__(self) -> Iterator[str]:
        for name, module in self._modules.items():
            if isinstance(module, Modules):
                yield from (f"{name}.{rest}" for rest in module)
            else:
                yield name

    def __len__(self) -> int:
        return sum(1 for _ in self)


class Function(nn.Module):
    """A plain function, as a module."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *wires: Tensor) -> Any:
        return self.function(*wires)


def parameter_sets(modules: Mapping[str, nn.Module]) -> dict[str, list[Tensor]]:
    """Trainable parameters by their owners: under "f" those of `f` alone, and under "f+g" those it shares with `g`."""
    owners: dict[Tensor, list[str]] = {}
    for name in sorted(modules):
        for weight in modules[name].parameters():
            if weight.requires_grad:
                owners.setdefault(weight, []).append(name)
    sets: dict[str, list[Tensor]] = {}
    for tensor, names in owners.items():
        sets.setdefault("+".join(names), []).append(tensor)
    return sets
