"""Kinds of type that only the compiler uses. They have no built-in name and no shape."""

from collections.abc import Mapping

from lossloom.compiler.types.base import Type, TypeKind, Types, instantiate, shaped, show
from lossloom.compiler.types.image import IMAGE_KIND
from lossloom.compiler.types.real import REAL_KIND


class AbstractKind(TypeKind):
    """A type that is only a name, as in `type Image`."""

    is_opaque = True


class VariableKind(AbstractKind):
    """A pattern's type parameter, which stands for any number of wires."""

    is_parameter = True

    def instantiate(self, wire: Type, bindings: Mapping[str, Types]) -> Types:
        return bindings[wire.name]


class JoinedKind(AbstractKind):
    """A `concat` of wires whose shapes are not yet known."""

    def instantiate(self, wire: Type, bindings: Mapping[str, Types]) -> Types:
        return (joined(instantiate(wire.parts, bindings)),)


class SampleKind(TypeKind):
    """The randomness of a draw or a random call, which the prover passes to it as an input."""

    is_sample = True


ABSTRACT_KIND = AbstractKind("abstract")
VARIABLE_KIND = VariableKind("variable")
JOINED_KIND = JoinedKind("joined")
SAMPLE_KIND = SampleKind("sample")
ANY = Type("any type", ABSTRACT_KIND)


def joined(parts: Types) -> Type:
    """The type of `concat`: along axis 1 where the other axes agree, else flat."""
    if not all(part.concrete for part in parts):
        return Type(f"concat{show(parts)}", JOINED_KIND, parts=parts)
    if len({part.shape[1:] for part in parts}) > 1:
        return shaped(REAL_KIND, (sum(part.size for part in parts),))
    kind = IMAGE_KIND if all(part.kind == IMAGE_KIND for part in parts) else REAL_KIND
    return shaped(kind, (sum(part.shape[0] for part in parts), *parts[0].shape[1:]))
