"""What a file's or a folder's name says of its contents."""

from pathlib import PurePath

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".parquet", ".jsonl", ".ndjson", ".xlsx")
# In order of preference, so that a test set is left alone where there is another.
HELD_OUT_NAMES = ("val", "valid", "validation", "dev", "test", "testing")


def format_of(path: PurePath) -> str:
    return PurePath(path.name.lower().removesuffix(".gz")).suffix
