"""Reads JSON Lines, a JSON array of records, and the JSON objects that pandas writes."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from lossloom.compiler.diagnostics import user_error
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
                raise user_error("bad-data", f"{path}, row {number}: this is not a record", hint=hint)
            yield number, record

    keys = _keys((record for _, record in records()), wanted)
    if not keys:
        raise user_error("bad-data", f"{path} is empty")
    header = Header(keys)
    remaining = records()
    while batch := list(islice(remaining, _BATCH_ROWS)):
        try:
            table = typed_table([[record.get(key) for _, record in batch] for key in keys])
        except OverflowError:
            raise user_error("bad-data", f"{path} has a number that is too large") from None
        yield Sheet(path, reading, header, table, np.array([number for number, _ in batch]))


def _keys(records: Iterator[Record], wanted: Sequence[str]) -> list[str]:
    """The column names.

    A record may leave out a missing value, so this reads on until it has met each wanted name, or to the end.
    """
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
    return lists[0] if len(lists) == 1 else _pandas_records(value, path) or [value]


def _pandas_records(frame: Record, path: Path) -> list[Any]:
    """The rows of `DataFrame.to_json`, by columns, by index or split. There are none if it is no such object."""
    names, rows = frame.get("columns"), frame.get("data")
    if isinstance(names, list) and isinstance(rows, list) and all(isinstance(row, list) for row in rows):
        return [dict(zip(map(str, names), row, strict=False)) for row in rows]
    if not frame or not all(isinstance(inner, dict) for inner in frame.values()):
        return []
    inner_keys = dict.fromkeys(key for inner in frame.values() for key in inner)
    is_by_index = all(map(str.isdecimal, frame))
    is_by_columns = all(map(str.isdecimal, inner_keys))
    if is_by_index == is_by_columns:
        message = f"{path} is an object of objects, and it is not clear which keys name its rows"
        raise user_error(
            "bad-data", message, hint='save it as a list of records: in pandas, `to_json(orient="records")`'
        )
    if is_by_index:
        return list(frame.values())
    return [{name: column.get(index) for name, column in frame.items()} for index in inner_keys]


def _lines(path: Path, encoding: str) -> Iterator[tuple[int, Any]]:
    with open_text(path, encoding) as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                yield number, _loaded(line.rstrip(), path, number)


def _loaded(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise user_error(
            "bad-data", f"{path}, line {first_line + error.lineno - 1}: this is not JSON: {error.msg}"
        ) from None
    except (RecursionError, ValueError):
        raise user_error("bad-data", f"{path}, line {first_line}: a value is too large, or nested too deeply") from None
