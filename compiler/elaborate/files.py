"""Finds and parses a file with everything that it imports."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import networkx as nx

from lossloom.compiler import limits
from lossloom.compiler.diagnostics import ErrorList, LossloomError, SourceFile, Span, unknown, user_error
from lossloom.compiler.elaborate.order import dependencies_first
from lossloom.compiler.literals import path_from
from lossloom.compiler.syntax import tree
from lossloom.compiler.syntax.parse import parse

LIBRARY = Path(__file__).resolve().parents[2] / "diagrams"


@dataclass(frozen=True)
class Snapshot:
    """Files with their text, the main one first. `imports` says which file each (file, import string) found."""

    files: tuple[SourceFile, ...]
    imports: Mapping[tuple[int, str], int]


@dataclass(frozen=True)
class Unit:
    """A parsed file. `sees` holds it and all that it imports, directly or not."""

    file: SourceFile
    statements: tuple[tree.Statement, ...]
    sees: frozenset[SourceFile]


def find(name: str | Path) -> Path:
    """Resolves a path, or the name of a shipped example, to a file."""
    examples = {path.stem: path for path in sorted(LIBRARY.glob("examples/*.diag"))}
    path = path_from(Path(), name)
    if path.is_file():
        return path.resolve()
    if str(name) in examples:
        return examples[str(name)]
    nearby = [str(sibling) for sibling in sorted(path.parent.glob("*.diag"))]
    raise unknown("file or shipped example", str(name), [*examples, *nearby])


def read_all(start: Path | SourceFile | Snapshot) -> tuple[Snapshot, list[Unit]]:
    """Reads and parses a file and its imports. Returns their snapshot, and their units with imported ones first."""
    stored = isinstance(start, Snapshot)
    if isinstance(start, Snapshot):
        files = list(start.files)
        imports = dict(start.imports)
    else:
        files = [_read(start, None) if isinstance(start, Path) else start]
        imports = {}
    parsed: dict[int, tuple[tree.Statement, ...]] = {}
    graph: nx.DiGraph[int] = nx.DiGraph()
    errors = ErrorList()
    for number, file in enumerate(files):  # The list grows as imports are found.
        graph.add_node(number)
        with errors.gathering():
            parsed[number] = parse(file)
        for target in (statement.target for statement in parsed.get(number, ()) if isinstance(statement, tree.Import)):
            with errors.gathering():
                if not stored:
                    imports[number, str(target.value)] = _import(target, files)
                graph.add_edge(number, imports[number, str(target.value)], span=target.span)
    order = dependencies_first(graph, lambda number: files[number].path.name, "imports", errors)
    errors.raise_any()
    units: dict[int, Unit] = {}
    for number in order:
        sees = frozenset([files[number]]).union(*(units[other].sees for other in graph[number]))
        units[number] = Unit(files[number], parsed[number], sees)
    return Snapshot(tuple(files), imports), list(units.values())


def _import(target: tree.Literal, files: list[SourceFile]) -> int:
    """Resolves an import to its index in `files`, reading and appending the file if it is new."""
    name = str(target.value)
    folder = LIBRARY if name.startswith("std/") else target.span.file.path.parent
    path = path_from(folder, name.removesuffix(".diag") + ".diag", target.span)
    if name.startswith("examples/") and not path.is_file():
        path = LIBRARY / path.relative_to(folder)
    if not path.is_file():
        nearby = [str(Path(name).parent / sibling.stem) for sibling in sorted(path.parent.glob("*.diag"))]
        nearby += [f"std/{pattern_file.stem}" for pattern_file in sorted(LIBRARY.glob("std/*.diag"))]
        hint = unknown("file", name, nearby).diagnostics[0].hint
        raise user_error(
            "missing-file", f"there is no file `{name.removesuffix('.diag')}.diag` to import", target.span, hint
        )
    known = [file.path for file in files]
    if path.resolve() in known:
        return known.index(path.resolve())
    if len(files) >= limits.FILES:
        raise user_error("limit", f"this imports more than {limits.FILES:,} files", target.span)
    files.append(_read(path.resolve(), target.span))
    return len(files) - 1


def _read(path: Path, span: Span | None) -> SourceFile:
    try:
        if path.stat().st_size > limits.FILE_BYTES:
            raise user_error("limit", f"{path} is larger than {limits.FILE_BYTES // 2**20} MiB", span)
        return SourceFile(path, path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise _not_utf8(path, error, span) from None
    except OSError as error:
        raise user_error("missing-file", f"can't read {path}: {error.strerror}", span) from None


def _not_utf8(path: Path, error: UnicodeDecodeError, span: Span | None) -> LossloomError:
    line = error.object.count(b"\n", 0, error.start) + 1
    return user_error("encoding", f"{path} is not UTF-8 text, from line {line}", span, "save it as UTF-8")
