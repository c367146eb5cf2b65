"""Checks the batches that a caller gives, and turns them into wires."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lossloom.compiler.diagnostics import LossloomError, counted, fault
from lossloom.compiler.graph.diagram import Box
from lossloom.compiler.graph.types import Type, show
from lossloom.compiler.schedule.ir import Draw

# For each base source, its draws in order. A draw is a tensor, or a tuple with one for each wire.
Draws = Mapping[str, Any]
Batch = dict[Draw, tuple[Tensor, ...]]


class Placement(NamedTuple):
    device: torch.device
    dtype: torch.dtype


def read_draws(draws: Draws, sources: Mapping[str, Box]) -> Batch:
    if not isinstance(draws, Mapping):
        hint = f"pass a dict such as {{{next(iter(sources), 'data')!r}: [batch]}}"
        raise fault("bad-batch", f"the draws must be given by source, not as a {type(draws).__name__}", hint=hint)
    batch = {}
    for name, box in sources.items():
        given = draws.get(name, ())
        listed = isinstance(given, list | tuple)
        if not listed or (len(box.cod) > 1 and given and isinstance(given[0], Tensor)):
            given = [given]
        for number, draw in enumerate(given):
            if draw is not None:
                batch[name, number] = read_wires(draw, box)
    return batch


def read_wires(draw: Any, box: Box) -> tuple[Tensor, ...]:
    wires = draw if isinstance(draw, list | tuple) else (draw,)
    if len(wires) != len(box.cod):
        raise _bad(box, f"needs {counted(len(box.cod), 'tensor')}, {show(box.cod)}, but got {len(wires)}")
    try:
        tensors = tuple(wire if isinstance(wire, Tensor) else torch.as_tensor(wire) for wire in wires)
    except (TypeError, ValueError, RuntimeError) as error:
        raise _bad(box, f"needs tensors of numbers: {error}") from error
    rows = {tensor.shape[0] if tensor.dim() else 0 for tensor in tensors}
    if len(rows) > 1 or 0 in rows:
        raise _bad(
            box, f"needs the same rows, at least one, on each wire, but got shapes {[list(t.shape) for t in tensors]}"
        )
    return tensors


def sizes_of(batch: Batch) -> tuple[list[int], dict[Draw, int]]:
    """The different batch sizes, and which of them each draw has where it isn't the first."""
    sizes = list(dict.fromkeys(wires[0].shape[0] for wires in batch.values() if wires))
    others = {draw: sizes.index(wires[0].shape[0]) for draw, wires in batch.items() if wires} if sizes[1:] else {}
    return sizes, {draw: size for draw, size in others.items() if size}


def as_wires(tensors: Sequence[Tensor], box: Box, place: Placement, check_labels: bool = True) -> tuple[Tensor, ...]:
    """Floats on the modules' device. Unchecked, which needs no wait for a GPU, a label out of range becomes NaN."""
    return tuple(
        _as_wire(tensor, wire, box, place, check_labels) for tensor, wire in zip(tensors, box.cod, strict=True)
    )


def _as_wire(tensor: Tensor, wire: Type, box: Box, place: Placement, check_labels: bool) -> Tensor:
    shape = tensor.shape[1:]
    if wire.kind == "class" and shape in ((), (1,)) and not tensor.is_floating_point():
        labels = tensor.reshape(-1, 1).long()
        if check_labels:
            least, most = map(int, labels.aminmax())
            if least < 0 or most >= wire.size:
                found = least if least < 0 else most
                raise _bad(box, f"has the label {found} for `{wire}`, whose labels are 0 to {wire.size - 1}")
        labels = labels.to(place.device)
        rows = torch.zeros(len(labels), wire.size, device=place.device, dtype=place.dtype)
        if check_labels:
            return rows.scatter_(1, labels, 1.0)
        inside = labels.clamp(0, wire.size - 1)
        return rows.scatter_(1, inside, 1.0).masked_fill_(inside != labels, torch.nan)
    if shape != wire.shape:
        if shape or wire.shape != (1,):
            also = ", or integer labels" * (wire.kind == "class")
            raise _bad(
                box,
                f"has shape {list(tensor.shape)} for `{wire}`, which needs {['batch', *wire.shape]}{also}".replace(
                    "'", ""
                ),
            )
        tensor = tensor.unsqueeze(1)
    if wire.kind == "image" and tensor.dtype == torch.uint8:
        return tensor.to(place.device).to(place.dtype) / 255
    return tensor.to(place.device, place.dtype)


def _bad(box: Box, problem: str) -> LossloomError:
    return fault("bad-batch", f"a batch of `{box.name}` {problem}", box.span)
