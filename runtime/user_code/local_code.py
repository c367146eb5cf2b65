"""One version of a program's own Python, which is imported apart from any other version in the process.

Its modules have their usual names and their usual `__file__`, but are in `sys.modules` only while the code is active.
Each has an `__import__` of its own, so an import inside a function finds the same version however late it runs.
"""

import builtins
import importlib
import importlib.util
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from itertools import count
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from lossloom.runtime.user_code.local_modules import CodeFile, local_file, top_level

_LOCK = threading.RLock()
_NUMBERS = count()


class LocalCode:
    """The user's Python files, and an import finder that serves them.

    `files` are those that boxes name, by their paths, and `modules` those that are imported, by their names.

    Both grow as the code reads from the disk, each file once. Code that `is_complete` is a run's, and reads no more.
    """

    def __init__(
        self,
        folders: Iterable[Path],
        files: Mapping[str, CodeFile] | None = None,
        modules: Mapping[str, CodeFile] | None = None,
        is_complete: bool = False,
    ) -> None:
        self.files, self.modules = dict(files or {}), dict(modules or {})
        self._folders = list(dict.fromkeys(map(str, folders)))
        self._is_complete = is_complete
        self._initial_sys_path = set(sys.path)
        self._working_directory = str(Path.cwd())
        self._local_names = set(map(top_level, self.modules))
        self._library_names: set[str] = set()
        self._executed: dict[str, ModuleType] = {}
        self._imported: dict[str, ModuleType] = {}
        self._hidden: dict[str, ModuleType] = {}
        self._active_depth = 0
        self.builtins = vars(builtins) | {"__import__": self._import}
        self._importlib = ModuleType("importlib")
        vars(self._importlib).update(import_module=self.import_module, __getattr__=importlib.__getattribute__)

    def file(self, path: Path) -> CodeFile | None:
        """The file at `path`, which is read once. None if it is neither known nor on the disk."""
        if str(path) not in self.files and path.is_file():
            self.files[str(path)] = CodeFile(path, path.read_bytes())
        return self.files.get(str(path))

    def locate(self, name: str) -> CodeFile | None:
        """The module that an import of `name` means, if it is the user's own. Nothing is executed."""
        if name in self.modules or self._is_complete:
            return self.modules.get(name)
        if "." not in name:
            return local_file(name, self._search_path())
        package = self.locate(name.rpartition(".")[0])
        return local_file(name, list(map(str, package.folders))) if package else None

    def _search_path(self) -> list[str]:
        """The folders to look for a module in.

        What the code has itself put on the path comes before the named files' folders.
        """
        added = [entry for entry in sys.path if entry not in self._initial_sys_path]
        return [*added, *self._folders, *sys.path, self._working_directory]

    def import_file(self, path: Path) -> ModuleType:
        """Executes a named file once, under a name that no other module has."""
        if str(path) not in self._executed:
            file = self.file(path)
            assert file
            spec = self._spec(f"{path.stem}_{next(_NUMBERS)}_lossloom", file)
            assert spec.loader
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            with self.active(), _last_on_path(str(path.parent)):
                spec.loader.exec_module(module)
            self._executed[str(path)] = module
        return self._executed[str(path)]

    def import_module(self, name: str, package: str | None = None) -> ModuleType:
        if not self._is_local(importlib.util.resolve_name(name, package)):
            return importlib.import_module(name, package)
        with self.active():
            return importlib.import_module(name, package)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        if level or self._is_local(name):
            with self.active():
                return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(name, globals, locals, fromlist, level)
        return self._importlib if module is importlib else module

    def _is_local(self, name: str) -> bool:
        """Whether the module is the user's own. The first import of a top-level name settles that."""
        top = top_level(name)
        if top not in self._local_names and top not in self._library_names:
            if (file := self.locate(top)) is None:
                if top in sys.modules:
                    self._library_names.add(top)
                return False
            with _LOCK:
                self._local_names.add(top)
                self.modules[top] = file
                if self._active_depth:
                    self._hidden |= _take_from_sys_modules({top})
        return top in self._local_names

    @contextmanager
    def active(self) -> Iterator[None]:
        """Puts this version's modules in the place of any others of their names, where pickle finds them."""
        with _LOCK:
            self._active_depth += 1
            if self._active_depth == 1:
                self._hidden = _take_from_sys_modules(self._local_names)
                sys.modules.update(self._imported)
                sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            with _LOCK:
                self._active_depth -= 1
                if not self._active_depth:
                    sys.meta_path.remove(self)
                    self._imported = _take_from_sys_modules(self._local_names)
                    sys.modules.update(self._hidden)

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        """Python's import system asks this first, while the code is active."""
        if top_level(name) not in self._local_names:
            return None
        if path is not None and name not in self.modules and not self._is_complete:
            file = local_file(name, list(path))  # A package may have changed its `__path__`.
        else:
            file = self.locate(name)
        if file is None:
            return PathFinder.find_spec(name, path)
        self.modules[name] = file
        return self._spec(name, file)

    def _spec(self, name: str, file: CodeFile) -> ModuleSpec:
        if file.source is None:
            spec = ModuleSpec(name, None)
        else:
            spec = ModuleSpec(name, _Loader(name, file, self.builtins), origin=str(file.path))
            spec.has_location = True
        spec.submodule_search_locations = list(map(str, file.folders)) or None
        return spec


class _Loader(SourceFileLoader):
    """Executes the bytes that were read, never cached bytecode, which can miss an edit made within a second."""

    def __init__(self, name: str, file: CodeFile, own_builtins: dict[str, Any]) -> None:
        super().__init__(name, str(file.path))
        self._file, self._builtins = file, own_builtins

    def get_code(self, fullname: str) -> CodeType:
        file = self._file
        assert file.source is not None
        # Tracebacks and TorchScript read the source again, so they are sent to a file that still has it.
        is_unchanged = file.path.is_file() and file.path.read_bytes() == file.source
        shown = file.path if is_unchanged or file.copy is None else file.copy
        return compile(file.source, shown, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._builtins
        exec(self.get_code(self.name), vars(module))


def _take_from_sys_modules(tops: set[str]) -> dict[str, ModuleType]:
    """Removes these modules, with their submodules."""
    prefixes = tuple(f"{top}." for top in tops)
    names = [name for name in list(sys.modules) if name in tops or name.startswith(prefixes)] if tops else []
    return {name: sys.modules.pop(name) for name in names}


@contextmanager
def _last_on_path(folder: str) -> Iterator[None]:
    """Appends a folder to `sys.path`, for a neighbour that isn't source, such as a compiled extension."""
    sys.path.append(folder)
    try:
        yield
    finally:
        if folder in sys.path:
            del sys.path[len(sys.path) - 1 - sys.path[::-1].index(folder)]
