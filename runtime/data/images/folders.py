"""Lists and reads the files of a folder of pictures, or of a zip file, and of any zip files inside."""

import io
import os
import shutil
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from lossloom.compiler.diagnostics import user_error
from lossloom.runtime.data.images.pixels import is_hidden, is_picture_file

_LARGEST_FILE = 2**28
# A zip file inside another is unpacked to a temporary file, since reading it in place goes back to its start.
_MAX_UNPACKED_BYTES, _DEEPEST_ZIP = 2**35, 2
# The picture of a README, say, doesn't make the zip files beside it spare copies.
_MIN_UNPACKED_PICTURES = 3

Entry = Path | tuple[zipfile.ZipFile, zipfile.ZipInfo]


class ImageFolder:
    """The files of a folder or a zip file. `files` and `pictures` are in order of name.

    A picture file is an image folder of one. Where the pictures are still packed, each zip file stands for a folder of
    its name, or for the whole if alone.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._entries: dict[PurePosixPath, Entry] = {}
        if path.is_dir():
            self._entries = _folder_entries(path)
        elif path.is_file() and is_picture_file(PurePosixPath(path.name)):
            self._entries = {PurePosixPath(path.name): path}
        elif zipfile.is_zipfile(path):
            with _reading(path):
                self._entries = _zip_entries(zipfile.ZipFile(path))
        elif path.exists():
            raise user_error("missing-file", f"{path} is not a folder or a zip file")
        else:
            raise user_error("missing-file", f"there is no {path}")

        for _ in range(_DEEPEST_ZIP):
            if self.packed() and sum(map(is_picture_file, self._entries)) < _MIN_UNPACKED_PICTURES:
                self._open_zips()
        self.files = sorted(self._entries)
        self.pictures = list(filter(is_picture_file, self.files))
        if not self.pictures:
            raise user_error("bad-data", f"there are no pictures in {path}")

    def packed(self) -> list[PurePosixPath]:
        """The zip files in it that were not opened."""
        return sorted(name for name in self._entries if name.suffix.lower() == ".zip" and not is_hidden(name))

    def _open_zips(self) -> None:
        packed = self.packed()
        archives = [self._entries[name] for name in packed]
        nested = [entry[1] for entry in archives if isinstance(entry, tuple)]
        if sum(info.file_size for info in nested) > _MAX_UNPACKED_BYTES:
            message = f"the zip files inside {self.path} are larger than {_MAX_UNPACKED_BYTES // 2**30} GiB"
            raise user_error("limit", message, hint="unpack it")
        for name in packed:
            with _reading(self.where(name)):
                entries = _zip_entries(zipfile.ZipFile(self._seekable(name)))
            folder = PurePosixPath() if len(packed) == 1 and len(name.parts) == 1 else name.with_suffix("")
            del self._entries[name]
            self._entries |= {folder / inside: entry for inside, entry in entries.items()}

    def _seekable(self, name: PurePosixPath) -> Path | IO[bytes]:
        if isinstance(entry := self._entries[name], Path):
            return entry
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, copy.close)
        with entry[0].open(entry[1]) as packed:
            shutil.copyfileobj(packed, copy)
        return copy

    def where(self, name: PurePosixPath) -> Path:
        """A file's path, for a message."""
        entry = self._entries[name]
        return entry if isinstance(entry, Path) else self.path / name

    def size(self, name: PurePosixPath) -> int:
        entry = self._entries[name]
        with _reading(self.where(name)):
            return entry.stat().st_size if isinstance(entry, Path) else entry[1].file_size

    def read(self, name: PurePosixPath) -> bytes:
        if self.size(name) > _LARGEST_FILE:
            raise user_error("limit", f"{self.where(name)} is larger than {_LARGEST_FILE // 2**20} MiB")
        entry = self._entries[name]
        with _reading(self.where(name)):
            return entry.read_bytes() if isinstance(entry, Path) else entry[0].read(entry[1])

    def file(self, name: PurePosixPath) -> Path | IO[bytes]:
        """A file for Pillow to open. One on disk is given by its path, so that Pillow reads no more than it needs."""
        entry = self._entries[name]
        return entry if isinstance(entry, Path) else io.BytesIO(self.read(name))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, RuntimeError, OSError, EOFError) as error:
        raise user_error("bad-data", f"{path} can't be read: {error}") from None


def _folder_entries(folder: Path) -> dict[PurePosixPath, Entry]:
    entries: dict[PurePosixPath, Entry] = {}
    for top, subfolders, files in os.walk(folder, followlinks=True):
        here = Path(top)
        inside = PurePosixPath(here.relative_to(folder).as_posix())
        # A link back to a folder above would give every picture many times, and in both splits.
        real = here.resolve()
        subfolders[:] = [name for name in subfolders if not real.is_relative_to((here / name).resolve())]
        entries |= {inside / name: here / name for name in files}
    return entries


def _zip_entries(archive: zipfile.ZipFile) -> dict[PurePosixPath, Entry]:
    """The files of a zip, by name. Some tools start a name with `./` or `/`, and some on Windows write backslashes."""
    names = {info.filename.replace("\\", "/").lstrip("/"): info for info in archive.infolist()}
    return {PurePosixPath(name): (archive, info) for name, info in names.items() if name and not name.endswith("/")}
