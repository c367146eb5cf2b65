"""Says how a training differs from the run that it would resume."""

import difflib
from collections.abc import Iterator
from pathlib import Path

from lossloom.compiler.graph.program import Program, recipes_of
from lossloom.compiler.vocabulary.providers import PythonName
from lossloom.runtime.files.fingerprints import fingerprint
from lossloom.runtime.store.folder import Manifest, RunFolder


def fingerprints(program: Program) -> dict[str, str]:
    """Of each file or folder of data or code that a box names, by that box."""
    paths = {
        name: value.home if isinstance(value, PythonName) else value
        for name, recipe in recipes_of(program).items()
        for value in recipe.options.values()
        if isinstance(value.home if isinstance(value, PythonName) else value, Path)
    }
    found = {path: fingerprint(path) for path in set(paths.values()) if isinstance(path, Path) and path.exists()}
    return {name: found[path] for name, path in paths.items() if path in found}


def changes(folder: RunFolder, program: Program, now: Manifest) -> Iterator[str]:
    before, stored = folder.manifest, folder.program()
    for old, new in zip(stored.files, program.files, strict=False):
        lines = difflib.unified_diff(old.text.splitlines(), new.text.splitlines(), n=0, lineterm="")
        if edits := [line for line in list(lines)[2:] if not line.startswith("@@")]:
            yield "\n    ".join([f"{new.path.name} has been edited:", *edits[:12]])
    # Data may move, so long as it is the same data.
    paths = [
        {
            str(value)
            for recipe in recipes_of(found).values()
            for value in recipe.options.values()
            if isinstance(value, Path)
        }
        for found in (stored, program)
    ]
    for name in dict.fromkeys([*before.settings, *now.settings]):
        values = [found.settings.get(name) for found in (before, now)]
        names_data = all(
            value is None or str(Path(found.working_directory, Path(value).expanduser())) in known
            for value, found, known in zip(values, (before, now), paths, strict=True)
        )
        if values[0] != values[1] and not names_data:
            yield f"`--set {name}` was {values[0] or 'not given'}, and is now {values[1] or 'not given'}"
    for what, old_value, new_value in (
        ("the seed", before.seed, now.seed),
        ("the list of stages", before.chosen, now.chosen),
    ):
        if old_value != new_value:
            yield f"{what} was {old_value}, and is now {new_value}"
    for name in dict.fromkeys([*before.fingerprints, *now.fingerprints]):
        if (was := before.fingerprints.get(name)) != (found := now.fingerprints.get(name)):
            yield f"the data or code of `{name}` has changed from {was or 'none'} to {found or 'none'}"
