"""Types, the colours of the wires."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Literal

# A `variable` is a pattern's type parameter, and `joined` is a `concat` of wires whose shapes are not yet known.
# Only the prover has wires that carry a `sample`.
TypeKind = Literal[
    "real", "image", "class", "bit", "gaussian", "record", "text", "abstract", "variable", "joined", "sample"
]


@dataclass(frozen=True)
class Type:
    """Nominal: two types of one shape differ by their names. `shape` leaves out the batch axis.

    A record's `parts` are the types of its `fields`, which lie side by side in a flat row.
    """

    name: str
    kind: TypeKind
    shape: tuple[int, ...] = ()
    labels: tuple[str, ...] = ()
    parts: tuple[Type, ...] = ()
    fields: tuple[str, ...] = ()
    tokenizer: str = ""

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    @property
    def concrete(self) -> bool:
        return bool(self.shape)

    @property
    def generic(self) -> bool:
        return self.kind == "variable" or any(part.generic for part in self.parts)

    @property
    def scalar(self) -> bool:
        return self.kind == "real" and self.shape == (1,)

    @property
    def discrete(self) -> bool:
        return self.kind in ("class", "bit")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def starts(self) -> tuple[int, ...]:
        """Where each field of a record starts in its flat row."""
        return tuple(accumulate((part.size for part in self.parts[:-1]), initial=0))


Types = tuple[Type, ...]
REAL = Type("real", "real", (1,))
ANY = Type("any type", "abstract")
BIT = Type("bit", "bit", (1,))


def shaped(kind: TypeKind, shape: tuple[int, ...]) -> Type:
    return Type(f"{kind}[{', '.join(map(str, shape))}]", kind, shape)


def gaussian(inner: Type) -> Type:
    shape = (2 * inner.shape[0], *inner.shape[1:]) if inner.concrete else ()
    return Type(f"gaussian[{inner}]", "gaussian", shape, parts=(inner,))


def joined(parts: Types) -> Type:
    """The type of `concat`: along axis 1 where the other axes agree, else flat."""
    if not all(part.concrete for part in parts):
        return Type(f"concat{show(parts)}", "joined", parts=parts)
    if len({part.shape[1:] for part in parts}) > 1:
        return shaped("real", (sum(part.size for part in parts),))
    kind: TypeKind = "image" if all(part.kind == "image" for part in parts) else "real"
    return shaped(kind, (sum(part.shape[0] for part in parts), *parts[0].shape[1:]))


def instantiate(types: Iterable[Type], bindings: Mapping[str, Types]) -> Types:
    """Replaces each type parameter by the wires that it stands for."""
    result: list[Type] = []
    for old in types:
        if not old.generic:
            result.append(old)
        elif old.kind == "variable":
            result += bindings[old.name]
        elif old.kind == "gaussian":
            result += map(gaussian, instantiate(old.parts, bindings))
        else:
            result.append(joined(instantiate(old.parts, bindings)))
    return tuple(result)


def show(types: Iterable[Type | None]) -> str:
    names = [str(found or "?") for found in types]
    return names[0] if len(names) == 1 else f"({', '.join(names)})"
