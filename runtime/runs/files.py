"""Writes that a crash can't leave half done."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from lossloom.compiler.diagnostics import user_error


@contextmanager
def replacing(final: Path) -> Iterator[Path]:
    """Gives a path to write, which then takes the place of `final` in one step."""
    partial = final.with_suffix(".partial")
    try:
        final.parent.mkdir(exist_ok=True)
        partial.unlink(missing_ok=True)
        partial.touch()
        mode = partial.stat().st_mode
        yield partial
        partial.chmod(mode)  # safetensors makes its file private, whatever the umask.
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(final)
    except (OSError, SafetensorError) as error:
        hint = "if the disk is full, make room and go on with `--resume`"
        raise user_error("file", f"{final} can't be written: {error}", hint=hint) from None
    finally:
        partial.unlink(missing_ok=True)
