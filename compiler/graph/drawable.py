"""Lets a notebook show a task or a diagram, though the graph knows nothing of drawing."""

from collections.abc import Callable
from typing import Any, ClassVar


class Drawable:
    """Something that a notebook shows as SVG. The package's `__init__` supplies the `renderer`."""

    renderer: ClassVar[Callable[[Any], str]]

    def _repr_svg_(self) -> str:
        return Drawable.renderer(self)
