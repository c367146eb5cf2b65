"""Finds the splits of a data set from the names of its files and folders."""

from collections.abc import Iterable
from pathlib import Path

from lossloom.compiler.diagnostics import fault
from lossloom.runtime.files.formats import HELD_OUT_NAMES, TABLE_SUFFIXES, format_of


def table_files(path: Path) -> tuple[Path, list[Path]]:
    """The table to train on, and those that could be held out, best first. A file stands for itself."""
    if not path.is_dir():
        return path, []

    tables = {
        file.name.partition(".")[0].lower(): file
        for file in sorted(path.iterdir())
        if format_of(file) in TABLE_SUFFIXES
    }
    if "train" not in tables:
        raise fault(
            "missing-file", f"{path} is a folder with no table called `train`", hint="name the table's own file"
        )
    return tables["train"], [tables[name] for name in HELD_OUT_NAMES if name in tables]


def named_splits(names: Iterable[str]) -> tuple[str | None, list[str]]:
    """Among the names of data sets, the one to train on, and those that could be held out, best first."""
    known = list(names)
    return "train" if "train" in known else None, [name for name in HELD_OUT_NAMES if name in known]
