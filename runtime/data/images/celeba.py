"""Reads CelebA's lists of attributes and of splits."""

from pathlib import Path, PurePosixPath

from lossloom.compiler.diagnostics import listed, user_error
from lossloom.runtime.data.images.folders import ImageFolder
from lossloom.runtime.data.images.pixels import is_hidden

ATTRIBUTE_LIST, PARTITION_LIST = "list_attr_celeba", "list_eval_partition"
# Where the download keeps each list, beside the folder `Img`.
_FOLDERS = {ATTRIBUTE_LIST: "Anno", PARTITION_LIST: "Eval"}


def listing(image_folder: ImageFolder, stem: str, in_download: bool = True) -> list[list[str]] | None:
    """The rows of one list, as text or CSV: from inside the image folder, beside it, or its place in the download."""
    inside = [name for name in image_folder.files if name.stem.casefold() == stem and not is_hidden(name)]
    outside = sorted(image_folder.path.parent.glob(f"{stem}.*"))
    if in_download:
        outside += _in_download(image_folder.path.absolute(), stem)
    if not inside and not outside:
        return None
    content = image_folder.read(inside[0]) if inside else outside[0].read_bytes()
    lines = content.decode("utf-8-sig", "replace").splitlines()
    rows = [line.replace(",", " ").replace(";", " ").split() for line in lines]
    # The first line may be only a count of the pictures.
    return [cells for cells in rows if len(cells) > 1 or (cells and not cells[0].isdecimal())]


def _in_download(path: Path, stem: str) -> list[Path]:
    roots = [folder.parent for folder in (path, *path.parents[:2]) if folder.name == "Img"]
    return [file for root in roots for file in sorted((root / _FOLDERS[stem]).glob(f"{stem}.*"))]


def attributes(image_folder: ImageFolder) -> tuple[list[str], dict[str, list[str]]]:
    """The names in the attribute list, and each picture's values by its stem."""
    rows = listing(image_folder, ATTRIBUTE_LIST)
    if not rows or len(rows) < 2:
        raise user_error("missing-file", f"there is no {ATTRIBUTE_LIST}.txt or .csv in or beside {image_folder.path}")
    names = rows[0][len(rows[0]) - len(rows[1]) + 1 :]
    if ragged := [row[0] for row in rows[1:] if len(row) != len(names) + 1]:
        raise user_error("bad-data", f"the attribute list has the wrong number of values for {listed(ragged, 3)}")
    return names, {PurePosixPath(row[0]).stem: row[1:] for row in rows[1:]}


def partition(image_folder: ImageFolder, in_download: bool = True) -> list[list[PurePosixPath]]:
    """The training, validation and test pictures. One that no list names is for training."""
    rows = listing(image_folder, PARTITION_LIST, in_download) or []
    parts = {PurePosixPath(cells[0]).stem: cells[1] for cells in rows if len(cells) > 1}
    return [[name for name in image_folder.pictures if parts.get(name.stem, "0") == part] for part in "012"]
