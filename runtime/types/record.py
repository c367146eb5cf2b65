"""`record[...]`: its fields, flat and side by side. In Python it is a named tuple, and in a table a column a field."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from lossloom.runtime.nets.records import as_fields
from lossloom.runtime.types.base import RuntimeType
from lossloom.runtime.types.schema import Column
from lossloom.runtime.types.tensors import BatchError, Placement, WireSpec, float_wire, require_same_rows, to_wire


def record_wire(batch: Any, spec: WireSpec, place: Placement, check_labels: bool) -> Tensor:
    return float_wire(flat_record(batch, spec), spec, place, check_labels)


def flat_record(batch: Any, spec: WireSpec) -> Tensor:
    """Joins the batches of its fields, which come in order or by name. A batch that is already flat stays so."""
    if isinstance(batch, Mapping):
        batch = [batch[name] for name, _ in spec.fields]
    if not isinstance(batch, tuple | list):
        return torch.as_tensor(batch)
    if len(batch) != len(spec.fields):
        raise BatchError(f"needs {len(spec.fields)} tensors for the fields of `{spec.name}`, but got {len(batch)}")
    tensors = list(map(torch.as_tensor, batch))
    require_same_rows(tensors)
    dtype = next((tensor.dtype for tensor in tensors if tensor.is_floating_point()), torch.get_default_dtype())
    place = Placement(tensors[0].device, dtype)
    wires = [to_wire(tensor, field, place) for tensor, (_, field) in zip(tensors, spec.fields, strict=True)]
    return torch.cat([wire.flatten(1) for wire in wires], 1)


class RecordType(RuntimeType):
    convert = staticmethod(record_wire)
    has_units = True
    is_always_cells = True

    def from_python(self, batch: Any, owner: str) -> Tensor:
        return flat_record(batch, self.spec)

    def to_python(self, wire: Tensor) -> Any:
        return as_fields(wire.contiguous(), tuple((name, field.shape) for name, field in self.spec.fields))

    def column_types(self, count: int = 0) -> Sequence[RuntimeType]:
        if count == len(self.parts):
            return self.parts
        return [column_type for part in self.parts for column_type in part.column_types()]

    def default_columns(self, name: str = "") -> list[Column]:
        fields = zip(self.fields, self.parts, strict=True)
        return [column for field, part in fields for column in part.default_columns(field)]
