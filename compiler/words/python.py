"""Parses and checks `python("file.py:name")`, which takes a source, a learner or a process from the user's code."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.graph.diagram import Spec
from lossloom.compiler.literals import Text
from lossloom.compiler.words.options import REQUIRED, Option


@dataclass(frozen=True)
class PythonName:
    """An object in the user's Python: `home` is a file, or the name of an installed module."""

    home: Path | str
    name: str


def _python_name(value: Text) -> PythonName:
    home, _, name = value.rpartition(":")
    return PythonName(value.path(home) if home.endswith(".py") else home, name)


def require_python_file(spec: Spec) -> None:
    target = spec.options.get("target")
    if isinstance(target, PythonName) and isinstance(target.home, Path) and not target.home.is_file():
        hint = "a relative path starts from the folder of the file that writes it"
        raise user_error("missing-file", f"there is no file {target.home}", spec.span, hint)


def _is_python_name(value: Any) -> bool:
    return isinstance(value, Text) and bool(re.fullmatch(r"(.+\.py|\w[\w.]*):\w[\w.]*", value))


PYTHON_OPTIONS = {"target": Option('"file.py:name" or "package.module:name"', _is_python_name, REQUIRED, _python_name)}
