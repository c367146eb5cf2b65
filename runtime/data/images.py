"""Pictures from a folder or a zip file, labelled by their folders or by CelebA's attribute list."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

import torch
from torch import Tensor

from lossloom.compiler.diagnostics import counted, fault, listed, noting, unknown
from lossloom.compiler.graph.diagram import Box, Recipe
from lossloom.compiler.graph.types import Type
from lossloom.runtime.data.schema import Column, Schemas, label_key
from lossloom.runtime.data.splits import Context, Splits, rows_in
from lossloom.runtime.data.streams import Prefetched, Rows, Source, Split, Table
from lossloom.runtime.files.albums import Album
from lossloom.runtime.files.pictures import fitted, is_picture_file

# Past either, pictures are decoded as they are drawn, a step ahead.
MOST_KEPT_BYTES, MOST_KEPT_PICTURES = 2**30, 20_000
Pictures = Sequence[PurePosixPath]


def images(box: Box, recipe: Recipe, context: Context) -> Splits:
    return Splits(*(_split(box, recipe, split, context.device, context.schemas) for split in Split))


def _split(box: Box, recipe: Recipe, split: Split, device: torch.device, schemas: Schemas) -> Source:
    with noting(recipe.span, "the data is named here"):
        album, picture = Album(recipe.options["path"]), box.cod[0]
        train, held_out = _splits(album)
        names = train if split is Split.TRAIN else held_out
        if attributes := recipe.options["attributes"]:
            labels = _attributes(album, names, attributes, box.cod[1:])
        elif box.cod[1:]:
            if box.name not in schemas:
                schemas[box.name] = [[], [Column("label", labels=_class_names(album, train, box.cod[1]))]]
            labels = [_folder_labels(album, names, schemas[box.name][1][0].labels)]
        else:
            labels = []
        decode = decoder(album, names, picture)
        if len(names) > MOST_KEPT_PICTURES or len(names) * picture.size > MOST_KEPT_BYTES:

            def take(indices: Tensor) -> Rows:
                return decode(indices), *(label[indices] for label in labels)

            return Prefetched(len(names), take)
        return Table.of(tuple(column.to(device) for column in (decode(torch.arange(len(names))), *labels)))


def _splits(album: Album) -> tuple[Pictures, Pictures]:
    if album.held_out:
        return album.train, album.held_out
    if rows := album.listing("list_eval_partition"):
        parts = {PurePosixPath(name).stem: part for name, part, *_ in rows}
        train, held_out = ([name for name in album.train if parts.get(name.stem, "0") == part] for part in "01")
        if train and held_out:
            return train, held_out
    train, held_out = ([album.train[at] for at in rows_in(split, len(album.train)).tolist()] for split in Split)
    return train, held_out


def picture_batches(path: Path, wire: Type, rows: int) -> Iterator[tuple[Tensor, Pictures]]:
    """Every picture of a folder or a zip file, up to `rows` at a time, as floats in [0, 1], with their names."""
    album = Album(path)
    names = list(filter(is_picture_file, album.files))
    decode = decoder(album, names, wire)
    for indices in torch.arange(len(names)).split(rows):
        yield decode(indices) / 255, [names[index] for index in indices.tolist()]


def decoder(album: Album, names: Pictures, wire: Type) -> Callable[[Tensor], Tensor]:
    def decode(indices: Tensor) -> Tensor:
        pixels = torch.empty(len(indices), *wire.shape, dtype=torch.uint8, device="cpu")

        def one(row: int, index: int) -> None:
            pixels[row] = fitted(album.picture(names[index], wire.shape[0]), *wire.shape[1:])

        # Threads pay only on large files, which Pillow decodes outside Python's lock.
        if len(album.read(names[0])) < 2**14:
            list(map(one, range(len(indices)), indices.tolist()))
        else:
            with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
                list(pool.map(one, range(len(indices)), indices.tolist()))
        return pixels

    return decode


def _class_names(album: Album, train: Pictures, wire: Type) -> list[str]:
    if wire.labels:
        return list(wire.labels)
    folders = {label_key(name): name for name in map(album.folder_of, train) if name}
    names = sorted(folders.values(), key=lambda name: (int(name) if name.isdecimal() else -1, label_key(name)))
    if not names or len(names) > max(2, wire.size):
        message = f"{album.path} has {counted(len(names), 'class folder')} for `{wire}`: {listed(names)}".rstrip(": ")
        raise fault("bad-data", message, hint="put each class in a folder of its own, and give `class[n]` their number")
    is_numbered = all(name.isdecimal() and int(name) < max(2, wire.size) for name in names)
    return list(map(str, range(max(2, wire.size)))) if is_numbered else names


def _folder_labels(album: Album, names: Pictures, labels: Sequence[str]) -> Tensor:
    numbers = {label_key(label): number for number, label in enumerate(labels)}
    by_folder: dict[str, int] = {}
    for name in names:
        if (folder := album.folder_of(name)) not in by_folder:
            key = str(int(folder)) if folder.isdecimal() and label_key(folder) not in numbers else label_key(folder)
            if key not in numbers:
                place = f"the folder `{folder}`, which is no label" if folder else "no class folder"
                raise fault("bad-data", f"{album.path / name} is in {place}", hint=f"the labels are {listed(labels)}")
            by_folder[folder] = numbers[key]
    return torch.tensor([by_folder[album.folder_of(name)] for name in names])


def _attributes(album: Album, names: Pictures, wanted: Sequence[str], wires: Sequence[Type]) -> list[Tensor]:
    header, values = album.attributes()
    if unlisted := [name for name in names if name.stem not in values]:
        raise fault("bad-data", f"{album.path / unlisted[0]} is not in the attribute list")
    keys, columns = list(map(label_key, header)), []
    for attribute, wire in zip(wanted, wires, strict=True):
        if label_key(attribute) not in keys:
            raise unknown("attribute", attribute, header)
        cells = [values[name.stem][keys.index(label_key(attribute))] for name in names]
        if wire.size > 2 or not {"1", "0", "-1"}.issuperset(cells):
            raise fault("bad-data", f"`{attribute}` must hold 1 and -1, and be a bit or a class of two, absent first")
        columns.append(torch.tensor([cell == "1" for cell in cells]).long())
    return columns
