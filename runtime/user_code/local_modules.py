"""Tells the user's own Python modules from installed ones."""

import sys
import sysconfig
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from importlib.machinery import SOURCE_SUFFIXES, FileFinder, ModuleSpec
from importlib.util import find_spec
from pathlib import Path
from pkgutil import get_importer

# These are shared with lossloom itself, even where they are run from a checkout.
_SHARED = frozenset(("__main__", "lossloom", "numpy", "torch", *sys.builtin_module_names))
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


@dataclass(frozen=True)
class CodeFile:
    """The `source` that was read from `path`, and a run's `copy` of it.

    A package has the `folders` of its submodules. A namespace package has those alone, and no source.
    """

    path: Path
    source: bytes | None
    folders: tuple[Path, ...] = ()
    copy: Path | None = None


def top_level(name: str) -> str:
    return name.partition(".")[0]


def local_file(name: str, search_path: list[str]) -> CodeFile | None:
    """The module of that name in the first of these folders to have it, unless it is installed or isn't source."""
    if name in _SHARED:
        return None
    portions: list[Path] = []
    for folder in dict.fromkeys(Path(entry).absolute() for entry in search_path):
        if (spec := _spec_in(folder, name)) is None:
            continue
        if spec.origin:
            return _read_if_local(spec, folder)
        portions += map(Path, spec.submodule_search_locations or ())
    if "." not in name and (spec := _spec_off_the_path(name)) and spec.origin:
        return _read_if_local(spec, Path(spec.origin).parent)
    if portions and all(_is_local(name, portion, portion.parent) for portion in portions):
        return CodeFile(portions[0], None, tuple(portions))
    return None


def _read_if_local(spec: ModuleSpec, folder: Path) -> CodeFile | None:
    path = Path(spec.origin or "")
    if path.suffix not in SOURCE_SUFFIXES or not path.is_file() or not _is_local(spec.name, path, folder):
        return None
    return CodeFile(path, path.read_bytes(), tuple(map(Path, spec.submodule_search_locations or ())))


def _spec_off_the_path(name: str) -> ModuleSpec | None:
    """Finds a module that is in no folder of the path, as after `pip install -e`."""
    try:
        return find_spec(name)
    except ValueError:  # It is in `sys.modules` with no spec.
        return None


def _spec_in(folder: Path, name: str) -> ModuleSpec | None:
    finder = get_importer(str(folder))
    if not isinstance(finder, FileFinder):
        return None
    finder.invalidate_caches()  # It would miss a file that was made within the same tick of the clock.
    return finder.find_spec(name)


def _is_local(name: str, path: Path, folder: Path) -> bool:
    if "." in name:
        return True  # It is as local as its package.
    if _is_in_a_library(path) or name in _installed_in(folder):
        return False
    # A neighbour called `random.py` doesn't displace the library that is already in use.
    loaded = sys.modules.get(name)
    loaded_from = getattr(loaded, "__file__", None)
    if loaded_from is None:
        return loaded is None or hasattr(loaded, "__path__")
    return not _is_in_a_library(Path(loaded_from))


def _is_in_a_library(path: Path) -> bool:
    return path.is_relative_to(_STANDARD_LIBRARY) or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


@cache
def _installed_in(folder: Path) -> frozenset[str]:
    """The top-level modules that an installer has put here, as `pip install --target` does."""
    records = (distribution.read_text("RECORD") or "" for distribution in metadata.distributions(path=[str(folder)]))
    paths = (line.partition(",")[0] for record in records for line in record.splitlines())
    return frozenset(top_level(path.partition("/")[0]) for path in paths)
