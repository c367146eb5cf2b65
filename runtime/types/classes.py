"""`class[...]`: a probability for each label, which may be given as the label's number. A missing one is all zeros."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lossloom.runtime.types.base import RuntimeType
from lossloom.runtime.types.cells import ColumnReader, EncodedColumn, with_missing
from lossloom.runtime.types.schema import Column
from lossloom.runtime.types.tensors import BatchError, Placement, WireSpec, with_sample_shape


def class_wire(batch: Tensor, spec: WireSpec, place: Placement, check_labels: bool) -> Tensor:
    if batch.is_floating_point() or batch.shape[1:] not in ((), (1,)):
        return with_sample_shape(batch, spec, ", or integer labels").to(place.device, place.dtype)
    labels, last = batch.reshape(-1, 1).long(), spec.shape[0] - 1
    one_hot = torch.zeros(len(labels), last + 1, device=place.device, dtype=place.dtype)
    if not check_labels:
        labels = labels.to(place.device)
        inside = labels.clamp(0, last)
        return one_hot.scatter_(1, inside, 1.0).masked_fill_(inside != labels, torch.nan)
    for label in map(int, labels.aminmax()):
        if not 0 <= label <= last:
            raise BatchError(f"has the label {label} for `{spec.name}`, whose labels are 0 to {last}")
    return one_hot.scatter_(1, labels.to(place.device), 1.0)


class ClassType(RuntimeType):
    convert = staticmethod(class_wire)

    @property
    def label_count(self) -> int:
        return self.size

    @property
    def is_one_label(self) -> bool:
        return True

    def holds_fractions(self, batch: Tensor) -> bool:
        return batch.shape[1:] == self.shape

    def single_sample(self, array: np.ndarray) -> np.ndarray | None:
        if array.ndim < 2 and not np.issubdtype(array.dtype, np.floating):
            return array.reshape(1) if array.ndim == 0 else None  # These are the numbers of labels.
        return super().single_sample(array)

    def column_types(self, count: int = 0) -> Sequence[RuntimeType]:
        return [self]

    def encode_column(self, reader: ColumnReader, column: Column) -> EncodedColumn:
        if not column.labels:
            column = replace(column, labels=list(map(str, range(self.size))))
        return EncodedColumn(reader.label_numbers(column, bool(self.labels)), self.size, is_one_hot=True)

    def decode_column(self, values: np.ndarray, column: Column) -> list[Any]:
        cells = values.argmax(1).tolist()
        if column.labels:  # A class may be wider than the labels that it has learned.
            cells = [column.labels[number] if number < len(column.labels) else str(number) for number in cells]
        return with_missing(cells, np.isnan(values[:, 0]) | ~values.any(1))

    def label_numbers(self, wire: Tensor) -> Tensor:
        return wire.argmax(1)

    def printed_labels(self, wire: Tensor) -> list[str | int]:
        names = dict(enumerate(self.labels))
        return [names.get(number, number) for number in self.label_numbers(wire).tolist()]
