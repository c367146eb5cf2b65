"""Loads the objects that `python("file.py:name")` names, and reports what goes wrong in them."""

import hashlib
import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from lossloom.compiler.diagnostics import LossloomError, Span, fault, unknown
from lossloom.compiler.graph.diagram import Recipe
from lossloom.compiler.vocabulary.providers import PythonName, require_python_file

_LIBRARIES = (
    str(Path(torch.__file__).parent),
    str(Path(__file__).parents[1]),
    str(Path(importlib.__file__).parent),
    "<",
)


def failure(error: Exception, doing: str, span: Span | None) -> LossloomError:
    """An exception of the user's code as a located fault, which names their last line in its traceback."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_LIBRARIES)]
    hint = f"it was raised at {frames[-1].filename}:{frames[-1].lineno}: {frames[-1].line}" if frames else ""
    return fault("python", f"{doing} failed with {type(error).__name__}: {error}", span, hint)


@contextmanager
def user_code(doing: str, span: Span | None) -> Iterator[None]:
    try:
        yield
    except LossloomError:
        raise
    except Exception as error:
        raise failure(error, doing, span) from error


def load(recipe: Recipe) -> tuple[Any, dict[str, Any]]:
    """The named object, and the other options as plain Python values."""
    options = {name: _plain(value) for name, value in recipe.options.items()}
    target: PythonName = options.pop("target")
    require_python_file(recipe)
    with user_code(f"importing {target.home}", recipe.span):
        found = _import_file(target.home) if isinstance(target.home, Path) else importlib.import_module(target.home)
    for part in target.name.split("."):
        if not hasattr(found, part):
            public = (name for name in dir(found) if not name.startswith("_"))
            raise unknown(f"object in {Path(target.home).name} called", part, public, recipe.span)
        found = getattr(found, part)
    return found, options


def accepts(function: Callable[..., Any], arguments: int, options: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*[None] * arguments, **options)
    except TypeError:
        return False
    except ValueError:  # A function written in C has no signature.
        return arguments > 0
    return True


def _plain(value: Any) -> Any:
    return (
        [_plain(item) for item in value]
        if isinstance(value, tuple)
        else str(value)
        if isinstance(value, str)
        else value
    )


def _import_file(path: Path) -> ModuleType:
    """Once for each content of a file, with its folder on the path so that it can import its neighbours."""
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
    return sys.modules[name]
