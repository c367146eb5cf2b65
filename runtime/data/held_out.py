"""Which rows a run holds out, kept as digests, so that they can be found again in data that has changed."""

import json
import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import torch
from safetensors.numpy import load, save

from lossloom.compiler.graph.diagram import Box
from lossloom.runtime.data.digests import combined, digest_wires, first_copies, identifies_rows
from lossloom.runtime.data.splits import SPLIT_RULE, RowKeys, Splits, read_in_chunks, table_digests
from lossloom.runtime.data.streams import Split, Table, chained
from lossloom.runtime.rng import generator
from lossloom.runtime.step.batches import Placement, as_wires

_ROWS_READ_TWICE = 256
_CHECKED_ROWS, _CHECKED_ELEMENTS = 2**13, 2**21
# Fewer labels than this could all differ, and all be in their old places, by chance.
_MIN_AS_PROOF = 16


@dataclass(frozen=True)
class HeldOutRows:
    """The record of one source's held-out rows.

    `digests` has a row for each held-out sample, and a column for each wire.

    `repeatable` says which wires came out the same when they were read again. An unseeded augmentation doesn't.
    `checksums` are of each wire, over a sample of both splits. Rows that are `inherited` from a loaded run are not
    those that the provider would hold out.
    """

    digests: np.ndarray
    repeatable: list[bool]
    training_rows: int | None
    checksums: list[list[float]]
    inherited: bool

    @staticmethod
    def of(box: Box, splits: Splits, inherited: bool = False) -> "HeldOutRows":
        """Reads and checks every held-out row, so that an error in one shows before training."""
        held_out = splits.held_out
        assert isinstance(held_out, Table)
        few = held_out.subset(torch.arange(min(len(held_out), _ROWS_READ_TWICE), device="cpu"))
        repeatable = (table_digests(few) == table_digests(few)).all(0)
        digests = []
        for wires in read_in_chunks(held_out):
            as_wires(wires, box, Placement(wires[0].device, torch.float32))
            digests.append(digest_wires(wires))
        checksums = _checksums(box, splits)
        return HeldOutRows(np.concatenate(digests), repeatable.tolist(), splits.train.size, checksums, inherited)

    def are_in_place(self, held_out: Table) -> bool:
        """Whether these are the table's rows, in order. One wire that tells rows apart is proof enough."""
        if len(held_out) != len(self.digests):
            return False
        is_same = (table_digests(held_out) == self.digests).all(0)
        is_identified = any(same and identifies_rows(wire) for same, wire in zip(is_same, self.digests.T, strict=True))
        return bool(is_same[self.repeatable].all()) or (is_identified and len(held_out) >= _MIN_AS_PROOF)

    def has_same_sizes(self, splits: Splits) -> bool:
        return (splits.held_out.size, splits.train.size) == (len(self.digests), self.training_rows)

    def has_same_values(self, box: Box, splits: Splits) -> bool:
        """Whether the data matches the checksums, to within the rounding by which two machines may differ."""
        if not self.has_same_sizes(splits):
            return False
        wires = zip(self.repeatable, self.checksums, _checksums(box, splits), strict=True)
        return all(abs(old - new) <= 1e-5 * norm for is_fixed, (old, norm), (new, _) in wires if is_fixed)

    def resplit(self, splits: Splits) -> Splits:
        """Holds out whichever of these rows are in the data, wherever they are, and trains on all the others."""
        train, held_out = splits.train, splits.held_out
        assert isinstance(held_out, Table)
        whole = chained(train, held_out) if isinstance(train, Table) else held_out
        places = self._places_in(whole)
        is_training = np.ones(len(whole), bool)
        is_training[places] = False
        rows = {Split.TRAIN: np.flatnonzero(is_training), Split.HELD_OUT: places}
        still_held_out = whole.subset(torch.from_numpy(places))
        if not isinstance(train, Table):
            return Splits(train, still_held_out)

        def row_keys(split: Split) -> RowKeys:
            first, second = map(splits.row_keys, Split)
            return {name: np.concatenate([first[name], second[name]])[rows[split]] for name in first.keys() & second}

        return Splits(whole.subset(torch.from_numpy(rows[Split.TRAIN])), still_held_out, row_keys=row_keys)

    def _places_in(self, table: Table) -> np.ndarray:
        """The indices of these rows in the table.

        A row that stands several times is taken only as often as it was held out.
        """
        if not all(self.repeatable) or not len(table):
            return np.zeros(0, np.int64)
        digests, wanted = combined(table_digests(table).T), combined(self.digests.T)
        return first_copies(digests, Counter(wanted.tolist()))


def _checksums(box: Box, splits: Splits) -> list[list[float]]:
    """For each wire, a randomly weighted sum of its values in evenly spaced rows, and their norm."""
    most = min(_CHECKED_ROWS, max(1, _CHECKED_ELEMENTS // sum(wire.size for wire in box.cod)))
    sums, squares = np.zeros(len(box.cod)), np.zeros(len(box.cod))
    rng = generator(("checksum",))
    for table in (splits.train, splits.held_out):
        if not isinstance(table, Table):
            continue
        sample = table.subset(torch.arange(0, len(table), math.ceil(len(table) / most), device="cpu"))
        for wires in read_in_chunks(sample):
            for index, wire in enumerate(wires):
                values = wire.detach().cpu().double().nan_to_num(0, 0, 0).flatten().numpy()
                sums[index] += values @ (1 + rng.random(len(values)))
                squares[index] += values @ values
    return [[total, math.sqrt(square)] for total, square in zip(sums.tolist(), squares.tolist(), strict=True)]


@dataclass
class SplitRecord:
    """The held-out rows of each finite source of a run, and the version of the rules that split them."""

    rule: int = SPLIT_RULE
    sources: dict[str, HeldOutRows] = field(default_factory=dict)

    def to_bytes(self) -> bytes:
        """As safetensors."""
        facts = {
            name: [rows.repeatable, rows.training_rows, rows.checksums, rows.inherited]
            for name, rows in self.sources.items()
        }
        arrays = {f"digests/{name}": rows.digests for name, rows in self.sources.items()}
        text = json.dumps({"rule": self.rule, "sources": facts})
        return save(arrays | {"record": np.frombuffer(text.encode(), np.uint8)})

    @staticmethod
    def from_bytes(content: bytes) -> "SplitRecord":
        arrays = load(content)
        stored = json.loads(arrays["record"].tobytes())
        sources = {name: HeldOutRows(arrays[f"digests/{name}"], *facts) for name, facts in stored["sources"].items()}
        return SplitRecord(stored["rule"], sources)
