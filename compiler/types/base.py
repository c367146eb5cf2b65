"""A type, and the questions that the compiler asks of its kind."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

from lossloom.compiler import limits
from lossloom.compiler.diagnostics import Span, user_error
from lossloom.compiler.literals import is_number, is_whole

UNIT_GAUSSIAN = "unit_gaussian"


class TypeKind(str):
    """A family of types, such as `real` or `class`. Each kind is a subclass that overrides these defaults.

    Like a member of a `StrEnum` it equals its name, which is how the runtime looks it up and how runs store it.
    """

    # How it is written: what stands in its brackets, and an example for error messages.
    arguments: Literal["sizes", "labels", "types", "fields"] = "sizes"
    example = ""
    can_be_field = True

    # What its values are. Only floats take part in arithmetic.
    dtype: Literal["float", "int64"] = "float"
    is_numeric = False  # Plain numbers, each of which stands by itself.
    is_discrete = False  # Probabilities of labels.
    is_categorical = False  # Its probabilities sum to 1 along the first axis, and all zeros mark a missing one.
    in_unit_range = False
    is_distribution = False  # The parameters of a distribution over its one part.
    is_opaque = False  # Nothing is known of it yet, so any word may take it.
    is_parameter = False  # The type parameter of a pattern.
    is_sample = False  # The randomness of a call, which only the prover puts on a wire.

    returned = "it"  # What a module returns for it, in the words of an error message.

    # The operators that it lowers to.
    activation = ""  # From what a module returns to its value.
    hardening = ""  # From its value to a hard label.
    agreement = ""  # From two values and their mask to each sample's accuracy.

    # Whether an argument of a diagram that runs on its own may have missing values.
    may_be_missing = False

    def make(self, arguments: tuple[Any, ...]) -> Types | None:
        """The wires of the type with these arguments in its brackets. None if they don't fit."""
        return None

    def default_divergence(self, wire: Type) -> str:
        """The word that `~` means on this type. Empty if that is not known."""
        return ""

    def mask_shape(self, wire: Type) -> tuple[int, ...]:
        """The shape of one sample of the mask of its missing values."""
        return wire.shape

    def label_count(self, wire: Type) -> int:
        return wire.size

    def is_label(self, constant: object) -> bool:
        """Whether a literal names a hard label."""
        return False

    def unprovable(self, wire: Type) -> str:
        """What to call the wire if the prover can't reason about it. Empty if it can."""
        return ""

    def instantiate(self, wire: Type, bindings: Mapping[str, Types]) -> Types:
        """The wires of a generic type, once its type parameters are bound."""
        return (wire,)

    def constant(self, value: Any, wire: Type, span: Span | None = None) -> tuple[float, ...]:
        """What a literal means on this wire: one sample's elements, flat, or a single number that fills it."""
        if isinstance(value, tuple):
            return _list_elements(value, wire, span)
        if value == UNIT_GAUSSIAN and not wire.labels:
            raise user_error("type-mismatch", f"`unit_gaussian` is a gaussian, but this place needs `{wire}`", span)
        return self._single_constant(value, wire, span)

    def _single_constant(self, value: Any, wire: Type, span: Span | None) -> tuple[float, ...]:
        if isinstance(value, str):
            raise user_error("type-mismatch", f'"{value}" is a string, but this place needs `{wire}`', span)
        return (float(value),)


@dataclass(frozen=True)
class Type:
    """The type of one wire. Two types of one shape differ by their names. `shape` leaves out the batch axis.

    A record's `parts` are the types of its `fields`, which lie side by side in a flat sample.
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
        """Whether a pattern's type parameter occurs in it."""
        return self.kind.is_parameter or any(part.generic for part in self.parts)

    @property
    def scalar(self) -> bool:
        return self.kind.is_numeric and self.shape == (1,)

    @property
    def discrete(self) -> bool:
        return self.kind.is_discrete

    @property
    def is_one_label(self) -> bool:
        """Whether it is a class or a single bit."""
        return self.kind.is_categorical or (self.discrete and self.shape == (1,))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def starts(self) -> tuple[int, ...]:
        """Where each field of a record starts in its flat sample."""
        return tuple(accumulate((part.size for part in self.parts[:-1]), initial=0))


Types = tuple[Type, ...]


def shaped(kind: TypeKind, shape: tuple[int, ...]) -> Type:
    return Type(f"{kind}[{', '.join(map(str, shape))}]", kind, shape)


def from_sizes(kind: TypeKind, sizes: tuple[Any, ...]) -> Types | None:
    """The type with these written sizes. None unless each is a whole number."""
    if not all(map(is_whole, sizes)):
        return None
    wire = shaped(kind, tuple(map(int, sizes)))
    if wire.size > limits.WIRE_ELEMENTS:
        raise user_error("limit", f"one row of `{wire}` has more than {limits.WIRE_ELEMENTS:,} elements")
    return (wire,)


def instantiate(types: Iterable[Type], bindings: Mapping[str, Types]) -> Types:
    """Replaces each type parameter by the wires that it stands for."""
    wires: list[Type] = []
    for wire in types:
        wires += wire.kind.instantiate(wire, bindings) if wire.generic else [wire]
    return tuple(wires)


def show(types: Iterable[Type | None]) -> str:
    names = [str(wire or "?") for wire in types]
    return names[0] if len(names) == 1 else f"({', '.join(names)})"


def _list_elements(value: tuple[Any, ...], wire: Type, span: Span | None) -> tuple[float, ...]:
    flat, shape = list(value), [len(value)]
    while flat and all(isinstance(item, tuple) and len(item) == len(flat[0]) for item in flat):
        shape.append(len(flat[0]))
        flat = [inner for item in flat for inner in item]
    if not all(map(is_number, flat)) or tuple(shape) not in (wire.shape, (wire.size,)):
        raise user_error(
            "bad-value", f"this list doesn't fit `{wire}`", span, f"give numbers of shape {list(wire.shape)}"
        )
    return tuple(map(float, flat))
