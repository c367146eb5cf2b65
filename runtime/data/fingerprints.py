"""Fingerprints of the files that a run was trained on."""

import os
import zlib
from collections.abc import Iterator
from pathlib import Path

# Past this, data is known by its names, its sizes and the start of each of its first files.
_MAX_HASHED = 2**28


def _files_in(folder: Path) -> Iterator[Path]:
    """A folder's files, without hidden ones, and without any run that was trained into the folder."""
    for parent, folders, names in os.walk(folder):
        if "run.json" in names and "source" in folders:
            folders.clear()
        else:
            yield from (Path(parent, name) for name in names if not name.startswith("."))


def fingerprint(path: Path) -> str:
    """The file count, size and checksum of a file or a folder, which don't depend on where it is."""
    files = [path] if not path.is_dir() else sorted(_files_in(path))
    sizes = {file: file.stat().st_size for file in files if file.is_file()}
    checksum, bytes_left = 0, _MAX_HASHED
    for file, size in sizes.items():
        checksum = zlib.crc32(os.fsencode(f"{file.relative_to(path).as_posix()} {size}"), checksum)
        if bytes_left > 0:
            with file.open("rb") as opened:
                checksum = zlib.crc32(opened.read(bytes_left), checksum)
            bytes_left -= max(size, 2**14)
    noun = "file" if len(sizes) == 1 else "files"
    return f"{len(sizes):,} {noun} of {sum(sizes.values()):,} bytes, checksum {checksum:08x}"
