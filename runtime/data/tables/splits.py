"""Opens a source's tables, learns its schema, and splits its rows."""

from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np

from lossloom.compiler.diagnostics import listed, user_error
from lossloom.compiler.graph.diagram import Box, Spec
from lossloom.compiler.types import Type
from lossloom.runtime.data.digests import digest_rows, digest_texts
from lossloom.runtime.data.layouts import table_files
from lossloom.runtime.data.splits import Context, RowKeys, Splits, place_keys, rows_in, split_table
from lossloom.runtime.data.streams import Split, Table
from lossloom.runtime.data.tables.cells import distinct_cells
from lossloom.runtime.data.tables.dates import DATE_ORDER
from lossloom.runtime.data.tables.encoding import Encoder, Schema, reading_of
from lossloom.runtime.data.tables.headers import column_key
from lossloom.runtime.data.tables.learning import learned
from lossloom.runtime.data.tables.numbers import DECIMAL_MARK
from lossloom.runtime.data.tables.reader import open_table
from lossloom.runtime.data.tables.sheets import PLACEHOLDERS, Sheet, tell
from lossloom.runtime.types import RuntimeType, runtime_type
from lossloom.runtime.types.schema import Column, Notation, cell_key

# The names of each wire's columns.
Names = Sequence[Sequence[str]]


def table_splits(box: Box, spec: Spec, context: Context) -> Splits:
    """The training and held-out rows of a `table` source. With `context.whole`, both are all the rows."""
    is_format_1 = context.rule == 1 and not context.whole
    path, held_out_paths = table_files(spec.options["file"], is_format_1=is_format_1)
    schema = context.schemas.get(box.name, [])
    if schema:
        names = [[column.name for column in columns] for columns in schema]
    else:
        entries = spec.options["columns"] or [wire.name for wire in box.cod]
        names = list(map(_column_names, box.cod, entries))
    reading = reading_of(spec, schema)
    if context.whole:
        reading = replace(reading, trims=True, is_fixed=True)
    sheet = open_table(path, reading, [name for columns in names for name in columns])
    if not schema:
        names = [list(map(sheet.name, columns)) for columns in names]
    held_out = None if context.whole else held_out_table(held_out_paths, sheet, names)
    if not schema:
        is_training = training_rows(len(sheet), held_out is not None or context.whole)
        schema = context.schemas[box.name] = _learned_schema(sheet, box, spec, names, is_training)

    # In training data, an undeclared label is an error. In other data it counts as missing, except on the last wire,
    # which is the likely target.
    is_labelled = len(box.cod) > 1 and box.cod[-1].discrete
    targets = [len(box.cod) - 1] if is_labelled else []
    rows = _encoded(sheet, box, schema, strict=targets if context.whole else range(len(box.cod)))
    keys = cache(lambda: _row_keys(sheet, schema))
    if held_out is None:
        return split_table(rows, context.whole, keys)
    held_out_keys = cache(lambda: _row_keys(held_out, schema))
    return Splits(
        rows,
        _encoded(held_out, box, schema, strict=targets),
        row_keys=lambda split: keys() if split is Split.TRAIN else held_out_keys(),
    )


def _column_names(wire: Type, entry: str | Sequence[object]) -> list[str]:
    """The names of a wire's columns: those that its entry in `columns` lists, else its fields, else the entry."""
    if isinstance(entry, tuple) and len(entry) == len(wire.fields or entry):
        return list(map(str, entry))
    return list(wire.fields) or [str(entry)]


def training_rows(size: int, has_held_out_table: bool) -> np.ndarray:
    """Which rows of the training table a schema is learned from."""
    is_training = np.ones(size, bool)
    if not has_held_out_table and size > 1:
        is_training[rows_in(Split.HELD_OUT, size).numpy()] = False
    return is_training


def held_out_table(candidates: Sequence[Path], training: Sheet, names: Names) -> Sheet | None:
    """The first candidate table that has every column, and some value for each wire."""
    reading = replace(training.reading, header=training.header.is_written)
    for path in candidates:
        sheet = open_table(path, reading, [name for columns in names for name in columns])
        lacking = [name for columns in names for name in columns if not sheet.header.candidates(name)]
        lacking = lacking or [name for columns in names if not _has_values(sheet, columns) for name in columns]
        if not lacking:
            return sheet
        instead = f", so a tenth of {training.path.name} is" if path == candidates[-1] else ""
        tell(path, f"it has no values for {listed(lacking)} and can't be held out{instead}")
    return None


def _has_values(sheet: Sheet, names: Sequence[str]) -> bool:
    cells = (cell for name in names for cell in distinct_cells(sheet, name)[0])
    return any(cell not in PLACEHOLDERS and not sheet.reading.is_missing(cell) for cell in cells)


def _learned_schema(sheet: Sheet, box: Box, spec: Spec, names: Names, is_training: np.ndarray) -> list[list[Column]]:
    column_types = [runtime_type(wire).column_types(len(columns)) for wire, columns in zip(box.cod, names, strict=True)]
    typed_names = list(zip(chain(*names), chain(*column_types), strict=True))
    numbers = {name for name, part in typed_names if part.is_standardised}
    dates = _listed_columns(sheet, spec, "dates", numbers)
    logs = _listed_columns(sheet, spec, "log", numbers)
    for name, part in typed_names:
        if part.is_standardised and part.size > 1 and name not in dates:
            raise user_error("misfit", f"`{part}` is read from the one column `{name}`, which is not among the `dates`")
        if part.label_count and part.size > 1 and not part.is_one_label:
            hint = "give it a wire of its own, and list a column for each of its labels"
            raise user_error("misfit", f"`{part}` can't be read from the one column `{name}`", hint=hint)

    def learn(name: str, part: RuntimeType) -> Column:
        is_number = part.is_standardised
        return learned(sheet, name, part, is_training, is_number and name in dates, is_number and name in logs)

    # pyarrow and NumPy release the GIL, so threads pay off for long columns.
    with ThreadPoolExecutor(None if len(sheet) > 50_000 else 1) as pool:
        return [list(pool.map(learn, columns, types)) for columns, types in zip(names, column_types, strict=True)]


def _listed_columns(sheet: Sheet, spec: Spec, option: str, numbers: Collection[str]) -> set[str]:
    """The columns that an option lists."""
    names = list(map(sheet.name, spec.options[option]))
    if others := [name for name in names if name not in numbers]:
        raise user_error("misfit", f"`{option}` lists {listed(others)}, which the source doesn't read as `real`")
    return set(names)


def _encoded(sheet: Sheet, box: Box, schema: Schema, strict: Collection[int]) -> Table:
    encoder = Encoder(box.cod, schema, strict)
    rows = encoder.encode(sheet)
    encoder.tell_unseen(sheet.path)
    sheet.cache.clear()
    return rows


def _row_keys(sheet: Sheet, schema: Schema) -> RowKeys:
    """Digests of each row's position and cells, used to find the rows that two sources share."""
    columns = {column.name: column for wire_columns in schema for column in wire_columns}
    keys = dict(place_keys(sheet.path / sheet.reading.sheet, len(sheet)))
    for name, column in columns.items():
        key = name if column_key(name) in keys else column_key(name)
        keys[key] = _cell_digests(sheet, column)
    sheet.cache.clear()
    return keys


def _cell_digests(sheet: Sheet, column: Column) -> np.ndarray:
    """A digest of each cell in a column.

    A number is hashed by its value, so its digest is the same in any format and whether or not it is a label.
    """
    notation = column.notation or Notation()
    if column.is_date:
        values = DATE_ORDER.readings(sheet, column.name).under(notation.date_order)
        is_text = np.zeros(len(values), bool)
    else:
        readings = DECIMAL_MARK.readings(sheet, column.name)
        values, is_text = readings.under(notation.decimal), readings.is_stray
    with np.errstate(over="ignore", invalid="ignore"):
        # `digest_rows` rounds to float32, so the rounding error is hashed too.
        digests = digest_rows(np.stack([values, values - values.astype(np.float32)], 1))
    if is_text.any():
        cells, codes = distinct_cells(sheet, column.name)
        digests = np.where(is_text, digest_texts(map(cell_key, cells))[codes], digests)
    return digests
