"""Follows missing values from the data to the laws, as a mask beside each wire that may have them.

A missing value computes as zero, which is a table's training mean. What is computed from it is missing too, unless a
learner has read it, and a divergence leaves it out.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from lossloom.compiler.graph.diagram import Box, Kind, Selection
from lossloom.compiler.schedule.emit import Emitter
from lossloom.compiler.schedule.ir import Slots
from lossloom.compiler.types import Type, Types
from lossloom.compiler.words import record_of, source_record

Lower = Callable[[Slots], Slots]


@dataclass(frozen=True)
class Mask:
    """The slot that says where a wire is known.

    A loss is zero where it is missing, so a sum of losses is known wherever any of them is.
    """

    slot: int
    is_loss: bool = False


def reads_table(source: Box) -> bool:
    """Whether a source reads data that may have missing values, as a table does."""
    if isinstance(source.spec, Selection):
        return any(map(reads_table, source.spec.candidates.mentions.values()))
    return source_record(source).has_missing_values


def class_columns(wire: Type) -> tuple[tuple[int, int], ...]:
    """The start and end column of each categorical part of a type."""
    parts = zip(wire.starts, wire.parts, strict=True) if wire.fields else [(0, wire)]
    return tuple((start, start + part.size) for start, part in parts if part.kind.is_categorical)


class Masks:
    """The mask of each slot that has one.

    `uses_known` says whether the program calls the word `known`. `empty_lengths` has the number of tokens in each
    tokenizer's empty sentence.
    """

    def __init__(self, out: Emitter, uses_known: bool, empty_lengths: Mapping[str, int]) -> None:
        self._out, self.uses_known, self._empty_lengths = out, uses_known, empty_lengths
        self._masks: dict[int, Mask] = {}

    def of(self, slot: int) -> Mask | None:
        return self._masks.get(slot)

    def slots(self, wires: Iterable[int]) -> list[int]:
        """The slots of these wires' masks. A wire with no mask is skipped."""
        return [self._masks[wire].slot for wire in wires if wire in self._masks]

    def or_full(self, slot: int) -> int:
        """The slot of its mask, or else of a mask that says that all of it is known."""
        return self._masks[slot].slot if slot in self._masks else self._out.apply("full_mask", slot)

    def mark_loss(self, loss: int, mask: int) -> None:
        self._masks[loss] = Mask(mask, is_loss=True)

    def from_data(self, wire: Type, slot: int) -> int:
        """Splits data that marks its missing values into a filled value, which it returns, and a mask."""
        out = self._out
        if wire.tokenizer:
            empty_length = self._empty_lengths.get(wire.tokenizer, 1)
            self._masks[slot] = Mask(out.apply("mask_of_text", slot, empty_length=empty_length))
            return slot
        value = slot if wire.kind.is_categorical else out.apply("fill_missing", slot)
        self._masks[value] = Mask(out.apply("mask_of_data", slot, classes=class_columns(wire)))
        return value

    def as_data(self, wire: Type, slot: int) -> int:
        """The inverse of `from_data`: marks the missing values in the wire again."""
        if slot not in self._masks or wire.tokenizer:
            return slot
        return self._out.apply("as_data", slot, self._masks[slot].slot, classes=class_columns(wire))

    def common(self, wire: Type, slots: Iterable[int]) -> int | None:
        """The mask of where all these wires, of one type, are known. None if none of them has a mask."""
        masks = self.slots(slots)
        if len(masks) < 2:
            return masks[0] if masks else None
        return self._out.apply("common_mask", *masks, shape=wire.kind.mask_shape(wire))

    def compared(self, types: Types, slots: Slots) -> int | None:
        """The rows in which two sides have any value to compare. None if all do."""
        masks = [self.common(wire, slots[position :: len(types)]) for position, wire in enumerate(types)]
        if None in masks:
            return None
        return self._out.apply("any_known", *(mask for mask in masks if mask is not None))

    def rows_with_values(self, slots: Sequence[int]) -> int:
        """The rows in which none of these wires is wholly missing."""
        out = self._out
        return out.apply("all_known", *(out.apply("any_known", self.or_full(slot)) for slot in slots))

    def through_call(self, box: Box, inputs: Slots, outputs: Slots) -> None:
        """Masks a process's outputs where all its inputs are missing. A learner's outputs are never missing."""
        masks = self.slots(inputs)
        if box.kind is Kind.PROCESS and inputs and len(masks) == len(inputs):
            rows = self._out.apply("any_known", *masks)
            for wire, slot in zip(box.cod, outputs, strict=True):
                self._masks[slot] = Mask(self._out.apply("common_mask", rows, shape=wire.kind.mask_shape(wire)))

    def through_builtin(self, box: Box, inputs: Slots, lower: Lower) -> Slots:
        """Lowers a built-in box, and gives its results their masks. Divergences and `known` read masks themselves."""
        out, word = self._out, record_of(box)
        if not self.slots(inputs) or word.reads_masks:
            return lower(inputs)
        if word.rearranges:
            return self._rearranged(box, inputs, lower)
        if box.name == "batch_mean":
            known = self.or_full(inputs[0])
            zeroed = out.apply("zero_missing", inputs[0], known)
            (mean,) = lower((zeroed,))
            (fraction_known,) = lower((known,))
            return (out.apply("mean_of_known", mean, fraction_known),)
        mask = self._result_mask(box, inputs)
        if mask and word.unsafe_at_zero and not box.dom[0].discrete:
            (result,) = lower(tuple(out.apply("detach_missing", slot, mask.slot) for slot in inputs))
            result = out.apply("finite_missing", result, mask.slot)
        else:
            (result,) = lower(inputs)
        if mask:
            self._masks[result] = mask
        return (result,)

    def _rearranged(self, box: Box, inputs: Slots, lower: Lower) -> Slots:
        """Lowers a box that only moves values about, and moves their masks in the same way."""
        out, results = self._out, lower(inputs)
        if box.name == "field" and results[0] in self._masks:
            return results  # A field of a record that was just joined keeps the mask that it had.
        if box.name != "mix":
            masks = lower(tuple(map(self.or_full, inputs)))
            self._masks[results[0]] = Mask(masks[0])
            return results
        for result in results:
            mix = out.producers[result]
            choice, *parts = mix.inputs
            if self.slots(parts):
                self._masks[result] = Mask(out.apply("mix", choice, *map(self.or_full, parts), **dict(mix.params)))
        return results

    def _result_mask(self, box: Box, inputs: Slots) -> Mask | None:
        out, wire = self._out, box.cod[0]
        masks = [mask for slot in inputs if (mask := self._masks.get(slot))]
        slots = [mask.slot for mask in masks]
        is_loss = all(mask.is_loss for mask in masks)
        if is_loss and box.name in ("add", "subtract"):
            return Mask(out.apply("any_known", *slots), is_loss=True) if len(masks) == 2 and wire.scalar else None
        if box.name == "multiply" and self.uses_known and not is_loss:
            return Mask(out.apply("product_mask", *inputs, *map(self.or_full, inputs), shape=wire.shape))
        if not record_of(box).elementwise:
            slots = [out.apply("all_known", *slots)]
        return Mask(out.apply("common_mask", *slots, shape=wire.kind.mask_shape(wire)), is_loss and wire.scalar)
