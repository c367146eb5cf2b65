"""A source that reads npy, npz or safetensors."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from lossloom.compiler.diagnostics import counted, listed, noting, unknown, user_error
from lossloom.compiler.graph.diagram import Box, Spec
from lossloom.runtime.data.python.samples import checked_wires
from lossloom.runtime.data.splits import Context, Splits, keyed_by_values, split_table
from lossloom.runtime.data.streams import Table

_DAMAGE = (OSError, ValueError, TypeError, EOFError, AttributeError, zipfile.BadZipFile, zlib.error, SafetensorError)


@contextmanager
def reading_array(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise user_error("bad-input", f"{path} can't be read as an array of numbers: {error}") from None


def array_tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))


def read_arrays(path: Path) -> dict[str, Tensor]:
    """By name, and in an npz in written order."""
    with reading_array(path):
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        loaded = np.load(path, allow_pickle=False)
        named = {path.stem: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        return {name: array_tensor(array) for name, array in named.items()}


def arrays(box: Box, spec: Spec, context: Context) -> Splits:
    path = spec.options["file"]
    with noting(spec.span, "the data is named here"):
        named = read_arrays(path)
        keys = spec.options["keys"] or _keys(box, path, named)
        for key in keys:
            if key not in named:
                raise unknown(f"array in {path.name} called", key, named)
        table = Table.of(tuple(wire.to(context.device) for wire in checked_wires([named[key] for key in keys], box)))
        return keyed_by_values(split_table(table, context.whole), box.cod)


def _keys(box: Box, path: Path, named: dict[str, Tensor]) -> list[str]:
    """Arrays named after the wires' types, else all of them in order."""
    names = {name.casefold(): name for name in named}
    by_type = [names.get(wire.name.casefold(), "") for wire in box.cod]
    if all(by_type) and len(set(by_type)) == len(by_type):
        return by_type
    has_order = path.suffix.lower() != ".safetensors" or len({wire.shape for wire in box.cod}) == len(box.cod)
    if len(named) not in (len(box.cod), sum(len(wire.fields) or 1 for wire in box.cod)) or not has_order:
        message = f"{path} holds {listed(named)}, and `{box.name}` has {counted(len(box.cod), 'wire')}"
        raise user_error("bad-data", message, hint='say which is which: `keys = ["x", "y"]`')
    return list(named)
