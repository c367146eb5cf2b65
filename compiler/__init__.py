"""From `.diag` text to a checked program and a schedule, without torch."""

from lossloom.compiler.diagnostics import Diagnostic, LossloomError
from lossloom.compiler.elaborate.program import load_program

__all__ = ["Diagnostic", "LossloomError", "load_program"]
