"""From `.diag` text to a checked program and a schedule, without torch."""

from typing import Any

from lossloom.compiler.diagnostics import Diagnostic, LossloomError
from lossloom.compiler.elaborate.program import load_program
from lossloom.compiler.graph.drawable import Drawable

__all__ = ["Diagnostic", "LossloomError", "load_program"]


def _to_svg(subject: Any) -> str:
    from lossloom.compiler.draw import to_svg  # Imported late, since `check` has no use for Graphviz.

    return to_svg(subject)


Drawable.renderer = _to_svg
