"""Looks at a table, and describes it in `.diag` declarations."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from lossloom.compiler.diagnostics import user_error
from lossloom.runtime.data.layouts import table_files
from lossloom.runtime.data.survey.columns import ColumnSurvey, Finding, Role
from lossloom.runtime.data.survey.declarations import TAKEN, Survey, field_name, quoted, type_name
from lossloom.runtime.data.tables.cells import labels_by_count
from lossloom.runtime.data.tables.conventions import UNSETTLED, ConventionReader
from lossloom.runtime.data.tables.dates import DATE_ORDER
from lossloom.runtime.data.tables.numbers import DECIMAL_MARK
from lossloom.runtime.data.tables.reader import open_table
from lossloom.runtime.data.tables.sheets import PLACEHOLDERS, Reading, Sheet
from lossloom.runtime.data.tables.splits import held_out_table, training_rows
from lossloom.runtime.types.schema import cell_key

_LINE_WIDTH = 116
# More plain numbers than this are one vector, and not a record with a field for each.
_MAX_FIELDS = 100
# A law compares a record's classes and dates one by one, which is too slow past this many.
_MAX_WRITTEN_FIELDS = 500
_CONVENTIONS = {Role.NUMBER: DECIMAL_MARK, Role.DATE: DATE_ORDER}


def survey_table(
    path: Path, reading: Reading, attribute: str | None, classes: Sequence[str], writes_rows: bool
) -> Survey:
    """Describes a table for `init`.

    `classes` are columns that the user says hold labels. `writes_rows` is for a pattern whose networks give rows.
    """
    training_path, candidates = table_files(path)
    sheet = open_table(training_path, reading)
    if len(sheet) < 2:
        raise user_error("bad-data", f"{training_path} needs at least two rows, since some are held out")
    target_name = sheet.name(attribute) if attribute else None
    findings = _findings(sheet, target_name, set(map(sheet.name, classes)))
    target = next((finding for finding in findings if finding.name == target_name), None)
    inputs = [finding for finding in findings if finding is not target and finding.role is not Role.LEFT_OUT]
    others = sum(finding.role is not Role.NUMBER for finding in inputs)
    if writes_rows and others > _MAX_WRITTEN_FIELDS:
        message = (
            f"{training_path} has {others:,} columns of labels or dates, and this pattern takes {_MAX_WRITTEN_FIELDS}"
        )
        raise user_error("limit", message, hint="remove some columns")
    if target and target.role is Role.LEFT_OUT:
        raise user_error("bad-data", f"`{target.name}` can't be the attribute: {target.summary}")
    if not inputs:
        reasons = [f"`{finding.name}`: {finding.summary}" for finding in findings[:5] if finding is not target]
        raise user_error("bad-data", f"{training_path} has no column to learn from", hint="; ".join(reasons))

    wires = [inputs, [target]] if target else [inputs]
    held_out = held_out_table(candidates, sheet, [[finding.name for finding in wire] for wire in wires])
    used = [finding for wire in wires for finding in wire]
    if held_out:
        _extend_to_held_out(held_out, used, target)
    survey = Survey("Row", len(sheet) if held_out else len(sheet) - max(1, len(sheet) // 10))
    survey.report = _report(sheet, findings, target)
    survey.declarations = [
        f"# The column {quoted(finding.name)} is left out: {' '.join(finding.summary.split())}."
        for finding in findings
        if finding.role is Role.LEFT_OUT
    ]
    columns = _declare(survey, sheet, inputs, target)
    split = f"{' '.join(held_out.path.name.split())} is" if held_out else "a tenth of the rows are"
    survey.declarations.append(f"\n# Numbers are standardised, and {split} held out.")
    options = "".join(f",\n  {option}" for option in _options(sheet, used))
    types = f"(Row, {survey.attribute})" if target else "Row"
    survey.declarations.append(f"source data : {types} = table(path, columns = [{columns}]{options})")
    return survey


def _findings(sheet: Sheet, target: str | None, classes: set[str]) -> list[Finding]:
    is_training = training_rows(len(sheet), has_held_out_table=False)
    columns = [ColumnSurvey(sheet, name, is_training, name == target, name in classes) for name in sheet.header.names]
    findings = [column.finding() for column in columns]
    if all(finding.role is Role.LEFT_OUT or finding.name == target for finding in findings):
        # With nothing else to learn from, a column that counts 1, 2, 3 is what was measured.
        findings = [column.finding(keeps_counters=True) for column in columns]
    return findings


def _extend_to_held_out(held_out: Sheet, findings: Iterable[Finding], target: Finding | None) -> None:
    """Adds the held-out table's own stray cells, and its own labels of the attribute."""
    for finding in findings:
        if finding.role in _CONVENTIONS:
            is_stray = _CONVENTIONS[finding.role].readings(held_out, finding.name).is_stray
            has_numbers = DECIMAL_MARK.readings(held_out, finding.name).is_readable[is_stray].any()
            if has_numbers or 2 * is_stray.sum() > len(held_out):
                raise held_out.wrong(finding.name, int(is_stray.argmax()), "is not written as in the training table")
            finding.strays += held_out.texts(finding.name).filter(is_stray).unique().to_pylist()
        elif finding is target:
            known = set(map(cell_key, [*finding.labels, *finding.strays]))
            others = {cell_key(cell): cell for cell in labels_by_count(held_out, finding.name)}
            for key, cell in others.items():
                if key in known:
                    continue
                if cell in PLACEHOLDERS:
                    finding.strays.append(cell)
                else:
                    finding.labels.append(cell)


def _report(sheet: Sheet, findings: Sequence[Finding], target: Finding | None) -> list[str]:
    lines = [f"{sheet.path} has {len(sheet):,} rows and {len(findings):,} columns:"]
    if not sheet.header.is_written:
        lines.insert(0, f"{sheet.path} has no header, so its columns are numbered. If it has one, give --header.")
    width = min(30, max(len(finding.name) for finding in findings))
    for finding in findings:
        if finding.role is Role.LEFT_OUT:
            prefix = "left out: "
        elif finding is target:
            prefix = "the attribute, "
        else:
            prefix = ""
        lines.append(f"  {finding.name:{width}}  {prefix}{finding.summary}")
    return lines


def _declare(survey: Survey, sheet: Sheet, inputs: Sequence[Finding], target: Finding | None) -> str:
    """Adds the types of the row and of the attribute, and gives the entries of `columns` for them."""
    type_names, field_names = set(TAKEN), set[str]()

    def declared(finding: Finding) -> str:
        if finding.role is not Role.CLASS and finding is not target:
            return "real" if finding.size == 1 else f"real[{finding.size}]"
        name = type_name(finding.name, type_names)
        definition = f"class{_listing(finding.labels)}" if finding.labels else "real"
        survey.declarations.append(f"type {name} = {definition}")
        return name

    if target:
        survey.attribute, survey.labels = declared(target), target.labels
    survey.has_classes = any(finding.role is Role.CLASS for finding in inputs)
    entry = _listing([finding.name for finding in inputs])
    if len(inputs) > _MAX_FIELDS and all(finding.role is Role.NUMBER for finding in inputs):
        survey.declarations.append(f"type Row = real[{len(inputs)}]")
    else:
        fields = {field_name(finding.name, field_names): finding for finding in inputs}
        lines = [
            f"  {name}: {declared(finding)},"
            + (f"  # {finding.summary.partition(' (')[0]}" if finding.size > 1 else "")
            for name, finding in fields.items()
        ]
        survey.declarations.append("\n".join(["type Row = record[", *lines, "]"]))
        matching = sheet.header.candidates
        if all(matching(name) == matching(finding.name) for name, finding in fields.items()):
            entry = "Row"
    return f"{entry}, {quoted(target.name)}" if target else entry


def _options(sheet: Sheet, findings: Sequence[Finding]) -> list[str]:
    """The options of `table(...)` that the user gave, or that the survey has decided."""
    reading = sheet.reading
    lists = {
        "dates": [finding.name for finding in findings if finding.role is Role.DATE],
        "log": [finding.name for finding in findings if finding.is_log],
        "missing": [*reading.missing, *(stray for finding in findings for stray in finding.strays)],
    }
    texts = {name: getattr(reading, name) for name in ("decimal", "date_order", "encoding", "sheet")}
    for role, convention in _CONVENTIONS.items():
        reader = ConventionReader(convention)
        choices = set()
        for name in (finding.name for finding in findings if finding.role is role):
            choice = convention.settle(sheet, name)
            choices.add(choice)
            reader.require_agreement(sheet, name, choice)
        choices.discard(UNSETTLED)
        if len(choices) == 1 and choices != {"."}:
            texts[convention.option] = choices.pop()
    options = [f"{name} = {_listing(list(dict.fromkeys(values)))}" for name, values in lists.items() if values]
    options += [f"{name} = {quoted(text)}" for name, text in texts.items() if text not in ("", UNSETTLED)]
    if not sheet.header.is_written:
        options.append("header = false")
    elif reading.header:
        options.append("header = true")
    return options


def _listing(texts: Sequence[str]) -> str:
    """A list of strings, on as many lines as it needs."""
    items = list(map(quoted, texts))
    line = ", ".join(items)
    if len(line) < _LINE_WIDTH - 30:
        return f"[{line}]"
    lines = [""]
    for item in items:
        if lines[-1] and len(lines[-1]) + len(item) > _LINE_WIDTH - 2:
            lines.append("")
        lines[-1] += f" {item},"
    return "[\n" + "".join(f"   {line}\n" for line in lines) + "  ]"
