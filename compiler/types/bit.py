"""`bit`: the probability that something is true. `bit[n, ...]` is several, as for multi-label targets or masks."""

from typing import Any

from lossloom.compiler.diagnostics import Span, user_error
from lossloom.compiler.types.base import Type, TypeKind, Types, from_sizes


class BitKind(TypeKind):
    example = "`bit` or `bit[5]`"
    is_discrete = True
    in_unit_range = True
    returned = "its logit"
    activation = "sigmoid"
    hardening = "threshold"
    agreement = "bit_agreement"
    may_be_missing = True

    def make(self, arguments: tuple[Any, ...]) -> Types | None:
        return from_sizes(self, arguments) if arguments else (BIT,)

    def default_divergence(self, wire: Type) -> str:
        return "kl" if wire.shape == (1,) else "bce"

    def label_count(self, wire: Type) -> int:
        return 2

    def is_label(self, constant: object) -> bool:
        return constant in (0, 1)

    def unprovable(self, wire: Type) -> str:
        return "" if wire.shape == (1,) else "a wire of several bits"

    def _single_constant(self, value: Any, wire: Type, span: Span | None) -> tuple[float, ...]:
        (probability,) = super()._single_constant(value, wire, span)
        if not 0 <= probability <= 1:
            message = f"`{wire}` is a probability, so it can't be {value}"
            raise user_error("bad-value", message, span, "use a number from 0 to 1")
        return (probability,)


BIT_KIND = BitKind("bit")
BIT = Type("bit", BIT_KIND, (1,))
