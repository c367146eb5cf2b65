"""Copies definitions out of the runtime's stand-alone modules, with all that they use."""

import ast
import inspect
from collections.abc import Iterable
from types import ModuleType

from lossloom.runtime import rng
from lossloom.runtime.apps.export import support
from lossloom.runtime.nets import averages, cells, convolutions, holder, images, layers, networks, records
from lossloom.runtime.ops import divergences, logarithms, missing, reductions, scalars, wires
from lossloom.runtime.runs import weights
from lossloom.runtime.step import routing

# In an order in which each is defined before another's top level uses it.
_MODULES = (
    wires,
    missing,
    logarithms,
    divergences,
    reductions,
    scalars,
    layers,
    convolutions,
    cells,
    networks,
    images,
    records,
    holder,
    averages,
    rng,
    routing,
    weights,
    support,
)


class Library:
    def __init__(self, modules: Iterable[ModuleType] = _MODULES) -> None:
        self._definitions: dict[str, tuple[str, set[str]]] = {}
        self._imports: dict[str, str] = {}
        for module in modules:
            source = inspect.getsource(module)
            for statement in ast.parse(source).body:
                self._read(statement, source.splitlines())

    def _read(self, statement: ast.stmt, lines: list[str]) -> None:
        match statement:
            case ast.Import(names=aliases):
                self._imports |= {
                    alias.asname or alias.name.partition(".")[0]: f"import {ast.unparse(alias)}" for alias in aliases
                }
            case ast.ImportFrom(module=str(home), names=aliases) if not home.startswith("lossloom"):
                self._imports |= {
                    alias.asname or alias.name: f"from {home} import {ast.unparse(alias)}" for alias in aliases
                }
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]):
                assert name not in self._definitions, f"two carried modules define {name}"
                start = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
                self._definitions[name] = "\n".join(lines[start - 1 : statement.end_lineno]), _free_names(statement)

    @property
    def names(self) -> set[str]:
        return self._definitions.keys() | self._imports.keys()

    def needed_by(self, code: str) -> tuple[list[str], list[str]]:
        """The imports and the definitions."""
        needed, waiting = set[str](), list(_free_names(ast.parse(code)))
        for name in waiting:
            if name not in needed:
                needed.add(name)
                waiting += self._definitions[name][1] if name in self._definitions else ()
        imports = [line for name, line in self._imports.items() if name in needed]
        return imports, [source for name, (source, _) in self._definitions.items() if name in needed]


def _free_names(tree: ast.AST) -> set[str]:
    """The names that some scope reads without binding them."""
    if isinstance(tree, ast.Name):
        return {tree.id} if isinstance(tree.ctx, ast.Load) else set()
    found = set[str]().union(*map(_free_names, ast.iter_child_nodes(tree)))
    if isinstance(tree, ast.FunctionDef):
        inside = list(ast.walk(tree))
        found -= {node.arg for node in inside if isinstance(node, ast.arg)}
        found -= {node.id for node in inside if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return found
