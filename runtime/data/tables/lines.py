"""Reads a text file with a sentence on each line."""

from collections.abc import Iterator
from itertools import repeat
from pathlib import Path

from lossloom.runtime.data.tables.decoding import encoding_of, naming_errors, open_text


def read_lines(path: Path) -> Iterator[str]:
    """Each line, trimmed. Blank lines count, so that results line up with the file, unless they end it."""
    with naming_errors(path), open_text(path, encoding_of(path)) as file:
        blank_lines = 0
        for line in file:
            if sentence := line.strip():
                yield from repeat("", blank_lines)
                yield sentence
                blank_lines = 0
            else:
                blank_lines += 1
