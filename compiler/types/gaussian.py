"""`gaussian[T]`: a mean and a log-variance for each element of `T`, stacked along the first axis."""

from collections.abc import Mapping
from typing import Any

from lossloom.compiler.diagnostics import Span
from lossloom.compiler.types.base import UNIT_GAUSSIAN, Type, TypeKind, Types, instantiate


class GaussianKind(TypeKind):
    arguments = "types"
    example = "`gaussian[T]`, for a real or image type T"
    is_distribution = True
    returned = "its means, then its log-variances"

    def make(self, arguments: Types) -> Types | None:
        kinds = [inner.kind for inner in arguments]
        if kinds and all(kind.is_numeric or kind.is_distribution or kind.is_opaque for kind in kinds):
            return tuple(map(gaussian, arguments))
        return None

    def default_divergence(self, wire: Type) -> str:
        return "kl"

    def instantiate(self, wire: Type, bindings: Mapping[str, Types]) -> Types:
        return tuple(map(gaussian, instantiate(wire.parts, bindings)))

    def constant(self, value: Any, wire: Type, span: Span | None = None) -> tuple[float, ...]:
        return (0.0,) if value == UNIT_GAUSSIAN else super().constant(value, wire, span)


GAUSSIAN_KIND = GaussianKind("gaussian")


def gaussian(inner: Type) -> Type:
    shape = (2 * inner.shape[0], *inner.shape[1:]) if inner.concrete else ()
    return Type(f"gaussian[{inner}]", GAUSSIAN_KIND, shape, parts=(inner,))
