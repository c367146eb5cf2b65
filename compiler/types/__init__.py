"""Types, the colours of the wires. Each kind of type has a file, and `KINDS` lists those that a file may write."""

from collections.abc import Mapping

from lossloom.compiler.types.base import UNIT_GAUSSIAN, Type, TypeKind, Types, instantiate, shaped, show
from lossloom.compiler.types.bit import BIT, BIT_KIND
from lossloom.compiler.types.classes import CLASS_KIND
from lossloom.compiler.types.gaussian import GAUSSIAN_KIND, gaussian
from lossloom.compiler.types.image import IMAGE_KIND
from lossloom.compiler.types.internal import ABSTRACT_KIND, ANY, SAMPLE_KIND, VARIABLE_KIND, joined
from lossloom.compiler.types.real import REAL, REAL_KIND
from lossloom.compiler.types.record import RECORD_KIND
from lossloom.compiler.types.text import TEXT_KIND

__all__ = [
    "ABSTRACT_KIND", "ANY", "BIT", "BIT_KIND", "CLASS_KIND", "GAUSSIAN_KIND", "IMAGE_KIND", "KINDS", "REAL",
    "REAL_KIND", "RECORD_KIND", "SAMPLE_KIND", "TEXT_KIND", "UNIT_GAUSSIAN", "VARIABLE_KIND", "Type", "TypeKind",
    "Types", "gaussian", "instantiate", "joined", "shaped", "show",
]  # fmt: skip

KINDS: Mapping[str, TypeKind] = {
    str(kind): kind for kind in (REAL_KIND, IMAGE_KIND, CLASS_KIND, BIT_KIND, GAUSSIAN_KIND, RECORD_KIND, TEXT_KIND)
}
