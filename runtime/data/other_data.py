"""Puts other data in the place of a run's sources, so that all its rows can be scored."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lossloom.compiler.diagnostics import listed, unknown, user_error
from lossloom.compiler.graph.diagram import Box, Spec
from lossloom.compiler.words import SOURCES, is_plugin, source_record
from lossloom.compiler.words.python import PythonName
from lossloom.runtime.data.datasets import Datasets, open_source
from lossloom.runtime.data.fingerprints import fingerprint
from lossloom.runtime.data.python.source import python_data

_ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors")


def source_name(box: Box) -> str:
    """A source's name as the user wrote it.

    One with a `rows` option is a subset of a source that has the prefix `all of `.
    """
    return box.name.removeprefix("all of ")


def use_other_data(datasets: Datasets, sources: Sequence[Box], data: Any) -> None:
    """Replaces the sources' data. `data` is a path or a Python data set, or a dict of those by the names of sources."""
    by_name = {source_name(box): box for box in sources}
    if not isinstance(data, Mapping):
        data = dict.fromkeys(_sources_of_one_dataset(sources), data)
    for name, given in data.items():
        if name not in by_name:
            raise unknown("source with data of its own called", name, by_name)
        box = by_name[name]
        assert isinstance(box.spec, Spec)
        if isinstance(given, str | Path):
            spec = _spec_for(box, box.spec, str(given))
            datasets.replace(box, partial(open_source, replace(box, spec=spec), spec))
            if (
                SOURCES[spec.name].path_option
                and fingerprint(Path(given).expanduser()) in datasets.fingerprints.values()
            ):
                print(
                    f"{given} is what the run was trained on, so these figures include training rows", file=sys.stderr
                )
        else:
            make = given if callable(given) else partial(_constant, given)
            datasets.replace(box, partial(python_data, box, box.spec, make=make))


def _constant(value: Any) -> Any:
    return value


def _sources_of_one_dataset(sources: Sequence[Box]) -> list[str]:
    """The names of the sources that unnamed data is for.

    They are those that read files, or else those from Python, and must all have the same data.
    """
    by_data: dict[str, list[str]] = {}
    readers = [box for box in sources if source_record(box).path_option]
    for box in readers or [box for box in sources if box.provider == "python"]:
        assert isinstance(box.spec, Spec)
        origin = box.spec.options[source_record(box).path_option] if readers else box.spec.options
        by_data.setdefault(str(origin), []).append(source_name(box))
    if len(by_data) == 1:
        return by_data.popitem()[1]
    if len(sources) == 1:
        return [source_name(sources[0])]
    message = f"it isn't clear which of {listed(map(source_name, sources))} the data is for"
    raise user_error("bad-input", message, hint="name the source: `--data SOURCE=PATH`, or a dict in Python")


def _spec_for(box: Box, current: Spec, written: str) -> Spec:
    """The source's own provider, or another if the path is of another kind."""
    if python_name := re.fullmatch(r"(.+\.py):(\w[\w.]*)", written):
        target = PythonName(Path(python_name[1]).expanduser().absolute(), python_name[2])
        return Spec("python", {"target": target})
    if not (path := Path(written).expanduser()).exists():
        raise user_error("missing-file", f"there is no {path}")
    has_own_format = current.name == "table" or (is_plugin(current.name) and SOURCES[current.name].path_option)
    if has_own_format or (current.name == "mnist" and any(path.rglob("*ubyte*"))):
        name = current.name
    else:
        name = "arrays" if path.suffix.lower() in _ARRAY_SUFFIXES else "images"
    word = SOURCES[name]
    options = {**(current.options if name == current.name else word.defaults), word.path_option: path}
    if word.misfit((), box.cod, options) or (name == "images" and path.is_file() and path.suffix.lower() != ".zip"):
        hint = "give an array file, or `file.py:name` for a data set in Python"
        raise user_error("bad-input", f"{path} can't stand for `{source_name(box)}`, which is no table", hint=hint)
    return Spec(name, options)
