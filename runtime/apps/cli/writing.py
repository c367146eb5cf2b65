"""Writes a command's `-o` file, and never over the user's own work."""

import ast
import hashlib
import os
import shlex
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from lossloom.compiler.diagnostics import LossloomError, user_error
from lossloom.compiler.graph.program import Program, specs_of
from lossloom.compiler.literals import Text
from lossloom.compiler.words.python import PythonName

_SOURCE_CODE = (".py", ".diag")
# No reader of a data folder opens these, so one that lies among the data is not part of it.
_NEVER_DATA = (".py", ".svg", ".tex", ".dot", ".html", ".htm")
_RUN_PARTS = ("run.json", "held_out.safetensors", "metrics.jsonl", "source", "weights", "checkpoints", "tensorboard")
_STAMP = "# `lossloom compile` replaces this file only while it matches this checksum: "


def program_inputs(program: Program) -> list[Path]:
    """The paths that a program reads: its `.diag` files, Python files, data and the runs that it loads."""
    paths = [file.path for file in program.files]
    paths += [stage.load for stage in program.stages if stage.load]
    for spec in specs_of(program).values():
        for value in spec.options.values():
            if isinstance(value, Path):
                paths.append(value)
            elif isinstance(value, PythonName) and isinstance(value.home, Path):
                paths += [value.home, *_files_named_in(value.home)]
            elif isinstance(value, Text) and spec.name == "python":
                paths += _files_called(value, value.folder)
    return paths


def _files_named_in(script: Path) -> list[Path]:
    """The files that a string in the user's Python names."""
    try:
        tree = ast.parse(script.read_bytes())
    except (OSError, SyntaxError, ValueError):  # Whoever runs it reports that.
        return []
    texts = {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    return [path for text in texts for path in _files_called(text, script.parent)]


def _files_called(text: str, folder: Path) -> list[Path]:
    """The files that the user's code would open by this string, from the current folder or from `folder`."""
    return [path for path in (Path(text), folder / text) if os.path.isfile(path)]  # noqa: PTH113


def require_replaceable(out: Path, inputs: Iterable[Path]) -> None:
    """Refuses an `out` that is one of the `inputs` or a file in one, a part of any run, or the user's source code.

    Files are compared by identity, so links and other spellings of a path count. An `out` that is a folder is one that
    pictures will be written into.
    """
    target = Path(os.path.realpath(out))
    for path in (target, *target.parents):
        if path.name.lower() in _RUN_PARTS and _is_run(path.parent):
            raise _refusal(f"{out} is part of the run {path.parent}, and is never overwritten")
    if target.is_dir():
        from lossloom.runtime.data.images.pixels import is_picture_file

        at_risk = [target, *(path for path in target.iterdir() if is_picture_file(Path(path.name)))]
    else:
        at_risk = [target]
    identities = {_identity(path) for path in at_risk} - {None}
    if identities:
        for path in _with_contents(inputs):
            if _identity(path) in identities:
                relation = "holds" if target.is_dir() and not path.is_dir() else "is"
                raise _refusal(f"{out} {relation} an input, {path}, which would be overwritten")
    is_code = out.suffix.lower() in _SOURCE_CODE or target.suffix.lower() in _SOURCE_CODE
    if is_code and target.is_file() and target.stat().st_size:
        _require_generated(out)


def _is_run(folder: Path) -> bool:
    return (folder / "run.json").is_file() and (folder / "source").is_dir()


def _identity(path: Path) -> tuple[int, int] | None:
    """A file's device and inode, or None if there is no such file."""
    try:
        status = path.stat()
    except (OSError, ValueError):  # An input of `apply` may be a sentence, which is no path at all.
        return None
    return status.st_dev, status.st_ino


def _with_contents(inputs: Iterable[Path]) -> Iterator[Path]:
    """Each input, and the data in those that are folders. What else lies in a run's folder is no input."""
    waiting, seen = list(inputs), set()
    for path in waiting:  # The list grows with each folder's entries.
        identity = _identity(path)
        if identity is None or identity in seen:
            continue
        seen.add(identity)
        if _is_run(path):
            waiting += [path / name for name in _RUN_PARTS]
            continue
        yield path
        if path.is_dir():
            waiting += [entry for entry in path.iterdir() if entry.suffix.lower() not in _NEVER_DATA]


def _refusal(message: str) -> LossloomError:
    return user_error("bad-input", message, hint="choose another `-o`")


def stamped(code: str) -> str:
    """Generated code with a last line by which a later `compile` knows that nobody has edited it."""
    return f"{code}\n\n{_STAMP}{hashlib.sha256(code.encode()).hexdigest()[:16]}\n"


def _require_generated(out: Path) -> None:
    text = out.read_text(encoding="utf-8", errors="replace")
    code, stamp, _ = text.rpartition(f"\n\n{_STAMP}")
    if text != stamped(code):
        reason = "has been edited since `compile` wrote it" if stamp else "is source code that may be your own work"
        message = f"{out} {reason}, so it is not overwritten"
        raise user_error("bad-input", message, hint="choose another `-o`, or delete that file first")


@contextmanager
def replacing_output(out: Path) -> Iterator[Path]:
    """Yields a temporary path with the same suffix, which replaces `out` once it is fully written."""
    target = Path(os.path.realpath(out))
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        yield out  # A pipe or a device is written in place, and anything else fails as it should.
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".partial-{os.urandom(6).hex()}{out.suffix}")
    try:
        yield partial
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        raise user_error("file", f"{out} can't be written: {error.strerror or error}") from None
    finally:
        partial.unlink(missing_ok=True)


def write_text(out: Path | None, text: str, inputs: Iterable[Path] = ()) -> None:
    """Writes `text` to `out`, or to standard output if `out` is None. It never overwrites the `inputs`."""
    if out is None:
        click.echo(text, nl=False)
        return
    require_replaceable(out, inputs)
    with replacing_output(out) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="\n")
    click.echo(f"wrote {out}", err=True)


def require_new(out: Path) -> None:
    if out.exists():
        raise user_error("bad-input", f"{out} already exists, and is never overwritten", hint="choose another `-o`")


def write_task_file(out: Path, text: str) -> None:
    require_new(out)
    write_text(out, text)
    click.echo(f"to train it, run: lossloom train {shlex.quote(str(out))} --out {shlex.quote(f'runs/{out.stem}')}")
