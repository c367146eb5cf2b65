"""The one rule that finds a data set's splits among the names of its files, its folders or its keys."""

import gzip
import re
import sys
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from lossloom.compiler.diagnostics import listed, user_error
from lossloom.runtime.data.formats import TABLE_SUFFIXES, format_of

TRAINING_NAMES = ("train", "training")
# In order of preference, so that a test set is left alone where there is another.
HELD_OUT_NAMES = ("val", "valid", "validation", "dev", "eval", "evaluation", "holdout", "heldout", "test", "testing")
FORMAT_1_HELD_OUT_NAMES = ("val", "valid", "validation", "dev", "test", "testing")
# Words that say nothing of which data it is.
FILLERS = ("set", "data", "dataset", "split", "images", "image", "imgs", "img", "pictures", "photos", "files")

_SPLIT_WORDS = (*TRAINING_NAMES, *HELD_OUT_NAMES)
_RUN_TOGETHER = re.compile(f"({'|'.join(_SPLIT_WORDS)})({'|'.join(FILLERS)})")
_SHARD = re.compile(r"\d+[-_]of[-_](\d+)(?:-[0-9a-f]{8,})?", re.IGNORECASE)
# Other things have these suffixes too, so they count only where no file with a table's suffix is for training.
_DOUBTFUL_SUFFIXES = (".json", ".txt", ".data", ".train", ".test")
_DEEPEST_TABLE = 3


@dataclass(frozen=True)
class SplitName:
    """A name with one split's `word` in it. Its `subject` is its other words, such as `seg` in `seg_train`."""

    word: str
    subject: tuple[str, ...]
    is_exact: bool

    @property
    def is_training(self) -> bool:
        return self.word in TRAINING_NAMES


def words_of(name: str) -> list[str]:
    """The words of a name, in lower case and without numbers.

    >>> words_of("PublicTest2017"), words_of("cars_trainset")
    (['public', 'test'], ['cars', 'train', 'set'])
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    spaced = re.sub(r"\b(hold|held)[ _-]out", r"\1out", spaced)
    words: list[str] = []
    for word in re.findall(r"[^\W\d_]+", spaced):
        joined = _RUN_TOGETHER.fullmatch(word)
        words += joined.groups() if joined else [word]
    return words


def split_name(name: str) -> SplitName | None:
    """Parses a name such as `seg_train`. None if it names no split, or several, as `train_test_split` does."""
    words = words_of(_SHARD.sub("", name))
    split_words = {word for word in words if word in _SPLIT_WORDS}
    if len(split_words) != 1:
        return None
    (word,) = split_words
    subject = tuple(other for other in words if other != word and other not in FILLERS)
    return SplitName(word, subject, name.casefold() == word)


def split_names(names: Iterable[str]) -> dict[str, SplitName]:
    return {name: split for name in names if (split := split_name(name))}


def names_splits(splits: Mapping[str, SplitName]) -> bool:
    """Whether these are splits by their names alone. `bullet_train` is one only beside a `bullet_test` or a `test`."""
    training = {split.subject for split in splits.values() if split.is_training}
    held_out = {split.subject for split in splits.values() if not split.is_training}
    return () in training or bool(training and held_out & {(), *training})


def choose_splits(splits: Mapping[str, SplitName], place: object, hint: str) -> tuple[str, list[str]]:
    """The name to train on, of which there must be one, and those that could be held out, best first."""
    training = _plainest({name: split for name, split in splits.items() if split.is_training})
    if len(training) > 1:
        raise user_error("bad-data", f"{place} has more than one set to train on: {listed(training)}", hint=hint)
    subject = splits[training[0]].subject
    held_out = []
    for word in HELD_OUT_NAMES:
        rivals = {name: split for name, split in splits.items() if split.word == word}
        partners = {name: split for name, split in rivals.items() if split.subject == subject}
        best = _plainest(partners or rivals)
        # Neither of two equal rivals is the held-out set, and no figure is wrong for leaving both out.
        if len(best) == 1:
            held_out += best
    return training[0], held_out


def _plainest(splits: Mapping[str, SplitName]) -> list[str]:
    """The names that are exactly a split's word, or else all of them."""
    return [name for name, split in splits.items() if split.is_exact] or list(splits)


def say_layout(place: object, facts: Iterable[str], left_out: Iterable[str] = ()) -> None:
    """Tells the user how the data was understood, and what was left out."""
    unused = listed(left_out, 6)
    ending = f"; not used: {unused}" if unused else ""
    print(f"{place}: {'; '.join(facts)}{ending}", file=sys.stderr)


def named_splits(names: Iterable[str], is_format_1: bool = False) -> tuple[str | None, list[str]]:
    """Among the names of data sets, the one to train on, and those that could be held out, best first.

    A run that `is_format_1` knew only exact names, and keeps the split that it was trained with.
    """
    if is_format_1:
        known = set(names)
        return "train" if "train" in known else None, [name for name in FORMAT_1_HELD_OUT_NAMES if name in known]
    splits = split_names(names)
    if not names_splits(splits):
        return None, []
    return choose_splits(splits, "the dict", "give one data set for each split, and call the one to train on `train`")


def table_files(path: Path, is_format_1: bool = False) -> tuple[Path, list[Path]]:
    """The table to train on, and those that could be held out, best first. A file stands for itself."""
    if not path.is_dir():
        return path, []
    if is_format_1:
        files = [file for file in sorted(path.iterdir()) if format_of(file) in set(TABLE_SUFFIXES) - {".json"}]
        tables = {file.name.partition(".")[0].lower(): file for file in files}
        training, held_out = named_splits(tables, is_format_1)
        if training:
            return tables[training], [tables[name] for name in held_out]

    splits = _split_tables(path)
    hint = "name the table's own file, or join the parts of one table into one file"
    training, held_out = choose_splits(splits, path, hint)
    if _is_part(training):
        raise user_error("bad-data", f"{path / training} is only a part of the table to train on", hint=hint)
    held_out = [name for name in held_out if not _is_part(name)]

    facts = [f"`{training}` is for training"]
    if held_out:
        facts.append(f"{listed(held_out)} can be held out")
    say_layout(path, facts, [name for name in splits if name != training and name not in held_out])
    return path / training, [path / name for name in held_out]


def _is_part(name: str) -> bool:
    """Whether the file is one of several shards, such as `train-00001-of-00004`."""
    shard = _SHARD.search(name)
    return shard is not None and int(shard[1]) > 1


def _split_tables(folder: Path) -> dict[str, SplitName]:
    """The tables that are named after splits, at the first depth that has one for training."""
    for depth in range(_DEEPEST_TABLE):
        files = [file.relative_to(folder) for file in sorted(folder.glob("*/" * depth + "*")) if file.is_file()]
        splits = {}
        for file in files:
            is_hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in file.parts)
            if not is_hidden and (split := _table_split(folder, file)):
                splits[file] = split
        certain = {file: split for file, split in splits.items() if format_of(file) not in _DOUBTFUL_SUFFIXES}
        if any(split.is_training for split in certain.values()):
            splits = certain
        if any(split.is_training for split in splits.values()):
            return {file.as_posix(): split for file, split in splits.items()}
    message = f"{folder} is a folder with no table called `train`"
    if tables := [file.name for file in sorted(folder.iterdir()) if format_of(file) in TABLE_SUFFIXES]:
        message += f", among {listed(tables)}"
    raise user_error("missing-file", message, hint="name the table's own file")


def _table_split(folder: Path, file: Path) -> SplitName | None:
    """The split that a table is for, by its own name or else by its folder's."""
    suffix = format_of(file)
    if suffix not in (*TABLE_SUFFIXES, *_DOUBTFUL_SUFFIXES):
        return None
    stem = file.name[: file.name.lower().rindex(suffix)]
    if suffix in (".train", ".test"):
        return split_name(stem + suffix)
    if suffix == ".data" and (folder / file).with_name(file.name.replace(".data", ".test")).exists():
        return split_name(f"{stem}.train")  # The UCI repository's pair: adult.data and adult.test.
    split = split_name(stem) or split_name(file.parent.name)
    if split and suffix == ".json" and not _holds_records(folder / file):
        return None
    return split


def _holds_records(file: Path) -> bool:
    """Whether a .json file begins as an array of objects does. Settings and metadata are one object."""
    try:
        with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
            beginning = stream.read(1024).decode("ascii", "ignore")
    except (OSError, EOFError, zlib.error) as error:
        raise user_error("bad-data", f"{file} can't be read: {error}") from None
    return re.match(r"[\s\0]*\[[\s\0]*\{", beginning) is not None
