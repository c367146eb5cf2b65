"""Reads a text file with a sentence on each line."""

from collections.abc import Iterator
from pathlib import Path

from lossloom.runtime.files.delimited import as_utf8


def read_lines(path: Path) -> Iterator[str]:
    for line in as_utf8(path.read_bytes(), path, "").splitlines():
        if sentence := line.decode().strip():
            yield sentence
