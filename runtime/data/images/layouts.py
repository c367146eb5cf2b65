"""Finds the splits and the class of each picture in an image folder, by the rule of `layouts.py`."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from lossloom.compiler.diagnostics import LossloomError, listed, user_error
from lossloom.runtime.data.images import celeba
from lossloom.runtime.data.images.folders import ImageFolder
from lossloom.runtime.data.layouts import (
    FILLERS,
    FORMAT_1_HELD_OUT_NAMES,
    TRAINING_NAMES,
    choose_splits,
    names_splits,
    split_name,
    split_names,
    words_of,
)

# Words of the folders that stand beside splits, and are neither a split nor a class.
_AUXILIARY_WORDS = (
    *("extra", "pred", "predict", "prediction", "predictions", "inference", "submission", "sample", "samples"),
    *("unlabeled", "unlabelled", "unsup", "unknown", "all", "masks", "labels", "annotations", "truth"),
)
# What cameras and programs call their files.
_GENERIC_FILE_NAMES = (
    *FILLERS,
    "dsc",
    "dscn",
    "dscf",
    "pxl",
    "dji",
    "gopr",
    "photo",
    "pic",
    "frame",
    "scan",
    "screenshot",
)
_NUMBERED = re.compile(r"([^\W\d_](?:[^\W\d]|[ -])*?)[._ -]\(?\d+\)?")
_HINT = "name the folder to train on, or rename the others"


@dataclass
class Subset:
    """Pictures in order of name, each with its class, or with "" if it has none. `name` is for messages."""

    name: str
    classes: dict[PurePosixPath, str]
    is_named_by_files: bool = False

    @property
    def is_labelled(self) -> bool:
        return any(self.classes.values())


@dataclass
class Layout:
    """How an image folder divides into splits. `held_out` has the candidates for holding out, best first."""

    train: Subset
    held_out: list[Subset] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)


@dataclass
class _Folder:
    """A node of the folder tree. `files` are the pictures directly in it."""

    path: PurePosixPath
    files: list[PurePosixPath] = field(default_factory=list)
    subfolders: dict[str, "_Folder"] = field(default_factory=dict)

    def pictures(self) -> list[PurePosixPath]:
        return [*self.files, *(name for subfolder in self.subfolders.values() for name in subfolder.pictures())]

    def without(self, names: Collection[str]) -> "_Folder":
        kept = {name: subfolder for name, subfolder in self.subfolders.items() if name not in names}
        return _Folder(self.path, self.files, kept)


def _tree(pictures: Iterable[PurePosixPath]) -> _Folder:
    root = _Folder(PurePosixPath())
    for picture in pictures:
        folder = root
        for part in picture.parts[:-1]:
            if part not in folder.subfolders:
                folder.subfolders[part] = _Folder(folder.path / part)
            folder = folder.subfolders[part]
        folder.files.append(picture)
    return root


def is_no_class(name: str) -> bool:
    """Whether a folder's name says only how the data is arranged, as `images`, `test1` and `seg_pred` do."""
    words = words_of(name)
    is_filler = bool(words) and all(word in FILLERS for word in words)
    return is_filler or split_name(name) is not None or any(word in _AUXILIARY_WORDS for word in words)


def class_in_name(picture: PurePosixPath) -> str:
    """The class in a file name: `cat` for `cat.0.jpg` or `cat_12.jpg`.

    It is "" if the name is not a word and a number, or is a camera's.
    """
    numbered = _NUMBERED.fullmatch(picture.stem)
    return numbered[1] if numbered and numbered[1].casefold() not in _GENERIC_FILE_NAMES else ""


def find_layout(image_folder: ImageFolder, labels: Collection[str] = ()) -> Layout:
    """Finds the splits and the classes of an image folder.

    `labels` are the classes that are known already. They settle whether a folder called `train` is one.
    """
    layout = _LayoutFinder(image_folder, labels).layout()
    if not layout.held_out:
        layout = _by_partition_list(image_folder, layout.train) or _by_file_names(layout.train) or layout
    if not layout.train.is_labelled:
        _label_by_file_names(layout)
    layout.left_out += map(str, image_folder.packed())
    return layout


class _LayoutFinder:
    def __init__(self, image_folder: ImageFolder, labels: Collection[str]) -> None:
        self._image_folder = image_folder
        self._labels = {label.casefold() for label in labels}

    def layout(self) -> Layout:
        root = _tree(self._image_folder.pictures)
        while len(root.subfolders) == 1 and not root.files:
            (root,) = root.subfolders.values()
        return self._split_layout(root) or Layout(_labelled_by_folders("", root))

    def _split_layout(self, folder: _Folder) -> Layout | None:
        """The layout of the splits in a folder, at any depth, or None if it has none."""
        if layout := self._splits_in_classes(folder) or self._classes_in_splits(folder):
            return layout
        nested = {}
        for name, subfolder in folder.subfolders.items():
            layout = self._split_layout(subfolder)
            if layout and layout.held_out:
                nested[name] = layout
        if not nested:
            return None
        layout = next(iter(nested.values()))
        others = folder.without(nested)
        could_be_classes = not layout.train.is_labelled and not all(map(is_no_class, others.subfolders))
        if len(nested) > 1 or could_be_classes:
            message = f"there are splits inside {listed(nested)}, and no one reading of {listed(folder.subfolders)}"
            raise self._refusal(folder, message)
        layout.left_out += _entry_names(others)
        return layout

    def _splits_in_classes(self, folder: _Folder) -> Layout | None:
        """The layout if each class folder holds the splits, as in `cat/train/1.jpg`."""
        classes = {name: subfolder for name, subfolder in folder.subfolders.items() if _holds_only_splits(subfolder)}
        others = folder.without(classes)
        if len(classes) < 2 or not all(map(is_no_class, others.subfolders)):
            return None
        train = Subset("each class's training folder", {})
        held_out: dict[str, Subset] = {}
        for name, subfolder in classes.items():
            splits = split_names(subfolder.subfolders)
            training, candidates = choose_splits(splits, self._image_folder.path / subfolder.path, _HINT)
            if len(self._unwrapped(subfolder.subfolders[training]).subfolders) > 1:
                return None
            train.classes |= dict.fromkeys(subfolder.subfolders[training].pictures(), name)
            for candidate in candidates:
                word = splits[candidate].word
                subset = held_out.setdefault(word, Subset(f"each class's `{candidate}`", {}))
                subset.classes |= dict.fromkeys(subfolder.subfolders[candidate].pictures(), name)
        _, order = choose_splits(split_names(["train", *held_out]), folder.path, _HINT)
        return Layout(train, [held_out[word] for word in order], _entry_names(others))

    def _classes_in_splits(self, folder: _Folder) -> Layout | None:
        """The layout if each split folder holds the classes, as in `train/cat/1.jpg`."""
        splits = split_names(folder.subfolders)
        if not splits or self._are_known_classes(folder):
            return None
        if not any(split.is_training for split in splits.values()):
            return self._beside_held_out(folder, [name for name, split in splits.items() if not split.subject])
        others = [name for name in folder.without(splits).subfolders if not is_no_class(name)]
        has_class_folders = all(folder.subfolders[name].subfolders for name in splits)
        if not names_splits(splits) and (others or len(splits) > 1 or not has_class_folders):
            return None
        if others and self._are_classes(folder, list(splits), others):
            return None
        training, candidates = choose_splits(splits, self._image_folder.path / folder.path, _HINT)
        return self._layout_of(folder.subfolders[training], folder, candidates, folder.without([training, *candidates]))

    def _are_known_classes(self, folder: _Folder) -> bool:
        def are_labels(names: Iterable[str]) -> list[bool]:
            return [name.casefold() in self._labels for name in names]

        below = [name for subfolder in folder.subfolders.values() for name in subfolder.subfolders]
        return all(are_labels(folder.subfolders)) and not any(are_labels(below))

    def _are_classes(self, folder: _Folder, splits: Sequence[str], others: Sequence[str]) -> bool:
        """Whether folders named like splits are classes like the `others`. It refuses if they could be either."""
        children = {name: set(self._unwrapped(subfolder).subfolders) for name, subfolder in folder.subfolders.items()}
        named = split_names(splits)
        training = next(name for name in splits if named[name].is_training)
        alike = [name for name in others if bool(children[name]) == bool(children[training])]
        if not alike:
            return False
        has_partner = any(
            not split.is_training and split.subject == named[training].subject for split in named.values()
        )
        if children[training]:
            holds_labels = any(name.casefold() in self._labels for name in children[training])
            sharing = [name for name in (*splits, *alike) if name != training and children[name] & children[training]]
            if holds_labels or has_partner or len(sharing) == 1 or set(sharing) & set(splits):
                return False
            if not sharing and len(alike) > 1:
                return True
            if not sharing and len(children[alike[0]]) == 1 < len(children[training]):
                return False
        elif not has_partner or len(alike) > len(splits):
            return True
        raise self._refusal(folder, f"{listed(splits)} could be splits, or classes like {listed(alike)}")

    def _beside_held_out(self, folder: _Folder, splits: Collection[str]) -> Layout | None:
        """The layout if no folder is called `train`. A `test` is a split if it doesn't look like one more class."""
        rest = folder.without(splits)
        has_only_splits = not rest.subfolders and not rest.files
        if has_only_splits and len(splits) > 1:
            raise self._refusal(folder, f"there is nothing to train on beside {listed(splits)}")
        if has_only_splits or not splits:
            return None
        training = self._unwrapped(rest)
        held_out_classes = {name for split in splits for name in self._unwrapped(folder.subfolders[split]).subfolders}
        holds_classes = training is not rest and len(training.subfolders) > 1
        has_no_classes = all(map(is_no_class, rest.subfolders))
        are_labels = {name for name in folder.subfolders if name.casefold() in self._labels} == set(rest.subfolders)
        if not (holds_classes or has_no_classes or are_labels or held_out_classes & set(training.subfolders)):
            return None
        _, candidates = choose_splits(split_names(["train", *splits]), folder.path, _HINT)
        unused = {name: folder.subfolders[name] for name in splits if name not in candidates}
        return self._layout_of(rest, folder, candidates, _Folder(folder.path, [], unused))

    def _layout_of(self, training: _Folder, parent: _Folder, candidates: Iterable[str], unused: _Folder) -> Layout:
        name = "the rest" if training.path == parent.path else f"`{training.path}`"
        train = _labelled_by_folders(name, self._unwrapped(training))
        classes = {label.casefold() for label in train.classes.values()}
        held_out = [
            _labelled_by_folders(f"`{parent.path / name}`", self._unwrapped(parent.subfolders[name], classes))
            for name in candidates
        ]
        return Layout(train, held_out, _entry_names(unused))

    def _unwrapped(self, folder: _Folder, classes: Collection[str] = ()) -> _Folder:
        """Descends past any folders that only wrap the rest, as in `seg_train/seg_train` and `test/unknown`."""
        while len(folder.subfolders) == 1 and not folder.files:
            name, subfolder = next(iter(folder.subfolders.items()))
            is_class = name.casefold() in classes or (name.casefold() in self._labels and name != folder.path.name)
            if is_class or not (subfolder.subfolders or is_no_class(name) or name == folder.path.name):
                break
            folder = subfolder
        return folder

    def _refusal(self, folder: _Folder, problem: str) -> LossloomError:
        return user_error("bad-data", f"in {self._image_folder.path / folder.path}, {problem}", hint=_HINT)


def _holds_only_splits(folder: _Folder) -> bool:
    splits = split_names(folder.subfolders)
    is_wrapper = list(folder.subfolders) == [folder.path.name]
    return names_splits(splits) and all(map(is_no_class, folder.subfolders)) and not folder.files and not is_wrapper


def _entry_names(folder: _Folder) -> list[str]:
    return [*(str(subfolder.path) for subfolder in folder.subfolders.values()), *map(str, folder.files)]


def _labelled_by_folders(name: str, folder: _Folder) -> Subset:
    classes = dict.fromkeys(folder.files, "")
    for label, subfolder in folder.subfolders.items():
        classes |= dict.fromkeys(subfolder.pictures(), label)
    return Subset(name, dict(sorted(classes.items())))


def _subset_of(whole: Subset, name: str, pictures: Iterable[PurePosixPath]) -> Subset:
    return Subset(name, {picture: whole.classes[picture] for picture in pictures if picture in whole.classes})


def _by_partition_list(image_folder: ImageFolder, whole: Subset) -> Layout | None:
    """The layout that CelebA's partition list gives, if there is one."""
    names = [f"part {number} of {celeba.PARTITION_LIST}" for number in range(3)]
    parts = celeba.partition(image_folder)
    train, *others = (_subset_of(whole, name, part) for name, part in zip(names, parts, strict=True))
    held_out = [subset for subset in others if subset.classes]
    return Layout(train, held_out) if train.classes and held_out else None


def _by_file_names(whole: Subset) -> Layout | None:
    """The layout if the file names give the splits, as in `cat/train_1.jpg`.

    Every picture's name must have a split, and the training split must have every class.
    """
    by_word: dict[str, list[PurePosixPath]] = {}
    for picture in whole.classes:
        if not (split := split_name(picture.stem)):
            return None
        by_word.setdefault(split.word, []).append(picture)
    splits = split_names(by_word)
    if len(splits) < 2 or not names_splits(splits):
        return None
    training, candidates = choose_splits(splits, "the pictures' names", "put each split in a folder of its own")
    train, *held_out = (
        _subset_of(whole, f"the files called `{word}`", by_word[word]) for word in (training, *candidates)
    )
    return Layout(train, held_out) if set(train.classes.values()) == set(whole.classes.values()) else None


def _label_by_file_names(layout: Layout) -> None:
    """Takes the classes from the file names, in place.

    Every training picture's name must have a class, and there must be several, each with several pictures.
    """
    counts = Counter(class_in_name(picture).casefold() for picture in layout.train.classes)
    if "" in counts or len(counts) < 2 or min(counts.values()) < 2:
        return
    for subset in (layout.train, *layout.held_out):
        classes = {picture: class_in_name(picture) for picture in subset.classes}
        if not subset.is_labelled and any(label.casefold() in counts for label in classes.values()):
            subset.classes, subset.is_named_by_files = classes, True


def format_1_layout(image_folder: ImageFolder) -> Layout:
    """How a run of format 1 was split. Any other reading could score it on pictures that it was trained on."""
    depth = len(PurePosixPath(os.path.commonpath([picture.parent for picture in image_folder.pictures])).parts)

    def subset(top: str) -> Subset:
        level = depth + 1 if top else depth
        inside = [name for name in image_folder.pictures if not top or _folder_at(name, depth).casefold() == top]
        return Subset(f"`{top}`" if top else "", {name: _folder_at(name, level) for name in inside})

    tops = {_folder_at(name, depth).casefold() for name in image_folder.pictures}
    training = next((top for top in TRAINING_NAMES if top in tops), "")
    train = subset(training)
    held_out = [top for top in FORMAT_1_HELD_OUT_NAMES if top in tops]
    if training and held_out:
        return Layout(train, [subset(held_out[0])])
    parts = celeba.partition(image_folder, in_download=False)
    listed_train, validation = (
        _subset_of(train, f"part {number} of {celeba.PARTITION_LIST}", parts[number]) for number in (0, 1)
    )
    return Layout(listed_train, [validation]) if listed_train.classes and validation.classes else Layout(train)


def _folder_at(picture: PurePosixPath, depth: int) -> str:
    """The name of the folder at this depth of a picture's path, or "" if the path is shorter."""
    return "".join(picture.parent.parts[depth : depth + 1])
