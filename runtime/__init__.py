"""Runs compiled tasks in PyTorch. Names load on first use, so that `lossloom check` never imports torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lossloom.compiler.diagnostics import LossloomError, LossloomWarning

if TYPE_CHECKING:
    from lossloom.runtime.analogy.puzzles import Puzzle
    from lossloom.runtime.analogy.solver import Solver
    from lossloom.runtime.runs.run import Run, load_run
    from lossloom.runtime.step.losses import Losses
    from lossloom.runtime.step.objective import Objective, build
    from lossloom.runtime.train.trainer import Trainer

__all__ = [
    "Losses",
    "LossloomError",
    "LossloomWarning",
    "Objective",
    "Puzzle",
    "Run",
    "Solver",
    "Trainer",
    "build",
    "load_run",
]

_HOMES = {
    "Puzzle": "analogy.puzzles",
    "Solver": "analogy.solver",
    "Losses": "step.losses",
    "Objective": "step.objective",
    "build": "step.objective",
    "Run": "runs.run",
    "load_run": "runs.run",
    "Trainer": "train.trainer",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
