"""Writes that a crash can't leave half done, and fingerprints of what a run was trained on."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from lossloom.compiler.diagnostics import fault

# Past this, data is known by its names, its sizes and the start of each of its first files.
_MOST_HASHED = 2**28


@contextmanager
def replacing(final: Path) -> Iterator[Path]:
    """Gives a path to write, which then takes the place of `final` in one step."""
    partial = final.with_suffix(".partial")
    try:
        final.parent.mkdir(exist_ok=True)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(final)
    except (OSError, SafetensorError) as error:
        hint = "if the disk is full, make room and go on with `--resume`"
        raise fault("file", f"{final} can't be written: {error}", hint=hint) from None
    finally:
        partial.unlink(missing_ok=True)


def fingerprint(path: Path) -> str:
    """Of a file or a folder, wherever it is."""
    files = [path] if not path.is_dir() else sorted(file for file in path.rglob("*") if not file.name.startswith("."))
    sizes = {file: file.stat().st_size for file in files if file.is_file()}
    checksum, left = 0, _MOST_HASHED
    for file, size in sizes.items():
        checksum = zlib.crc32(os.fsencode(f"{file.relative_to(path).as_posix()} {size}"), checksum)
        if left > 0:
            with file.open("rb") as opened:
                checksum, left = zlib.crc32(opened.read(left), checksum), left - max(size, 2**14)
    return f"{len(sizes):,} file{'s' * (len(sizes) != 1)} of {sum(sizes.values()):,} bytes, checksum {checksum:08x}"
