"""Lists the pictures in a folder or a zip file, with their splits and labels."""

import io
import os
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from PIL import Image

from lossloom.compiler.diagnostics import fault, listed
from lossloom.runtime.files.layouts import HELD_OUT_NAMES
from lossloom.runtime.files.pictures import is_picture_file, open_picture

_TRAINING_NAMES = ("train", "training")
_LARGEST_FILE = 2**28


class Album:
    """`train` and `held_out` are its pictures, in order of name. With no such folders, all are in `train`."""

    def __init__(self, path: Path) -> None:
        # A folder with one zip file and no pictures of its own stands for that zip file.
        inside = [
            found
            for found in path.glob("*")
            if found.is_dir() or found.suffix.lower() == ".zip" or is_picture_file(PurePosixPath(found.name))
        ]
        path = inside[0] if len(inside) == 1 and inside[0].suffix.lower() == ".zip" else path
        self.path, self._zip = path, None
        if path.is_dir():
            walked = os.walk(path, followlinks=True)
            names = [Path(top, name).relative_to(path).as_posix() for top, _, files in walked for name in files]
        elif zipfile.is_zipfile(path):
            self._zip = zipfile.ZipFile(path)
            names = [name for name in self._zip.namelist() if not name.endswith("/")]
        else:
            raise fault(
                "missing-file", f"{path} is not a folder or a zip file" if path.exists() else f"there is no {path}"
            )
        self.files = sorted(map(PurePosixPath, names))
        pictures = list(filter(is_picture_file, self.files))
        if not pictures:
            raise fault("bad-data", f"there are no pictures in {path}")
        # A zip often wraps everything in one folder.
        depth = len(PurePosixPath(os.path.commonpath([picture.parent for picture in pictures])).parts)
        by_top: dict[str, list[PurePosixPath]] = {}
        for picture in pictures:
            by_top.setdefault("".join(picture.parent.parts[depth : depth + 1]).casefold(), []).append(picture)
        training = next((by_top[name] for name in _TRAINING_NAMES if name in by_top), None)
        self.train = training or pictures
        self.held_out = next((by_top[name] for name in HELD_OUT_NAMES if name in by_top and training), [])
        self._depth = depth + bool(training)

    def folder_of(self, picture: PurePosixPath) -> str:
        """The class folder that it is in, or "" if it is in none."""
        return "".join(picture.parent.parts[self._depth : self._depth + 1])

    def read(self, name: PurePosixPath) -> bytes:
        try:
            size = self._zip.getinfo(str(name)).file_size if self._zip else (self.path / name).stat().st_size
            if size > _LARGEST_FILE:
                raise fault("limit", f"{self.path / name} is larger than {_LARGEST_FILE // 2**20} MiB")
            return self._zip.read(str(name)) if self._zip else (self.path / name).read_bytes()
        except (zipfile.BadZipFile, zlib.error, RuntimeError, OSError) as error:
            raise fault("bad-data", f"{self.path / name} can't be read: {error}") from None

    def picture(self, name: PurePosixPath, channels: int) -> Image.Image:
        return open_picture(io.BytesIO(self.read(name)), self.path / name, channels)

    def listing(self, stem: str) -> list[list[str]] | None:
        """The rows of one of CelebA's lists, as text or CSV, from inside the album or beside it."""
        inside = [name for name in self.files if name.stem.casefold() == stem and not name.name.startswith(".")]
        beside = sorted(self.path.parent.glob(f"{stem}.*"))
        if not inside and not beside:
            return None
        text = (self.read(inside[0]) if inside else beside[0].read_bytes()).decode("utf-8-sig", "replace")
        return [
            cells for line in text.splitlines() if len(cells := line.replace(",", " ").replace(";", " ").split()) > 1
        ]

    def attributes(self) -> tuple[list[str], dict[str, list[str]]]:
        """The names in CelebA's attribute list, and each picture's values by its stem."""
        if not (rows := self.listing("list_attr_celeba")) or len(rows) < 2:
            raise fault("missing-file", f"there is no list_attr_celeba.txt or .csv in or beside {self.path}")
        names = rows[0][len(rows[0]) - len(rows[1]) + 1 :]
        if ragged := [row[0] for row in rows[1:] if len(row) != len(names) + 1]:
            raise fault("bad-data", f"the attribute list has the wrong number of values for {listed(ragged, 3)}")
        return names, {PurePosixPath(row[0]).stem: row[1:] for row in rows[1:]}
