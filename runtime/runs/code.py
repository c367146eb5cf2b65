"""A run's copies of the Python that it was trained with."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lossloom.compiler.graph.program import Program
from lossloom.runtime.user_code.loading import folders_of
from lossloom.runtime.user_code.local_code import LocalCode
from lossloom.runtime.user_code.local_modules import CodeFile

# By its name, each imported module's `path`, its `copy` if it has source, and its `folders` if it is a package.
ModuleEntries = dict[str, dict[str, Any]]


def copy_name(file: CodeFile) -> str:
    """The path of a file's copy in the run.

    It goes by the content, so a new copy never takes the place of one that `run.json` still names.
    """
    return f"source/{hashlib.sha256(file.source or b'').hexdigest()[:12]}-{file.path.name}"


def module_entries(code: LocalCode) -> ModuleEntries:
    return {
        name: {
            "path": str(file.path),
            "copy": None if file.source is None else copy_name(file),
            "folders": list(map(str, file.folders)),
        }
        for name, file in sorted(code.modules.items())
    }


def stored_code(run: Path, program: Program, python: Mapping[str, str], modules: ModuleEntries | None) -> LocalCode:
    """The run's Python, read from its copies.

    Format 1 has no `modules`, so what its files import is read from where it was.
    """

    def stored(path: str, copy: str | None, folders: list[str]) -> CodeFile:
        if copy is None:
            return CodeFile(Path(path), None, tuple(map(Path, folders)))
        inside = run.resolve() / "source" / Path(copy).name
        return CodeFile(Path(path), inside.read_bytes(), tuple(map(Path, folders)), inside)

    files = {path: stored(path, copy, []) for path, copy in python.items()}
    imported = {name: stored(**entry) for name, entry in (modules or {}).items()}
    return LocalCode(folders_of(program), files, imported, is_complete=modules is not None)
