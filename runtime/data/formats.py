"""What a file's name says of its format."""

from pathlib import PurePath

TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".parquet", ".jsonl", ".ndjson", ".json", ".xlsx")


def format_of(path: PurePath) -> str:
    return PurePath(path.name.lower().removesuffix(".gz")).suffix
