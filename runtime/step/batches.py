"""Checks the batches that a caller gives, and turns them into wires."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from lossloom.compiler.diagnostics import LossloomError, counted, user_error
from lossloom.compiler.graph.diagram import Box
from lossloom.compiler.schedule.ir import Draw
from lossloom.compiler.types import Types, show
from lossloom.runtime.nets.layers import one_or_all
from lossloom.runtime.nets.records import Layout, by_wire
from lossloom.runtime.types import runtime_type
from lossloom.runtime.types.tensors import BatchError, Placement, listed_draws, require_same_rows, to_wire

__all__ = ["Batch", "Draws", "Placement", "as_given", "as_wires", "layouts_of", "read_draws", "read_wires", "sizes_of"]

# For each base source, its draws in order. A draw is a tensor, or a tuple with one for each wire.
Draws = Mapping[str, Any]
Batch = dict[Draw, tuple[Tensor, ...]]


def read_draws(draws: Draws, sources: Mapping[str, Box]) -> Batch:
    if not isinstance(draws, Mapping):
        hint = f"pass a dict such as {{{next(iter(sources), 'data')!r}: [batch]}}"
        raise user_error("bad-batch", f"the draws must be given by source, not as a {type(draws).__name__}", hint=hint)
    batch = {}
    for name, box in sources.items():
        specs = [runtime_type(wire).spec for wire in box.cod]
        for number, draw in enumerate(listed_draws(draws.get(name, ()), specs)):
            if draw is not None:
                batch[name, number] = read_wires(draw, box)
    return batch


def read_wires(draw: Any, box: Box) -> tuple[Tensor, ...]:
    """A tensor for each wire of a draw, with the dtype and the device that it came with."""
    is_sentences = len(box.cod) == 1 and isinstance(draw, list | tuple) and draw and isinstance(draw[0], str)
    wires = [draw] if is_sentences else by_wire(draw, layouts_of(box.cod))
    if len(wires) != len(box.cod):
        raise _bad(box, f"needs {counted(len(box.cod), 'tensor')}, {show(box.cod)}, but got {len(wires)}")
    try:
        tensors = [
            batch if isinstance(batch, Tensor) else runtime_type(wire).from_python(batch, f"`{box.name}`")
            for batch, wire in zip(wires, box.cod, strict=True)
        ]
        require_same_rows(tensors)
    except BatchError as error:
        raise _bad(box, error.problem) from None
    except (TypeError, ValueError, RuntimeError, KeyError) as error:
        raise _bad(box, f"needs tensors of numbers: {error}") from error
    return tuple(tensors)


def layouts_of(types: Types) -> list[Layout]:
    return [tuple(zip(wire.fields, (part.shape for part in wire.parts), strict=False)) for wire in types]


def as_given(wires: Sequence[Tensor], types: Types) -> Any:
    """As a caller gets them: a record as a named tuple, a text as tokens, and several wires in a tuple."""
    return one_or_all([runtime_type(wire).to_python(tensor) for tensor, wire in zip(wires, types, strict=True)])


def sizes_of(rows: Mapping[Draw, int]) -> tuple[list[int], dict[Draw, int]]:
    """The different batch sizes, and which of them each draw has where it isn't the first."""
    sizes = list(dict.fromkeys(rows.values()))
    return sizes, {draw: sizes.index(size) for draw, size in rows.items() if size != sizes[0]}


def as_wires(tensors: Sequence[Tensor], box: Box, place: Placement, check_labels: bool = True) -> tuple[Tensor, ...]:
    """Floats on the modules' device. Unchecked, which needs no wait for a GPU, a label out of range becomes NaN."""
    try:
        return tuple(
            to_wire(tensor, runtime_type(wire).spec, place, check_labels)
            for tensor, wire in zip(tensors, box.cod, strict=True)
        )
    except BatchError as error:
        raise _bad(box, error.problem) from None


def _bad(box: Box, problem: str) -> LossloomError:
    return user_error("bad-batch", f"a batch of `{box.name}` {problem}", box.span)
