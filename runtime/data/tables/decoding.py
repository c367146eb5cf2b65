"""Opens a text file, gzipped or not, in its own encoding."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from lossloom.compiler.diagnostics import user_error

_BLOCK_BYTES = 2**20
_WESTERN = ["utf_8", "utf_16", "utf_32", "cp1252"]
_HINT = 'save it as UTF-8, or name its encoding, as in `encoding = "gbk"`'


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def open_bytes(path: Path) -> IO[bytes]:
    return cast(IO[bytes], gzip.open(path)) if is_gzipped(path) else path.open("rb")


def encoding_of(path: Path, given: str = "") -> str:
    """A file's encoding: the `given` one, or else a guess from the first block that is more than ASCII.

    A UTF-8 byte-order mark overrides both.
    """
    with open_bytes(path) as file:
        if file.read(3) == codecs.BOM_UTF8:
            return "utf_8"
    if given:
        try:
            "a".encode(given)
        except (LookupError, ValueError):
            raise user_error("encoding", f"there is no encoding `{given}`", hint=_HINT) from None
        return "utf_8" if codecs.lookup(given).name in ("utf-8", "utf-8-sig") else given
    with open_bytes(path) as file:
        blocks = iter(lambda: file.read(_BLOCK_BYTES), b"")
        sample = next((block for block in blocks if not block.isascii() or b"\0" in block[:1024]), b"")
        if b"\0" not in sample[:1024]:
            sample += file.readline(_BLOCK_BYTES)  # So that it ends on a whole character.
    if not sample:
        return "utf_8"
    import charset_normalizer

    matches = charset_normalizer.from_bytes(sample, cp_isolation=_WESTERN, threshold=1)
    # Its ranking is made for prose, and would take a table's minus signs in UTF-8 for Windows-1252.
    match = next((match for match in matches if "utf_8" in match.could_be_from_charset), matches.best())
    if match is None:
        raise user_error("encoding", f"{path} is not text in a usual encoding", hint=_HINT)
    return "utf_8" if "utf_8" in match.could_be_from_charset else match.encoding


def open_text(path: Path, encoding: str) -> IO[str]:
    """Opens a file as text, without a byte-order mark, and with every line end as `\\n`."""
    return io.TextIOWrapper(open_bytes(path), "utf_8_sig" if encoding == "utf_8" else encoding)


@contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """Turns what reading a file may raise into a message that names it."""
    try:
        yield
    except UnicodeError as error:
        raise user_error("encoding", f"{path} can't be decoded: {error}", hint=_HINT) from None
    except (OSError, EOFError, zlib.error) as error:
        raise user_error("bad-data", f"{path} can't be read: {error}") from None
