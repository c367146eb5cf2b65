"""Starts PyTorch for a command."""

import gc
from importlib import import_module


def start_torch(traces: bool = True) -> None:
    """Imports PyTorch, and its compiler too for a command that `traces` modules.

    Its half a million objects live for good, so freezing them spares the garbage collector a second of scanning.
    """
    gc.disable()
    try:
        import_module("torch._dynamo" if traces else "torch")
        gc.freeze()
    finally:
        gc.enable()
