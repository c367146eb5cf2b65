"""Chooses the device, so that the default is one on which the work runs."""

import os
import sys
from collections.abc import Callable
from typing import TypeVar

import torch

from lossloom.compiler.diagnostics import LossloomError, user_error

Result = TypeVar("Result")


def _default_name() -> str:
    if torch.cuda.is_available():
        return "cuda"
    is_alone = int(os.environ.get("WORLD_SIZE", 1)) == 1  # No backend joins ranks on MPS.
    return "mps" if is_alone and torch.backends.mps.is_available() else "cpu"


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device, or by default CUDA or MPS if available. Under torchrun each process takes its own GPU."""
    if name is None or name == "auto":
        name = _default_name()
    if name == "cuda" and "LOCAL_RANK" in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0][:120]
        raise user_error("device", f"the device `{name}` can't be used: {reason}", hint="try `cpu` or `cuda`") from None


def on_working_device(
    name: str | None, work: Callable[[str], Result], problem_of: Callable[[Result], str] = lambda result: ""
) -> Result:
    """Does the work on the named device. By default, what fails on MPS, which lacks many operators, is done on the CPU.

    Work that doesn't raise, but leaves a part out, tells that through `problem_of`.
    """
    if name not in (None, "auto") or _default_name() != "mps":
        return work(name or "auto")
    try:
        result = work("mps")
        problem = problem_of(result)
        if not problem:
            return result
    except OSError:
        raise
    except LossloomError as error:
        problem = error.diagnostics[0].message if error.diagnostics else "it failed"
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
    result = work("cpu")
    # Only now is it known that the error was the device's, and not the input's.
    if problem_of(result) != problem:
        print(f"using the CPU, since this doesn't run on MPS: {problem.splitlines()[0][:200]}", file=sys.stderr)
    return result
