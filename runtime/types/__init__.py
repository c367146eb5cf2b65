"""What the runtime does with the values of each kind of type. A kind is one file here, and one entry of `KINDS`."""

from collections.abc import Mapping
from functools import lru_cache

from lossloom.compiler.types import Type
from lossloom.runtime.types.base import RuntimeType
from lossloom.runtime.types.bit import BitType
from lossloom.runtime.types.classes import ClassType
from lossloom.runtime.types.gaussian import GaussianType
from lossloom.runtime.types.image import ImageType
from lossloom.runtime.types.real import RealType
from lossloom.runtime.types.record import RecordType
from lossloom.runtime.types.text import TextType

__all__ = ["KINDS", "RuntimeType", "runtime_type"]

KINDS: Mapping[str, type[RuntimeType]] = {
    "real": RealType,
    "image": ImageType,
    "class": ClassType,
    "bit": BitType,
    "gaussian": GaussianType,
    "record": RecordType,
    "text": TextType,
}


@lru_cache(4096)
def runtime_type(wire: Type) -> RuntimeType:
    """The runtime's side of a compiler type. An abstract one has no values, and gets the defaults."""
    parts = tuple(map(runtime_type, wire.parts))
    return KINDS.get(wire.kind, RuntimeType)(wire.name, wire.shape, wire.labels, parts, wire.fields, wire.tokenizer)
