"""Reads JSON Lines, and a JSON array of records."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from lossloom.compiler.diagnostics import fault
from lossloom.runtime.data.formats import format_of
from lossloom.runtime.data.tables.decoding import encoding_of, open_text
from lossloom.runtime.data.tables.headers import Header, column_key
from lossloom.runtime.data.tables.sheets import Reading, Sheet, typed_table

_BATCH_ROWS = 4096
Record = dict[str, Any]


def read_json(path: Path, reading: Reading, wanted: Sequence[str]) -> Iterator[Sheet]:
    encoding = encoding_of(path, reading.encoding)
    document = _document(path, encoding)

    def records() -> Iterator[tuple[int, Record]]:
        for number, record in _lines(path, encoding) if document is None else enumerate(document, 1):
            if not isinstance(record, dict):
                hint = 'each row must be an object, such as {"age": 31, "job": "clerk"}'
                raise fault("bad-data", f"{path}, row {number}: this is not a record", hint=hint)
            yield number, record

    keys = _keys((record for _, record in records()), wanted)
    if not keys:
        raise fault("bad-data", f"{path} is empty")
    header, remaining = Header(keys), records()
    while batch := list(islice(remaining, _BATCH_ROWS)):
        try:
            table = typed_table([[record.get(key) for _, record in batch] for key in keys])
        except OverflowError:
            raise fault("bad-data", f"{path} has a number that is too large") from None
        yield Sheet(path, reading, header, table, np.array([number for number, _ in batch]))


def _keys(records: Iterator[Record], wanted: Sequence[str]) -> list[str]:
    """A record may leave out a missing value, so this reads on until it has met each wanted name, or to the end."""
    keys: Record = {}
    for record in records:
        if not keys.keys() >= record.keys():
            keys |= record
            if wanted and (keys.keys() >= set(wanted) or _has_each(keys, wanted)):
                break
    return list(keys)


def _has_each(keys: Record, wanted: Sequence[str]) -> bool:
    wanted_keys = {column_key(name) for name in wanted}
    return len(wanted_keys) == len(set(wanted)) and wanted_keys <= set(map(column_key, keys))


def _document(path: Path, encoding: str) -> list[Any] | None:
    """The rows of a file that is one JSON value. None for JSON Lines."""
    with open_text(path, encoding) as file:
        lines = (line for line in file if line.strip())
        first = next(lines, "{}").strip()
        is_line = first.startswith("{") and first.endswith("}")
        if is_line and (format_of(path) != ".json" or next(lines, None)):
            return None
    with open_text(path, encoding) as file:
        value = _loaded(file.read(), path, 1)
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value]
    # An export often wraps its rows, as in {"data": [...]}.
    lists = [inner for inner in value.values() if isinstance(inner, list) and inner and isinstance(inner[0], dict)]
    return lists[0] if len(lists) == 1 else [value]


def _lines(path: Path, encoding: str) -> Iterator[tuple[int, Any]]:
    with open_text(path, encoding) as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                yield number, _loaded(line.rstrip(), path, number)


def _loaded(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise fault(
            "bad-data", f"{path}, line {first_line + error.lineno - 1}: this is not JSON: {error.msg}"
        ) from None
    except (RecursionError, ValueError):
        raise fault("bad-data", f"{path}, line {first_line}: a value is too large, or nested too deeply") from None
