"""`image[channels, height, width]`: pixels from 0 to 1."""

from typing import Any

from lossloom.compiler.types.base import Type, TypeKind, Types, from_sizes


class ImageKind(TypeKind):
    example = "`image[channels, height, width]`"
    is_numeric = True
    in_unit_range = True

    def make(self, arguments: tuple[Any, ...]) -> Types | None:
        return from_sizes(self, arguments) if len(arguments) == 3 else None

    def default_divergence(self, wire: Type) -> str:
        return "mse"


IMAGE_KIND = ImageKind("image")
