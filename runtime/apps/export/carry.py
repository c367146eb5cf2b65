"""Copies definitions out of the runtime's stand-alone modules, with all that they use."""

import ast
import inspect
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import NamedTuple

from lossloom.runtime import rng
from lossloom.runtime.analogy import cells
from lossloom.runtime.apps.export import support
from lossloom.runtime.nets import averages, convolutions, holder, images, layers, networks, records
from lossloom.runtime.ops import divergences, logarithms, missing, reductions, scalars, wires, words
from lossloom.runtime.runs import weights
from lossloom.runtime.step import box_call, routing
from lossloom.runtime.types import KINDS, tensors

# In an order in which each is defined before another's top level uses it.
_MODULES = (
    tensors,
    *(sys.modules[kind.convert.__module__] for kind in KINDS.values()),
    wires,
    missing,
    logarithms,
    divergences,
    reductions,
    scalars,
    words,
    layers,
    convolutions,
    cells,
    networks,
    images,
    records,
    holder,
    averages,
    rng,
    box_call,
    routing,
    weights,
    support,
)


class _Definition(NamedTuple):
    source: str
    uses: set[str]


class _Import(NamedTuple):
    """`import {name}` if it has no `home`, else `from {home} import {name}`. The name may end in an `as`."""

    home: str
    name: str


class Library:
    """The top-level definitions and imports of the stand-alone modules, by name."""

    def __init__(self, modules: Iterable[ModuleType] = _MODULES) -> None:
        self._definitions: dict[str, _Definition] = {}
        self._imports = {"partial": _Import("functools", "partial")}  # The generated tables use it.
        for module in dict.fromkeys(modules):
            source = inspect.getsource(module)
            lines = source.splitlines()
            for statement in ast.parse(source).body:
                self._read(statement, lines)

    def _read(self, statement: ast.stmt, lines: list[str]) -> None:
        match statement:
            case ast.Import(names=aliases):
                for alias in aliases:
                    self._imports[alias.asname or alias.name.partition(".")[0]] = _Import("", ast.unparse(alias))
            case ast.ImportFrom(module=str(home), names=aliases) if not home.startswith("lossloom"):
                for alias in aliases:
                    self._imports[alias.asname or alias.name] = _Import(home, ast.unparse(alias))
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]):
                assert name not in self._definitions, f"two carried modules define {name}"
                start = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
                source = "\n".join(lines[start - 1 : statement.end_lineno])
                self._definitions[name] = _Definition(source, _free_names(statement))

    def needed_by(self, code: str) -> tuple[str, list[str]]:
        """The block of imports, and the definitions, that this code uses directly or through others."""
        needed: set[str] = set()
        waiting = list(_free_names(ast.parse(code)))
        while waiting:
            name = waiting.pop()
            if name in self._definitions and name not in needed:
                waiting += self._definitions[name].uses
            needed.add(name)
        imports = [statement for name, statement in self._imports.items() if name in needed]
        definitions = [definition.source for name, definition in self._definitions.items() if name in needed]
        return _import_block(imports), definitions


def _import_block(imports: Iterable[_Import]) -> str:
    """The statements in isort's order: the standard library's, and then the others."""
    # Imports from one module share a line, unless they are renamed.
    lines: dict[tuple[str, str], list[str]] = {}
    for home, name in sorted(imports):
        has_own_line = not home or " as " in name
        lines.setdefault((home, name if has_own_line else ""), []).append(name)
    standard: list[str] = []
    others: list[str] = []
    for (home, _), names in sorted(lines.items()):
        package = (home or names[0]).partition(".")[0]
        section = standard if package in sys.stdlib_module_names else others
        section.append(f"from {home} import {', '.join(names)}" if home else f"import {names[0]}")
    return "\n".join([*standard, "", *others])


def _free_names(tree: ast.AST) -> set[str]:
    """The names that some scope reads without binding them."""
    if isinstance(tree, ast.Name):
        return {tree.id} if isinstance(tree.ctx, ast.Load) else set()
    names = set[str]().union(*map(_free_names, ast.iter_child_nodes(tree)))
    if isinstance(tree, ast.FunctionDef):
        inside = list(ast.walk(tree))
        names -= {node.arg for node in inside if isinstance(node, ast.arg)}
        names -= {node.id for node in inside if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return names
