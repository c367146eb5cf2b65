"""`real` and `real[n, ...]`: any numbers."""

from typing import Any

from lossloom.compiler.types.base import Type, TypeKind, Types, from_sizes


class RealKind(TypeKind):
    example = "`real` or `real[32]`"
    is_numeric = True
    may_be_missing = True

    def make(self, arguments: tuple[Any, ...]) -> Types | None:
        return from_sizes(self, arguments) if arguments else (REAL,)

    def default_divergence(self, wire: Type) -> str:
        return "mse"


REAL_KIND = RealKind("real")
REAL = Type("real", REAL_KIND, (1,))
