"""`text[tokenizer, n]`: up to n tokens, padded with -1. Users give and get sentences."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from lossloom.runtime.text.tokenizers import tokenizer_named
from lossloom.runtime.text.wires import tokens_of
from lossloom.runtime.types.base import RuntimeType
from lossloom.runtime.types.cells import ColumnReader, Take
from lossloom.runtime.types.schema import Column
from lossloom.runtime.types.tensors import BatchError, Placement, WireSpec


def text_wire(batch: Tensor, spec: WireSpec, place: Placement, check_labels: bool) -> Tensor:
    """Checks a batch of token ids, and pads it to the type's length."""
    (length,) = spec.shape
    if batch.is_floating_point() or batch.dim() != 2 or batch.shape[1] > length:
        raise BatchError(f"needs sentences for `{spec.name}`, or up to {length} tokens a row, padded with -1")
    return F.pad(batch.to(place.device, torch.long), (0, length - batch.shape[1]), value=-1)


class TextType(RuntimeType):
    convert = staticmethod(text_wire)
    is_always_cells = True
    takes_sentences = True
    apply_batch_size = 64

    def from_python(self, batch: Any, owner: str) -> Tensor:
        if all(isinstance(sentence, str) for sentence in batch):
            return tokenizer_named(self.tokenizer).encode(list(batch), self.size, owner)
        return super().from_python(batch, owner)

    def to_python(self, wire: Tensor) -> Tensor:
        return tokens_of(wire, self.size).contiguous()

    def column_types(self, count: int = 0) -> Sequence[RuntimeType]:
        return [self]

    def from_table(self, reader: ColumnReader, columns: Sequence[Column]) -> Take:
        tokens = self.from_python(reader.sentences(columns[0]), reader.owner)
        return tokens.__getitem__

    def to_table(self, wire: Tensor, columns: Sequence[Column]) -> list[list[Any]]:
        return [tokenizer_named(self.tokenizer).decode(wire)]
