"""What one evaluation of a task gives back."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import Tensor

from lossloom.compiler.diagnostics import unknown

T = TypeVar("T")


class OnDemand(Mapping[str, T]):
    """A mapping that makes each value when it is first read."""

    def __init__(self, what: str, names: Collection[str], make: Callable[[str], T]) -> None:
        self._what, self._names, self._make = what, names, make
        self._cache: dict[str, T] = {}

    def __getitem__(self, name: str) -> T:
        if name not in self._names:
            error = unknown(self._what, name, self._names).diagnostics[0]
            raise KeyError(f"{error.message}: {error.hint}")
        if name not in self._cache:
            self._cache[name] = self._make(name)
        return self._cache[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return repr(dict(self)) if self._what == "law" else f"<{self._what}s {list(self)}>"


@dataclass(frozen=True)
class Losses:
    """The objective's `total`, each law's value before its weight, and the named wires.

    A name in `wires` that stands for several gives a tuple.
    """

    total: Tensor
    laws: Mapping[str, Tensor]
    wires: Mapping[str, Any]
