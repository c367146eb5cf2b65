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

_READ_ERRORS = (
    OSError,
    ValueError,
    TypeError,
    EOFError,
    AttributeError,
    zipfile.BadZipFile,
    zlib.error,
    SafetensorError,
)


@contextmanager
def reading_array(path: Path) -> Iterator[None]:
    """Turns a failure to read an array file into a user error."""
    try:
        yield
    except _READ_ERRORS as error:
        raise user_error("bad-input", f"{path} can't be read as an array of numbers: {error}") from None


def array_tensor(array: np.ndarray) -> Tensor:
    """The array as a tensor, in the native byte order that `from_numpy` needs."""
    return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))


def read_arrays(path: Path) -> dict[str, Tensor]:
    """A file's arrays by name. Those of an npz are in the order in which they were written."""
    with reading_array(path):
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        loaded = np.load(path, allow_pickle=False)
        by_name = {path.stem: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        return {name: array_tensor(array) for name, array in by_name.items()}


def arrays(box: Box, spec: Spec, context: Context) -> Splits:
    path = spec.options["file"]
    with noting(spec.span, "the data is named here"):
        tensors = read_arrays(path)
        keys = spec.options["keys"] or _default_keys(box, path, tensors)
        for key in keys:
            if key not in tensors:
                raise unknown(f"array in {path.name} called", key, tensors)
        wires = checked_wires([tensors[key] for key in keys], box)
        table = Table.of(tuple(wire.to(context.device) for wire in wires))
        return keyed_by_values(split_table(table, context.whole), box.cod)


def _default_keys(box: Box, path: Path, tensors: dict[str, Tensor]) -> list[str]:
    """The arrays to read when `keys` is not given: those named after the wires' types, or else all in order."""
    names = {name.casefold(): name for name in tensors}
    by_type = [names.get(wire.name.casefold(), "") for wire in box.cod]
    if all(by_type) and len(set(by_type)) == len(by_type):
        return by_type
    # safetensors keeps no order, so only distinct shapes would show a mix-up.
    has_order = path.suffix.lower() != ".safetensors" or len({wire.shape for wire in box.cod}) == len(box.cod)
    field_count = sum(len(wire.fields) or 1 for wire in box.cod)
    if len(tensors) not in (len(box.cod), field_count) or not has_order:
        message = f"{path} holds {listed(tensors)}, and `{box.name}` has {counted(len(box.cod), 'wire')}"
        raise user_error("bad-data", message, hint='say which is which: `keys = ["x", "y"]`')
    return list(tensors)
