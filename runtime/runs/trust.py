"""Stops a run from elsewhere executing code unasked. A run can't vouch for itself, so the record is the user's."""

import hashlib
import sys
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path

from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.graph.program import Program
from lossloom.runtime.runs.folder import RunFolder
from lossloom.runtime.user_code.loading import targets_of


def _record(folder: RunFolder) -> Path:
    """The marker file that says the user trusts this run. Its name hashes all that decides which code runs."""
    manifest = folder.manifest
    digest = hashlib.sha256(
        repr((manifest.files, manifest.settings, manifest.working_directory, manifest.python)).encode()
    )
    if manifest.modules is not None:
        digest.update(repr(manifest.modules).encode())
    for path in sorted((folder.path / "source").iterdir()):
        digest.update(hashlib.sha256(path.read_bytes()).digest() if path.is_file() and path.name[0] != "." else b"")
    return user_state_path("lossloom") / "trusted" / digest.hexdigest()


def _targets(program: Program) -> list[str]:
    return [f"{target.home}:{target.name}" for target in targets_of(program)]


def remember(folder: RunFolder, program: Program) -> None:
    """Notes that the user trained this run themselves."""
    if _targets(program):
        with suppress(OSError):  # Opening it will then ask for consent.
            record = _record(folder)
            record.parent.mkdir(parents=True, exist_ok=True)
            record.touch()


def require_consent(folder: RunFolder, program: Program, is_given: bool) -> None:
    """Refuses a run that executes Python, unless the user trained it or has said to trust it."""
    if targets := ", ".join(map(ascii, _targets(program))):
        if imported := [name for name, entry in (folder.manifest.modules or {}).items() if entry["copy"]]:
            targets += f", which imports {', '.join(map(ascii, imported[:12]))}{' and more' if imported[12:] else ''}"
        if not is_given and not _record(folder).exists():
            message = f"{folder.path} was not trained by you on this machine, and opening it would execute {targets}"
            hint = f"read that code in {folder.path / 'source'}, then add `--trust`, or `trust=True` in Python"
            raise user_error("untrusted", message, hint=hint)
        print(f"{folder.path} uses the Python code {targets}", file=sys.stderr)
