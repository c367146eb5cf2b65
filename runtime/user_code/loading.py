"""Loads the objects that `python("file.py:name")` names, and reports what goes wrong in them."""

import hashlib
import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from lossloom.compiler.diagnostics import LossloomError, Span, unknown, user_error
from lossloom.compiler.graph.diagram import Kind, Spec
from lossloom.compiler.graph.program import Program, specs_of
from lossloom.compiler.words.python import PythonName, require_python_file
from lossloom.runtime.rng import seeded
from lossloom.runtime.user_code.local_code import LocalCode

_LIBRARIES = (
    str(Path(torch.__file__).parent),
    str(Path(__file__).parents[1]),
    str(Path(importlib.__file__).parent),
    "<",
)


@dataclass(frozen=True, eq=False)
class _BoundName(PythonName):
    """An object in one version of the user's code. It equals the same name in any other."""

    code: LocalCode = field(repr=False)
    is_source: bool = field(repr=False)
    is_beside_a_source: bool = field(repr=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PythonName) and (self.home, self.name) == (other.home, other.name)

    __hash__ = PythonName.__hash__


def python_specs(program: Program) -> dict[str, Spec]:
    return {name: spec for name, spec in specs_of(program).items() if spec.name == "python"}


def targets_of(program: Program) -> list[PythonName]:
    return list(dict.fromkeys(spec.options["target"] for spec in python_specs(program).values()))


def folders_of(program: Program) -> list[Path]:
    """The folders of the Python files that the program names. Those files can import their neighbours."""
    return [target.home.parent for target in targets_of(program) if isinstance(target.home, Path)]


def bind(program: Program, code: LocalCode) -> None:
    """Makes the program take its Python from `code`. Unbound, as in `build`, it imports as the caller does."""
    specs = python_specs(program)
    sources = {name for name, box in program.boxes.items() if box.kind is Kind.SOURCE and name in specs}
    source_homes = {specs[name].options["target"].home for name in sources}
    for name, spec in specs.items():
        target = spec.options["target"]
        assert isinstance(spec.options, dict)
        spec.options["target"] = _BoundName(
            target.home, target.name, code, name in sources, target.home in source_homes
        )


def bind_to_disk(program: Program) -> LocalCode:
    """Binds the program to its Python as that is now, whatever the process has imported before."""
    code = LocalCode(folders_of(program))
    bind(program, code)
    return code


def code_of(program: Program) -> LocalCode:
    """The code that the program is bound to, or else one with no files."""
    bound = (target.code for target in targets_of(program) if isinstance(target, _BoundName))
    return next(bound, None) or LocalCode(())


def failure(error: Exception, doing: str, span: Span | None) -> LossloomError:
    """An exception of the user's code as a located error, which names their last line in its traceback."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_LIBRARIES)]
    hint = f"it was raised at {frames[-1].filename}:{frames[-1].lineno}: {frames[-1].line}" if frames else ""
    return user_error("python", f"{doing} failed with {type(error).__name__}: {error}", span, hint)


@contextmanager
def user_code(doing: str, span: Span | None) -> Iterator[None]:
    """Turns any exception that the block raises into a located error."""
    try:
        yield
    except LossloomError:
        raise
    except Exception as error:
        raise failure(error, doing, span) from error


def load(spec: Spec) -> tuple[Any, dict[str, Any]]:
    """The named object, and the other options as plain Python values."""
    options = {name: _plain(value) for name, value in spec.options.items()}
    target: PythonName = options.pop("target")
    with user_code(f"importing {target.home}", spec.span):
        named: Any = _import_home(target, spec)
    for part in target.name.split("."):
        if not hasattr(named, part):
            public = (name for name in dir(named) if not name.startswith("_"))
            raise unknown(f"object in {Path(target.home).name} called", part, public, spec.span)
        named = getattr(named, part)
    if isinstance(target, _BoundName) and target.is_source and (inspect.isfunction(named) or inspect.isclass(named)):
        named = _run_in(target.code, named)
    return named, options


def _import_home(target: PythonName, spec: Spec) -> ModuleType:
    if isinstance(target, _BoundName):
        # Data that a file draws as it is imported must be the same on every rank, and whenever the run is opened.
        with seeded(("import",)) if target.is_beside_a_source else nullcontext():
            if not isinstance(target.home, Path):
                return target.code.import_module(target.home)
            if target.code.file(target.home):
                return target.code.import_file(target.home)
    require_python_file(spec)
    return _import_file(target.home) if isinstance(target.home, Path) else importlib.import_module(target.home)


def _run_in(code: LocalCode, function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `function` to run with `code` active.

    A source's function may unpickle objects of the user's classes, which are looked up in `sys.modules`.
    """

    @wraps(function, updated=())
    def run(*arguments: Any, **options: Any) -> Any:
        with code.active():
            return function(*arguments, **options)

    return run


def accepts(function: Callable[..., Any], arguments: int, options: dict[str, Any]) -> bool:
    """Whether the function can be called with that many positional arguments and these options."""
    try:
        inspect.signature(function).bind(*[None] * arguments, **options)
    except TypeError:
        return False
    except ValueError:  # A function written in C has no signature.
        return arguments > 0
    return True


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, str) else value


def _import_file(path: Path) -> ModuleType:
    """Imports a file, once for each content. Its folder is on the path, so that it can import its neighbours."""
    source = path.read_bytes()
    name = f"{path.stem}_{hashlib.sha256(bytes(path.resolve()) + source).hexdigest()[:12]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        sys.path.insert(0, str(path.parent))
        try:
            # Compiled from the bytes just read: cached bytecode can miss an edit made within the same second.
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        finally:
            sys.path.remove(str(path.parent))
        if str(path.parent) not in sys.path:  # For an import inside a function.
            sys.path.append(str(path.parent))
    return sys.modules[name]
