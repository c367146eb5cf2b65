"""Checks the batches that a caller gives, and turns them into wires."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from lossloom.compiler.diagnostics import LossloomError, counted, fault
from lossloom.compiler.graph.diagram import Box
from lossloom.compiler.schedule.ir import Draw
from lossloom.compiler.types import Type, Types, show
from lossloom.runtime.nets.layers import one_or_all
from lossloom.runtime.nets.records import Layout, as_fields, by_wire
from lossloom.runtime.text.tokenizers import tokenizer_named
from lossloom.runtime.text.wires import tokens_of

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
        is_spread = len(box.cod) > 1 or (box.cod[0].fields and isinstance(given, tuple))
        if not listed or (is_spread and given and isinstance(given[0], Tensor)):
            given = [given]
        for number, draw in enumerate(given):
            if draw is not None:
                batch[name, number] = read_wires(draw, box)
    return batch


def read_wires(draw: Any, box: Box) -> tuple[Tensor, ...]:
    is_sentences = len(box.cod) == 1 and isinstance(draw, list | tuple) and draw and isinstance(draw[0], str)
    wires = [draw] if is_sentences else by_wire(draw, layouts_of(box.cod))
    if len(wires) != len(box.cod):
        raise _bad(box, f"needs {counted(len(box.cod), 'tensor')}, {show(box.cod)}, but got {len(wires)}")
    try:
        tensors = tuple(_as_tensor(given, wire, box) for given, wire in zip(wires, box.cod, strict=True))
    except (TypeError, ValueError, RuntimeError, KeyError) as error:
        raise _bad(box, f"needs tensors of numbers: {error}") from error
    rows = {tensor.shape[0] if tensor.dim() else 0 for tensor in tensors}
    if len(rows) > 1 or 0 in rows:
        raise _bad(
            box, f"needs the same rows, at least one, on each wire, but got shapes {[list(t.shape) for t in tensors]}"
        )
    return tensors


def _as_tensor(given: Any, wire: Type, box: Box) -> Tensor:
    if isinstance(given, Tensor):
        return given
    if wire.kind == "text" and all(isinstance(sentence, str) for sentence in given):
        return tokenizer_named(wire.tokenizer).encode(list(given), wire.size, f"`{box.name}`")
    if wire.fields and isinstance(given, tuple | list | Mapping):
        fields = [given[name] for name in wire.fields] if isinstance(given, Mapping) else given
        tensors = read_wires(fields, parts := replace(box, cod=wire.parts))
        dtype = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), torch.get_default_dtype())
        return torch.cat(
            [found.flatten(1) for found in as_wires(tensors, parts, Placement(tensors[0].device, dtype))], 1
        )
    return torch.as_tensor(given)


def layouts_of(types: Types) -> list[Layout]:
    return [tuple(zip(wire.fields, (part.shape for part in wire.parts), strict=False)) for wire in types]


def as_given(wires: Sequence[Tensor], types: Types) -> Any:
    """As a caller gets them: a record as a named tuple, a text as tokens, and several wires in a tuple."""
    plain = [
        tokens_of(found, wire.size) if wire.kind == "text" else found for found, wire in zip(wires, types, strict=True)
    ]
    return one_or_all(
        [as_fields(found.contiguous(), layout) for found, layout in zip(plain, layouts_of(types), strict=True)]
    )


def sizes_of(rows: Mapping[Draw, int]) -> tuple[list[int], dict[Draw, int]]:
    """The different batch sizes, and which of them each draw has where it isn't the first."""
    sizes = list(dict.fromkeys(rows.values()))
    return sizes, {draw: sizes.index(size) for draw, size in rows.items() if size != sizes[0]}


def as_wires(tensors: Sequence[Tensor], box: Box, place: Placement, check_labels: bool = True) -> tuple[Tensor, ...]:
    """Floats on the modules' device. Unchecked, which needs no wait for a GPU, a label out of range becomes NaN."""
    return tuple(
        _as_wire(tensor, wire, box, place, check_labels) for tensor, wire in zip(tensors, box.cod, strict=True)
    )


def _as_wire(tensor: Tensor, wire: Type, box: Box, place: Placement, check_labels: bool) -> Tensor:
    shape = tensor.shape[1:]
    if wire.kind == "text":
        if tensor.is_floating_point() or len(shape) != 1 or shape[0] > wire.size:
            raise _bad(box, f"needs sentences for `{wire}`, or up to {wire.size} tokens a row, padded with -1")
        return F.pad(tensor.to(place.device, torch.long), (0, wire.size - shape[0]), value=-1)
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
