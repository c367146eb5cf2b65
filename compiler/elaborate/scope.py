"""What names stand for."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, MutableMapping
from dataclasses import dataclass
from typing import NamedTuple

from lossloom.compiler.diagnostics import LossloomError, unknown
from lossloom.compiler.graph.diagram import Box, BoxKey, Wires
from lossloom.compiler.literals import Value
from lossloom.compiler.syntax.tree import Name
from lossloom.compiler.types import Type, Types

PartialTypes = tuple[Type | None, ...]


class Arity(NamedTuple):
    """How many wires a diagram takes. One that `stretches` takes more if it meets more."""

    wires: int
    stretches: bool = False


@dataclass(frozen=True)
class TypeName:
    types: Types


@dataclass(frozen=True)
class Constant:
    value: Value


@dataclass(frozen=True)
class Declared:
    """A name that stands for a box.

    `groups` counts the wires of each written output, since one type name may stand for several.
    """

    box: Box
    groups: tuple[int, ...] = ()


@dataclass(frozen=True)
class Instance:
    """What is known of a `def`'s types. It has a `box` once all of them are."""

    dom: PartialTypes
    cod: PartialTypes
    box: Box | None


@dataclass(frozen=True)
class Template:
    """A `def` whose types depend on its caller: `instance(dom, cod, with_defaults)` checks it at those types."""

    arity: Arity
    instance: Callable[[PartialTypes, PartialTypes | None, bool], Instance]
    mentions: frozenset[BoxKey]


@dataclass(frozen=True)
class NamedWires:
    wires: Wires


@dataclass(frozen=True)
class Broken:
    """A name whose definition has an error that is already reported."""


Entity = TypeName | Constant | Declared | Template | NamedWires | Broken
_DESCRIPTIONS = {TypeName: "a type", Constant: "a const", Template: "a def", NamedWires: "a wire"}


def describe(entity: Entity) -> str:
    return f"a {entity.box.kind}" if isinstance(entity, Declared) else _DESCRIPTIONS[type(entity)]


class Scope:
    def __init__(self, *levels: MutableMapping[str, Entity]) -> None:
        self.names = ChainMap(*levels)

    def inner(self) -> Scope:
        return Scope({}, *self.names.maps)

    def get(self, name: str) -> Entity | None:
        """Looks a name up. A broken name, or an unknown one under it, raises an error with no new message."""
        entity = self.names.get(name)
        if isinstance(entity, Broken):
            raise LossloomError()
        if entity is None:
            prefixes = (name[:end] for end, character in enumerate(name) if character == ".")
            if any(isinstance(self.names.get(prefix), Broken) for prefix in prefixes):
                raise LossloomError()
        return entity

    def spoil(self, names: Iterable[Name]) -> None:
        """Marks names as broken, so that their uses add no more errors."""
        self.names.update({name.text: Broken() for name in names})

    def missing(self, what: str, name: Name, kinds: tuple[type, ...], also: Iterable[str] = ()) -> LossloomError:
        """The error for an unknown name, which suggests names of these `kinds` and those in `also`."""
        known = [text for text, entity in self.names.items() if isinstance(entity, kinds)]
        return unknown(what, name.text, [*known, *also], name.span, "declare it, or import the file that does")
