"""A source that reads the pictures in a folder or a zip file."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path, PurePosixPath

import torch
from torch import Tensor

from lossloom.compiler.diagnostics import counted, listed, noting, user_error
from lossloom.compiler.graph.diagram import Box, Spec
from lossloom.compiler.types import Type
from lossloom.runtime.data.digests import digest_texts
from lossloom.runtime.data.images.folders import ImageFolder
from lossloom.runtime.data.images.labels import Attributes, Labels, class_names, class_numbers, every_labelled
from lossloom.runtime.data.images.layouts import Layout, Subset, find_layout, format_1_layout
from lossloom.runtime.data.images.pixel_ranges import learned_columns, ranges_in
from lossloom.runtime.data.images.pixels import (
    File,
    Picture,
    as_fractions,
    can_be_deep,
    is_deep,
    open_picture,
    pixels_of,
    read_picture,
    size_of,
)
from lossloom.runtime.data.layouts import say_layout, split_names
from lossloom.runtime.data.splits import Context, RowKeys, Splits, rows_in
from lossloom.runtime.data.streams import Prefetched, Rows, Split, Table, block_rows
from lossloom.runtime.types.schema import Column

# Past either, pictures are decoded as they are drawn, a step ahead.
MAX_KEPT_BYTES, MAX_KEPT_PICTURES = 2**30, 20_000
# Threads pay only on large files, which Pillow decodes outside Python's lock.
_LARGE_FILE = 2**14
Pictures = Sequence[PurePosixPath]


def images(box: Box, spec: Spec, context: Context) -> Splits:
    with noting(spec.span, "the data is named here"):
        source = _ImageSource(box, spec, context)
        return source.whole() if context.whole else source.splits()


class _ImageSource:
    """Opens one source, as two splits or whole."""

    def __init__(self, box: Box, spec: Spec, context: Context) -> None:
        self._box, self._context = box, context
        self._image_folder = ImageFolder(spec.options["path"])
        wanted = spec.options["attributes"]
        self._attributes = Attributes(self._image_folder, wanted, box.cod[1:]) if wanted else None
        self._has_classes = len(box.cod) > 1 and not wanted

    def splits(self) -> Splits:
        image_folder, schemas = self._image_folder, self._context.schemas
        is_format_1 = self._context.rule == 1
        layout = format_1_layout(image_folder) if is_format_1 else find_layout(image_folder, self._labels().names)
        train, held_out = chosen_splits(image_folder, layout, self._is_labelled)
        if self._box.name not in schemas:
            schema = [
                [] if is_format_1 else pixel_columns(image_folder, list(train.classes)),
                *([] for _ in self._box.cod[1:]),
            ]
            if self._has_classes:
                # The held-out tenth may have every picture of a rare class.
                classes = layout.train.classes.values()
                schema[1] = [Column("label", labels=class_names(image_folder, classes, self._box.cod[1]))]
            schemas[self._box.name] = schema
        subsets = {Split.TRAIN: train, Split.HELD_OUT: held_out}

        @cache
        def row_keys(split: Split) -> RowKeys:
            return {"picture": digest_texts(map(image_folder.read, subsets[split].classes))}

        splits = Splits(self._table(train), self._table(held_out, is_checked=True), row_keys=row_keys)
        # Pictures that are decoded only as they are drawn are too many to read for copies.
        return splits if isinstance(splits.train, Prefetched) else replace(splits, own_keys=row_keys)

    def whole(self) -> Splits:
        image_folder = self._image_folder
        if self._has_classes:
            subset = every_labelled(image_folder, self._labels())
        else:
            pictures = (
                filter(self._attributes.lists, image_folder.pictures) if self._attributes else image_folder.pictures
            )
            subset = Subset("", dict.fromkeys(pictures, ""))
        if not subset.classes:
            hint = f"put each in a folder with its label's name: {listed(self._labels().names)}"
            raise user_error(
                "bad-data", f"no picture in {image_folder.path} has a label", hint=hint if self._has_classes else ""
            )
        if skipped := [str(name) for name in image_folder.pictures if name not in subset.classes]:
            say_layout(
                image_folder.path, [f"{counted(len(skipped), 'picture')} with no label can't be scored"], skipped
            )
        table = self._table(subset)
        return Splits(
            table, table, row_keys=lambda split: {"picture": digest_texts(map(image_folder.read, subset.classes))}
        )

    def _labels(self) -> Labels:
        """The labels that the run has stored, or else those that the wire declares."""
        if not self._has_classes:
            return Labels(())
        schema = self._context.schemas.get(self._box.name)
        return Labels(schema[1][0].labels if schema else self._box.cod[1].labels)

    def _is_labelled(self, subset: Subset) -> bool:
        if self._attributes:
            return any(map(self._attributes.lists, subset.classes))
        return subset.is_labelled or not self._has_classes

    def _table(self, subset: Subset, is_checked: bool = False) -> Table:
        """A subset's rows: decoded now if they fit in memory, and otherwise as they are drawn.

        With `is_checked`, a damaged picture is found now in either case.
        """
        names = list(subset.classes)
        wire = self._box.cod[0]
        labels = self._attributes.of(names) if self._attributes else []
        if self._has_classes:
            labels = [class_numbers(self._image_folder, subset, self._labels())]
        columns = self._context.schemas.get(self._box.name, [[]])[0]
        decode = decoder(self._image_folder, names, wire, columns)
        all_indices = torch.arange(len(names), device="cpu")
        row_bytes = wire.size * _stored_dtype(columns).itemsize
        if len(names) <= MAX_KEPT_PICTURES and len(names) * row_bytes <= MAX_KEPT_BYTES:
            return Table.of(tuple(column.to(self._context.device) for column in (decode(all_indices), *labels)))
        if is_checked:
            for indices in all_indices.split(16 * block_rows(wire.size)):
                decode(indices)

        def take(indices: Tensor) -> Rows:
            return decode(indices), *(label[indices] for label in labels)

        return Prefetched(len(names), take)


def chosen_splits(
    image_folder: ImageFolder, layout: Layout, is_labelled: Callable[[Subset], bool]
) -> tuple[Subset, Subset]:
    """Chooses the training and held-out pictures, and tells the user.

    The first labelled candidate is held out, or else a tenth of the training pictures.
    """
    train = layout.train
    facts = []
    unused = list(layout.left_out)
    labelled = [subset for subset in layout.held_out if is_labelled(subset)]
    for subset in layout.held_out:
        if not is_labelled(subset):
            facts.append(f"{subset.name} has no labels, and is skipped")
        elif subset is not labelled[0]:
            unused.append(subset.name.replace("`", ""))
    if labelled:
        held_out = labelled[0]
        held_out_summary = f"{len(held_out.classes):,} of {held_out.name}"
    else:
        items = list(train.classes.items())
        train, held_out = (
            replace(train, classes=dict(items[row] for row in rows_in(split, len(items)).tolist())) for split in Split
        )
        held_out_summary = f"a tenth, {len(held_out.classes):,}"
    place = f" of {train.name}" if train.name else ""
    facts.insert(0, f"training on {len(train.classes):,} pictures{place}, and holding out {held_out_summary}")
    if train.is_named_by_files:
        facts.append("the file names give the classes")
    named_like_splits = split_names(set(layout.train.classes.values()))
    if doubtful := [name for name, split in named_like_splits.items() if split.is_exact]:
        facts.append(f"among the classes: {listed(sorted(doubtful))}")
    say_layout(image_folder.path, facts, unused)
    return train, held_out


def pixel_columns(image_folder: ImageFolder, names: Pictures) -> list[Column]:
    """The range of values in these pictures, or in an even sample of very many."""

    def read_if_deep(name: PurePosixPath) -> Picture | None:
        if not can_be_deep(name):
            return None
        file = image_folder.file(name)
        path = image_folder.where(name)
        return read_picture(file, path) if is_deep(file, path) else None

    return learned_columns(map(read_if_deep, names[:: 1 + len(names) // MAX_KEPT_PICTURES]))


def picture_batches(
    path: Path, wire: Type, rows: int, columns: Sequence[Column] = ()
) -> Iterator[tuple[Tensor, Pictures]]:
    """Every picture of a folder or a zip file, up to `rows` at a time, as floats in [0, 1], with their names.

    `columns` are those that the run stored for the wire. A picture file gives one row, and no name.
    """
    if not path.is_dir() and path.suffix.lower() != ".zip":
        picture = _read(path, path, wire, columns)
        if size_of(picture) != wire.shape[1:]:
            height, width = size_of(picture)
            _, new_height, new_width = wire.shape
            print(f"resized {path} from {width}x{height} to {new_width}x{new_height}", file=sys.stderr)
        yield as_fractions(pixels_of(picture, wire.shape, ranges_in(columns)))[None], []
        return
    image_folder = ImageFolder(path)
    decode = decoder(image_folder, image_folder.pictures, wire, columns)
    for indices in torch.arange(len(image_folder.pictures), device="cpu").split(rows):
        yield as_fractions(decode(indices)), [image_folder.pictures[index] for index in indices.tolist()]


def _read(file: File, name: Path, wire: Type, columns: Sequence[Column]) -> Picture:
    """Reads a picture. With no `columns` no range was settled, so it is read in 8 bits."""
    return read_picture(file, name) if columns else open_picture(file, name, wire.shape[0])


def _stored_dtype(columns: Sequence[Column]) -> torch.dtype:
    return torch.float32 if ranges_in(columns) else torch.uint8


def decoder(
    image_folder: ImageFolder, names: Pictures, wire: Type, columns: Sequence[Column] = ()
) -> Callable[[Tensor], Tensor]:
    """Makes a function that decodes the pictures at some indices.

    They are floats in [0, 1] if `columns` hold a range, and otherwise bytes.
    """
    ranges, dtype = ranges_in(columns), _stored_dtype(columns)
    uses_threads = bool(names) and image_folder.size(names[0]) >= _LARGE_FILE

    def decode(indices: Tensor) -> Tensor:
        batch = torch.empty(len(indices), *wire.shape, dtype=dtype, device="cpu")

        def fill(row: int, index: int) -> None:
            picture = _read(image_folder.file(names[index]), image_folder.where(names[index]), wire, columns)
            pixels = pixels_of(picture, wire.shape, ranges)
            if pixels.dtype != dtype:
                pixels = as_fractions(pixels) if dtype.is_floating_point else (pixels * 255).round()
            batch[row] = pixels

        if uses_threads:
            with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
                list(pool.map(fill, range(len(indices)), indices.tolist()))
        else:
            for row, index in enumerate(indices.tolist()):
                fill(row, index)
        return batch

    return decode
