"""Lists the differences between a `train` command and the run that it would resume."""

import difflib
from collections.abc import Iterator, Mapping
from pathlib import Path

from lossloom.compiler.graph.program import Program, specs_of
from lossloom.compiler.words.python import PythonName
from lossloom.runtime.data.fingerprints import fingerprint
from lossloom.runtime.runs.folder import Manifest, RunFolder
from lossloom.runtime.user_code.loading import code_of
from lossloom.runtime.user_code.local_code import LocalCode
from lossloom.runtime.user_code.local_modules import CodeFile


def fingerprints(program: Program) -> dict[str, str]:
    """For each box that names a file or folder of data or code, that path's fingerprint."""
    paths = {}
    for name, spec in specs_of(program).items():
        for value in spec.options.values():
            path = value.home if isinstance(value, PythonName) else value
            if isinstance(path, Path):
                paths[name] = path
    by_path = {path: fingerprint(path) for path in set(paths.values()) if path.exists()}
    return {name: by_path[path] for name, path in paths.items() if path in by_path}


def _edits(name: str, old: str, new: str) -> Iterator[str]:
    """A message with the start of the diff, if the texts differ."""
    diff = list(difflib.unified_diff(old.splitlines(), new.splitlines(), n=0, lineterm=""))
    hunks = diff[2:]  # Past the `---` and `+++` headers.
    edits = [line for line in hunks if not line.startswith("@@")]
    if edits:
        yield "\n    ".join([f"{name} has been edited:", *edits[:12]])


def changes(folder: RunFolder, program: Program, now: Manifest) -> Iterator[str]:
    """A line for each difference in the `.diag` files, the command's options or the data."""
    before, stored = folder.manifest, folder.program()
    for old, new in zip(stored.files, program.files, strict=False):
        yield from _edits(new.path.name, old.text, new.text)
    for name in dict.fromkeys([*before.settings, *now.settings]):
        old_value, new_value = before.settings.get(name), now.settings.get(name)
        # Data may move, so long as it is the same data.
        is_path = _names_data(old_value, before, stored) and _names_data(new_value, now, program)
        if old_value != new_value and not is_path:
            yield f"`--set {name}` was {old_value or 'not given'}, and is now {new_value or 'not given'}"
    if before.seed != now.seed:
        yield f"the seed was {before.seed}, and is now {now.seed}"
    if before.chosen != now.chosen:
        yield f"the list of stages was {before.chosen}, and is now {now.chosen}"
    for name in dict.fromkeys([*before.fingerprints, *now.fingerprints]):
        old_value, new_value = before.fingerprints.get(name), now.fingerprints.get(name)
        if old_value != new_value:
            yield f"the data or code of `{name}` has changed from {old_value or 'none'} to {new_value or 'none'}"


def _names_data(setting: str | None, manifest: Manifest, program: Program) -> bool:
    """Whether a `--set` value is the path of some source's data, or is not given."""
    if setting is None:
        return True
    path = Path(manifest.working_directory, Path(setting).expanduser())
    return any(path in spec.options.values() for spec in specs_of(program).values())


def import_changes(folder: RunFolder, code: LocalCode) -> Iterator[str]:
    """A message for each Python module that has changed since the run imported it. It caches each one in `code`."""
    for name, old in code_of(folder.program()).modules.items():
        new = code.locate(name)
        if new is None and old.path.is_file():  # Its folder may be put on the path only later.
            new = CodeFile(old.path, old.path.read_bytes(), old.folders)
        if new is None:
            yield f"the module `{name}`, which was {old.path}, is gone"
            continue
        code.modules[name] = new
        before, now = ((file.source or b"").decode(errors="replace") for file in (old, new))
        yield from _edits(f"{new.path.name}, the module `{name}`,", before, now)


def length_changes(folder: RunFolder, lengths: Mapping[str, int]) -> Iterator[str]:
    """A line for each stage whose number of steps would change.

    `--steps` also shortens the learning-rate schedule, so another value trains differently.
    """
    planned = {stage.name: stage.steps for stage in folder.manifest.stages if stage.finished} | folder.manifest.lengths
    stopped = {stage.name: stage.steps for stage in folder.manifest.stages if not stage.finished}
    for name, length in lengths.items():
        if planned.get(name, length) != length:
            yield f"stage `{name}` was {planned[name]:,} steps long, and would now be {length:,}"
        elif stopped.get(name, 0) >= length:
            yield f"stage `{name}` stopped before its end at step {stopped[name]:,}, and would now end at {length:,}"
