"""Turns the samples and batches that users' Python gives into wires."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from lossloom.compiler.diagnostics import counted, unknown, user_error
from lossloom.compiler.graph.diagram import Box
from lossloom.compiler.types import Type, show
from lossloom.runtime.data.images.pixel_ranges import ranges_in
from lossloom.runtime.data.images.pixels import wire_pixels
from lossloom.runtime.data.streams import Rows
from lossloom.runtime.nets.records import by_wire
from lossloom.runtime.step.batches import layouts_of, read_wires
from lossloom.runtime.types import runtime_type
from lossloom.runtime.types.schema import Column, label_key


def wire_values(item: Any, box: Box) -> list[Any]:
    """One value for each wire. A mapping's keys are the wires' types or a record's fields, or else are in order."""
    if isinstance(item, Mapping):
        keys = {str(key).casefold(): key for key in item}
        names = [name.casefold() for wire in box.cod for name in wire.fields or [wire.name]]
        item = tuple(item[keys[name]] for name in names) if keys.keys() >= set(names) else tuple(item.values())
    is_plain_list = isinstance(item, list) and not isinstance(item[0], Tensor)
    is_one_value = is_plain_list and len(box.cod) == 1 and not box.cod[0].fields
    values = [item] if is_one_value else by_wire(item, layouts_of(box.cod))
    if len(values) != len(box.cod):
        message = f"a row of `{box.name}` has {counted(len(values), 'value')}, but its type is {show(box.cod)}"
        raise user_error("bad-row", message, box.span, "keep only the columns that it needs, in that order")
    return values


def _stacked(values: Sequence[Any], wire: Type, columns: Sequence[Column] = ()) -> Any:
    """One wire's batch, from its value in each sample."""
    if wire.fields and isinstance(values[0], tuple | list):
        return tuple(map(_stacked, zip(*values, strict=True), wire.parts))
    if isinstance(values[0], Image.Image) and runtime_type(wire).is_picture:
        return torch.stack([wire_pixels(value, wire.shape, ranges_in(columns)) for value in values])
    if isinstance(values[0], str) and wire.labels:
        numbers = {label_key(label): number for number, label in enumerate(wire.labels)}
        for value in values:
            if label_key(value) not in numbers:
                raise unknown(f"`{wire}` label", value, wire.labels)
        return torch.tensor([numbers[label_key(value)] for value in values])
    return list(values) if isinstance(values[0], str) else torch.stack(list(map(torch.as_tensor, values)))


def collated(items: Sequence[Any], box: Box, schema: Sequence[Sequence[Column]] = ()) -> Rows:
    """Stacks samples into a checked batch."""
    values = zip(*(wire_values(item, box) for item in items), strict=True)
    return checked_wires(list(map(_stacked, values, box.cod, schema or [()] * len(box.cod))), box)


def checked_wires(data: Any, box: Box) -> Rows:
    """A tensor for each wire of a batch, once it is sure that its values are in range."""
    wires = read_wires(data, box)
    for values, wire in zip(wires, box.cod, strict=True):
        if runtime_type(wire).holds_fractions(values):
            least, most = map(float, values.detach().float().nan_to_num().aminmax())
            if least < -1e-4 or most > 1 + 1e-4:
                message = f"`{box.name}` gives values from {least:g} to {most:g} for `{wire}`, which holds 0 to 1"
                raise user_error("bad-data", message, box.span, "scale them, or give the wire a `real` type")
    return wires
