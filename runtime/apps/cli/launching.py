"""Starts PyTorch for a command."""

import gc
from importlib import import_module


def start_torch(traces: bool = True) -> None:
    """Its half a million objects stay for good, so the garbage collector is spared a second of going through them.

    A command that `traces` modules makes PyTorch import its compiler too.
    """
    gc.disable()
    try:
        import_module("torch._dynamo" if traces else "torch")
        gc.freeze()
    finally:
        gc.enable()
