"""`gaussian[T]`: the means of a `T`, and then its log-variances."""

from lossloom.runtime.types.base import RuntimeType
from lossloom.runtime.types.schema import Column


class GaussianType(RuntimeType):
    @property
    def code_size(self) -> int:
        return self.size // 2

    def default_columns(self, name: str = "") -> list[Column]:
        (inner,) = self.parts
        stem = name or inner.name
        return mean_columns(inner, stem) + inner.default_columns(f"{stem}_log_variance")


def mean_columns(inner: RuntimeType, stem: str) -> list[Column]:
    """The columns that hold the means of a `gaussian[inner]`."""
    return inner.default_columns(f"{stem}_mean")
