"""The labels of pictures: from their folders, their file names or CelebA's attribute list."""

from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

import torch
from torch import Tensor

from lossloom.compiler.diagnostics import LossloomError, counted, listed, unknown, user_error
from lossloom.compiler.types import Type
from lossloom.runtime.data.images import celeba
from lossloom.runtime.data.images.folders import ImageFolder
from lossloom.runtime.data.images.layouts import Subset, class_in_name, is_no_class
from lossloom.runtime.data.layouts import split_name
from lossloom.runtime.types.schema import label_key


class Labels:
    """Numbers the names of classes. They match in any letter case, and `07` matches `7`."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self._numbers = {label_key(name): number for number, name in enumerate(names)}

    def number(self, name: str) -> int | None:
        number = self._numbers.get(label_key(name))
        return self._numbers.get(str(int(name))) if number is None and name.isdecimal() else number


def class_names(image_folder: ImageFolder, classes: Iterable[str], wire: Type) -> list[str]:
    """The wire's own labels, or else the training pictures' `classes`, sorted."""
    if wire.labels:
        return list(wire.labels)
    spellings = {label_key(name): name for name in classes if name}
    names = sorted(spellings.values(), key=lambda name: (int(name) if name.isdecimal() else -1, label_key(name)))
    count = max(2, wire.size)
    if not names or len(names) > count:
        message = f"{image_folder.path} has {counted(len(names), 'class folder')} for `{wire}`: {listed(names)}"
        message = message.rstrip(": ")
        raise user_error(
            "bad-data", message, hint="put each class in a folder of its own, and give `class[n]` their number"
        )
    is_numbered = all(name.isdecimal() and int(name) < count for name in names)
    return list(map(str, range(count))) if is_numbered else names


def class_numbers(image_folder: ImageFolder, subset: Subset, labels: Labels) -> Tensor:
    numbers = {name: labels.number(name) for name in set(subset.classes.values())}
    for picture, name in subset.classes.items():
        if numbers[name] is None:
            raise _no_label(image_folder, picture, name, labels, subset.is_named_by_files)
    return torch.tensor([numbers[name] for name in subset.classes.values()], dtype=torch.long)


def _no_label(
    image_folder: ImageFolder, picture: PurePosixPath, name: str, labels: Labels, is_file_name: bool
) -> LossloomError:
    if not name:
        problem = "has no class in its name" if is_file_name else "is in no class folder"
    elif is_file_name:
        problem = f"is named after `{name}`, which is no label"
    else:
        problem = f"is in the folder `{name}`, which is no label"
    return user_error(
        "bad-data", f"{image_folder.where(picture)} {problem}", hint=f"the labels are {listed(labels.names)}"
    )


def every_labelled(image_folder: ImageFolder, labels: Labels) -> Subset:
    """Each picture that has one of the labels in its path, however the image folder is split."""
    path = image_folder.path.absolute()
    if path.is_dir():
        enclosing_name = path.name
    elif path.suffix.lower() == ".zip":
        enclosing_name = path.stem
    else:
        enclosing_name = path.parent.name
    parents = {picture.parent for picture in image_folder.pictures}
    class_folders = {folder: _class_folder(folder, labels) for folder in parents}
    class_parents = {class_folder.parent for class_folder in class_folders.values() if class_folder}
    subset = Subset("every labelled picture", {})
    for picture in image_folder.pictures:
        class_folder = class_folders[picture.parent]
        for folder in picture.parents[:-1]:
            is_at_class_level = folder.parent in class_parents and not (
                class_folder and class_folder.parent.is_relative_to(folder)
            )
            if is_at_class_level and labels.number(folder.name) is None and not is_no_class(folder.name):
                raise _no_label(image_folder, picture, folder.name, labels, False)
        names = [class_folder.name] if class_folder else [class_in_name(picture), enclosing_name]
        if known := [name for name in names if labels.number(name) is not None]:
            subset.classes[picture] = known[0]
    return subset


def _class_folder(folder: PurePosixPath, labels: Labels) -> PurePosixPath | None:
    """The outermost folder with a label's name. In `train/bus` that is `bus`, even if `train` is a label too."""
    named = [outer for outer in (*reversed(folder.parents[:-1]), folder) if labels.number(outer.name) is not None]
    plain = [outer for outer in named if not split_name(outer.name)]
    if plain:
        return plain[0]
    return named[-1] if named else None


class Attributes:
    """Some columns of CelebA's attribute list."""

    def __init__(self, image_folder: ImageFolder, wanted: Sequence[str], wires: Sequence[Type]) -> None:
        self._image_folder, self._wires = image_folder, wires
        header, self._values = celeba.attributes(image_folder)
        keys = list(map(label_key, header))
        for attribute in wanted:
            if label_key(attribute) not in keys:
                raise unknown("attribute", attribute, header)
        self._columns = [(attribute, keys.index(label_key(attribute))) for attribute in wanted]

    def lists(self, picture: PurePosixPath) -> bool:
        """Whether the attribute list has a row for this picture."""
        return picture.stem in self._values

    def of(self, pictures: Sequence[PurePosixPath]) -> list[Tensor]:
        """For each attribute, a tensor of 0 or 1 with an entry for each picture."""
        for picture in pictures:
            if not self.lists(picture):
                raise user_error("bad-data", f"{self._image_folder.where(picture)} is not in the attribute list")
        tensors = []
        for (attribute, column), wire in zip(self._columns, self._wires, strict=True):
            cells = [self._values[picture.stem][column] for picture in pictures]
            if wire.size > 2 or not {"1", "0", "-1"}.issuperset(cells):
                message = f"`{attribute}` must hold 1 and -1, and be a bit or a class of two, absent first"
                raise user_error("bad-data", message)
            tensors.append(torch.tensor([cell == "1" for cell in cells]).long())
        return tensors
