"""Looks at a table or a folder of pictures, and describes it in `.diag` declarations."""

import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from lossloom.compiler.diagnostics import fault, listed
from lossloom.compiler.vocabulary.types import TYPES
from lossloom.runtime.data.schema import label_key
from lossloom.runtime.files import cells
from lossloom.runtime.files.headers import column_key
from lossloom.runtime.files.tables import Reading, Sheet, open_table

_MOST_LABELS = 100
_PLACEHOLDERS = ("?", "-", ".", "--", "\u2013", "\u2014")
# The names that the templates use for types and tasks.
TAKEN = {"Row", "Picture", "Code", "Main", "Predict", "Compress", *TYPES}


@dataclass
class Survey:
    """`item` is the type of one row or picture, and `attribute` that of what is to be predicted or edited."""

    item: str
    rows: int
    declarations: list[str] = field(default_factory=list)
    attribute: str | None = None
    labels: list[str] = field(default_factory=list)


def quoted(text: object) -> str:
    return '"' + " ".join(str(text).splitlines()).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _identifier(name: str) -> str:
    key = column_key(name)
    return key if re.match(r"[^\W\d]", key) else f"_{key}"


def type_name(name: str, taken: set[str]) -> str:
    found = "".join(part[:1].upper() + part[1:] for part in column_key(name).split("_"))
    found = unicodedata.normalize("NFC", found if re.fullmatch(r"[A-Z]\w*", found) else f"Column{found}")
    while found in taken:
        found += "_"
    taken.add(found)
    return found


def _spellings(sheet: Sheet, name: str) -> list[str]:
    """The commonest spelling of each label."""
    found, codes = cells.categories(sheet, name)
    counts = np.bincount(codes, minlength=len(found))
    usual = (
        found[at] for at in np.argsort(counts, kind="stable") if counts[at] and not cells.is_missing(sheet, found[at])
    )
    return sorted({label_key(cell): cell for cell in usual}.values(), key=label_key)


def survey_table(path: Path, attribute: str | None, wants_labels: bool) -> Survey:
    sheet = open_table(path, Reading())
    names = [name.strip() for name in sheet.header if column_key(name)]
    texts = [name for name in names if not cells.is_numeric(sheet, name)]
    missing = tuple(mark for mark in _PLACEHOLDERS if any(mark in cells.categories(sheet, name)[0] for name in texts))
    sheet = open_table(path, Reading(missing)) if missing else sheet
    target = attribute and sheet.name(attribute)
    survey, taken, fields = Survey("Row", sheet.table.num_rows), set(TAKEN), []
    for name in names:
        labels, is_numeric = _spellings(sheet, name), cells.is_numeric(sheet, name)
        is_label = not is_numeric or (
            name == target and wants_labels and len(labels) <= 10 and all(map(str.isdecimal, labels))
        )
        is_counter = len(labels) == survey.rows and re.search(r"(^|_)(id|index|rowid|no)$", column_key(name))
        if (
            len(labels) < 2
            or (name != target and is_counter)
            or (is_label and len(labels) > min(_MOST_LABELS, max(2, survey.rows // 2)))
        ):
            reason = (
                "it has one value or none"
                if len(labels) < 2
                else f"it has {len(labels):,} different values, such as {quoted(labels[0][:40])}"
            )
            if name == target:
                raise fault("bad-data", f"`{name}` can't be the attribute: {reason}")
            survey.declarations.append(f"# The column {quoted(name)} is left out: {reason}.")
            continue
        kind = type_name(name, taken) if is_label or name == target else "real"
        if kind != "real":
            survey.declarations.append(
                f"type {kind} = " + (f"class[{', '.join(map(quoted, labels))}]" if is_label else "real")
            )
        if not is_label:
            cells.numbers(sheet, name)  # A doubtful cell is named now, and not at training.
        if name == target:
            survey.attribute, survey.labels = kind, labels * is_label
        else:
            fields.append(f"  {_identifier(name)}: {kind},")
    if not fields:
        raise fault("bad-data", f"{path} has no column to learn from, among {listed(names)}")
    wires, columns = (f"(Row, {survey.attribute})", f"Row, {quoted(target)}") if target else ("Row", "Row")
    options = f", missing = [{', '.join(map(quoted, missing))}]" * bool(missing)
    survey.declarations += [
        "\n".join(["type Row = record[", *fields, "]"]),
        "\n# Numbers are standardised, and a tenth of the rows are held out.",
        f"source data : {wires} = table(path, columns = [{columns}]{options})",
    ]
    return survey
