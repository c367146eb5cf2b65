"""Finds the imports that a program's Python may make later, in a function or a branch that hasn't run yet.

Only code that can be reached by name from the objects that boxes name counts. What the same files import for other
purposes, such as a script's `main`, is no part of the run.
"""

import ast
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import resolve_name
from pathlib import Path

from lossloom.compiler.words.python import PythonName
from lossloom.runtime.user_code.local_code import LocalCode
from lossloom.runtime.user_code.local_modules import CodeFile

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_NEVER_TRUE = ("__name__ == '__main__'", "'__main__' == __name__", "TYPE_CHECKING", "typing.TYPE_CHECKING")


def read_late_imports(code: LocalCode, targets: Iterable[PythonName]) -> None:
    """Adds the files that the targets may need to the code's, without executing any."""
    reader = _Reader(code)
    for target in targets:
        reader.mentioned.update(target.name.split("."))
        if not isinstance(target.home, Path):
            reader.add_module(target.home)
        elif file := code.file(target.home):
            reader.add_file(file, "")
    for name in list(code.modules):
        reader.add_module(name)
    reader.follow()


class _Reader:
    """Walks the statements that can be reached by name, and collects the modules that they import."""

    def __init__(self, code: LocalCode) -> None:
        self._code = code
        self.mentioned = {"__getattr__"}
        self._modules: set[str] = set()
        # Top-level statements that are not known to be reached, each with the package that it is in.
        self._waiting: list[tuple[ast.stmt, str]] = []

    def add_file(self, file: CodeFile, package: str) -> None:
        with suppress(SyntaxError, ValueError):  # Importing it will say what is wrong.
            self._waiting += [(statement, package) for statement in ast.parse(file.source or b"").body]

    def add_module(self, name: str) -> None:
        if not name or name in self._modules:
            return
        self._modules.add(name)
        parent = name.rpartition(".")[0]
        self.add_module(parent)
        if file := self._code.locate(name):
            self._code.modules[name] = file
            self.add_file(file, name if file.folders else parent)

    def follow(self) -> None:
        """Reads each statement that is reached, until no more are."""
        while reached := [entry for entry in self._waiting if self._is_reached(entry[0])]:
            self._waiting = [entry for entry in self._waiting if not self._is_reached(entry[0])]
            for statement, package in reached:
                for node in _nodes_that_may_run(statement):
                    self._read(node, package)

    def _is_reached(self, statement: ast.stmt) -> bool:
        return not isinstance(statement, _DEFINITIONS) or statement.name in self.mentioned

    def _read(self, node: ast.AST, package: str) -> None:
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name):
                self.mentioned.add(name)
            case ast.Import(names=aliases):
                for alias in aliases:
                    self.add_module(alias.name)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                with suppress(ImportError):  # A relative import outside a package.
                    home = resolve_name("." * level + (module or ""), package)
                    for alias in aliases:
                        self.add_module(f"{home}.{alias.name}")
                self.mentioned.update(alias.name for alias in aliases if alias.asname)
            case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
                if ast.unparse(function).endswith(("import_module", "__import__")) and not name.startswith("."):
                    self.add_module(name)


def _nodes_that_may_run(statement: ast.stmt) -> Iterator[ast.AST]:
    nodes: list[ast.AST] = [statement]
    for node in nodes:  # The list grows with each node's children.
        yield node
        if isinstance(node, ast.If) and ast.unparse(node.test) in _NEVER_TRUE:
            nodes += node.orelse
        else:
            nodes += ast.iter_child_nodes(node)
