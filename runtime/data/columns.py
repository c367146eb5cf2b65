"""Between a table's columns and wires, by a schema that is learned from the training rows."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lossloom.compiler.diagnostics import fault, listed
from lossloom.compiler.graph.diagram import Recipe
from lossloom.compiler.graph.types import REAL, Type
from lossloom.runtime.data.schema import Column, label_key
from lossloom.runtime.files import cells
from lossloom.runtime.files.tables import Reading, Sheet, open_table
from lossloom.runtime.text.tokenizers import tokenizer_named

_TRUTHS = (("0", "1"), ("false", "true"), ("no", "yes"), ("n", "y"))


def parts_of(wire: Type) -> Sequence[Type]:
    """The type of each of its columns."""
    return wire.parts if wire.fields else [REAL] * wire.size if wire.kind == "real" else [wire]


def open_columns(path: Path, recipe: Recipe | None, wires: Sequence[Type], names: Sequence[Sequence[str]]) -> Sheet:
    """Opens a table that must have each wire's columns, written as a `table(...)` says."""
    kinds = {
        name: part
        for wire, own in zip(wires, names, strict=True)
        for name, part in zip(own, parts_of(wire), strict=True)
    }
    reading = Reading(**{found.name: recipe.options[found.name] for found in fields(Reading)}) if recipe else Reading()
    labels, texts = (
        [name for name, part in kinds.items() if part.kind in own] for own in (("class", "bit"), ("text",))
    )
    return open_table(path, reading, list(kinds), labels, texts)


def _key(cell: str) -> str:
    """A spreadsheet may have written the label 1 as 1.0."""
    return label_key(cell[:-2] if cell[-2:] in (".0", ",0") and cell[:-2].lstrip("-").isdecimal() else cell)


def learned(sheet: Sheet, name: str, part: Type, training: np.ndarray) -> Column:
    """`training` says which rows to learn from."""
    column = Column(sheet.name(name), labels=list(part.labels))
    empty = fault("bad-data", f"the column `{column.name}` of {sheet.path} has no value in the training rows")
    if part.kind == "real":
        values = cells.numbers(sheet, name)
        if not len(known := values[training & ~np.isnan(values)]):
            raise empty
        column.mean, column.scale = float(known.mean()), float(known.std()) or 1.0
        column.is_whole = bool((known == np.rint(known)).all())
    elif part.discrete:
        found, codes = cells.categories(sheet, name)
        counts = np.bincount(codes[training], minlength=len(found))
        # Rarest first, so that the commonest spelling of a name wins.
        order = np.argsort(counts, kind="stable")
        if not (usual := [found[at] for at in order if counts[at] and not cells.is_missing(sheet, found[at])]):
            raise empty
        column.labels = column.labels or _names(sheet, name, part, usual)
    return column


def _names(sheet: Sheet, name: str, part: Type, usual: Sequence[str]) -> list[str]:
    size = max(2, part.size)
    spellings = {_key(cell): cell for cell in usual}
    for standard in (tuple(map(str, range(size))), *(_TRUTHS if size == 2 else ())):
        if set(spellings) <= set(standard):
            return [key if key.isdecimal() else spellings.get(key, key) for key in standard]
    if len(spellings) > size:
        found, codes = cells.categories(sheet, name)
        hint = f"they are {listed(sorted(spellings.values()))}: correct it, list it in `missing`, or widen the class"
        raise sheet.wrong(
            name,
            int(np.argmax(codes == found.index(usual[0]))),
            f"is the rarest of {len(spellings)} labels, but `{part}` has {size}",
            hint,
        )
    return [spellings[key] for key in sorted(spellings, key=lambda key: (int(key) if key.isdecimal() else -1, key))]


def _label_numbers(sheet: Sheet, column: Column, is_lenient: bool) -> np.ndarray:
    """-1 is a missing cell. If lenient, so is a name that the training rows never had."""
    found, codes = cells.categories(sheet, column.name)
    exact, alike = ({key(label): at for at, label in enumerate(column.labels)} for key in (str, _key))
    numbers = np.array([exact.get(cell, alike.get(_key(cell), -1)) for cell in found], np.int32)
    if strange := [at for at, cell in enumerate(found) if numbers[at] < 0 and not cells.is_missing(sheet, cell)]:
        rows = np.isin(codes, strange)
        hint = f'the labels are {listed(column.labels)}. If it stands for a missing value, add `missing = "..."`'
        if rows.any() and not is_lenient:
            raise sheet.wrong(column.name, int(rows.argmax()), "is not a label", hint)
        names = listed(found[at] for at in strange)
        print(
            f"{sheet.path}: {rows.sum()} cells of `{column.name}` count as missing, as no training row has {names}",
            file=sys.stderr,
        )
    result: np.ndarray = numbers[codes]
    return result


def encoded(
    sheet: Sheet, wire: Type, columns: Sequence[Column], is_lenient: bool = False
) -> Callable[[Tensor], Tensor]:
    """Gives the wire for any rows. A missing number or bit is NaN, and a missing class is all zeros."""
    if wire.kind == "text":
        sentences = cells.sentences(sheet, columns[0].name)
        return tokenizer_named(wire.tokenizer).encode(sentences, wire.size, str(sheet.path)).__getitem__

    def stored(part: Type, column: Column) -> np.ndarray:
        if part.kind == "real":
            return np.asarray((cells.numbers(sheet, column.name) - column.mean) / column.scale, np.float32)
        found = _label_numbers(sheet, column, is_lenient and not part.labels)
        return np.where(found < 0, np.nan, found).astype(np.float32) if part.kind == "bit" else found

    parts = parts_of(wire)
    with ThreadPoolExecutor() as pool:
        places = accumulate((part.size for part in parts), initial=0)
        kept = list(zip(parts, places, pool.map(stored, parts, columns), strict=False))

    def take(indices: Tensor) -> Tensor:
        # The spare column takes the ones of missing labels.
        at = indices.numpy()
        rows, every = np.zeros((len(at), wire.size + 1), np.float32), np.arange(len(at))
        for part, place, values in kept:
            if part.kind == "class":
                rows[every, np.where((chosen := values[at]) < 0, wire.size, place + chosen)] = 1
            else:
                rows[:, place] = values[at]
        return torch.from_numpy(rows[:, :-1]).reshape(len(at), *wire.shape)

    return take


def read_batches(
    path: Path, recipe: Recipe | None, wires: Sequence[Type], columns: Sequence[Sequence[Column]], rows: int
) -> Iterator[tuple[Tensor, ...]]:
    """Every row of a table in order, as these wires, up to `rows` at a time. `recipe` is the source's `table(...)`."""
    sheet = open_columns(path, recipe, wires, [[column.name for column in own] for own in columns])
    takes = [encoded(sheet, wire, own) for wire, own in zip(wires, columns, strict=True)]
    for indices in torch.arange(sheet.table.num_rows).split(rows):
        yield tuple(take(indices) for take in takes)


def typed_row(text: str, wire: Type, columns: Sequence[Column]) -> Tensor:
    """One row of a real wire, from what the user typed in the columns' own units: a number, or a list of them."""
    values = torch.tensor(json.loads(text), dtype=torch.float64).flatten().expand(wire.size)
    means, scales = torch.tensor([(column.mean, column.scale) for column in columns], dtype=torch.float64).T
    return ((values - means) / scales).view(1, *wire.shape).float()


def unknown_columns(wire: Type) -> list[Column]:
    """For a wire that no data set describes."""
    parts = parts_of(wire)
    names = wire.fields or ([f"{wire}_{at}" for at in range(len(parts))] if parts[1:] else [wire.name])
    return [Column(name, labels=list(part.labels)) for name, part in zip(names, parts, strict=True)]


def decoded(values: Tensor, wire: Type, columns: Sequence[Column]) -> list[list[Any]]:
    """Each column's cells, in its own units or names, with None for a missing one."""
    if wire.kind == "text":
        return [list(tokenizer_named(wire.tokenizer).decode(values))]
    parts = parts_of(wire)
    pieces = values.flatten(1).double().split([part.size for part in parts], 1)
    return [_cells(*found) for found in zip(pieces, parts, columns, strict=True)]


def _cells(values: Tensor, part: Type, column: Column) -> list[Any]:
    names = dict(enumerate(column.labels))
    if part.kind == "class":
        found, missing = [names.get(at, at) for at in values.argmax(1).tolist()], ~values.any(1)
    elif part.kind == "bit" and names:
        found, missing = [names.get(int(value > 0.5)) for value in values[:, 0].tolist()], values[:, 0].signbit()
    else:
        numbers = (values[:, 0] * column.scale + column.mean).tolist()
        # Digits past the sixth of the column's spread are only rounding.
        digits = 6 - int(np.floor(np.log10(column.scale))) - 1
        is_scaled = (column.mean, column.scale) != (0, 1)
        found = [
            round(n) if column.is_whole else round(n, digits) if is_scaled else float(f"{n:.7g}")
            for n in np.nan_to_num(numbers).tolist()
        ]
        missing = values[:, 0].isnan() | ((values[:, 0] == 0) & values[:, 0].signbit() & is_scaled)
    return [None if is_missing else cell for cell, is_missing in zip(found, missing.tolist(), strict=True)]
