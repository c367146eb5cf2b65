"""`lossloom init` and `lossloom examples`."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import click

from lossloom.compiler import limits
from lossloom.compiler.diagnostics import LossloomError, fault, unknown
from lossloom.compiler.elaborate.files import LIBRARY
from lossloom.runtime.cli.writing import write_text

if TYPE_CHECKING:
    from lossloom.runtime.cli.survey import Survey

# A folder of tables may hold this many plots or logos.
_STRAY_PICTURES = 3
PATTERNS = {"classification": True, "manipulation": True, "autoencoder": False, "vae": False}


def _require_new(out: Path) -> None:
    if out.exists():
        raise fault("bad-input", f"{out} already exists, and is never overwritten", hint="choose another `-o`")


def _write_new(out: Path, text: str) -> None:
    _require_new(out)
    write_text(out, text)
    click.echo(f"to train it, run: lossloom train {shlex.quote(str(out))} --out {shlex.quote(f'runs/{out.stem}')}")


@click.command()
@click.argument("data", type=click.Path(path_type=Path))
@click.option(
    "--pattern", type=click.Choice(list(PATTERNS)), help="What to learn.  [default: classification, given labels]"
)
@click.option("--attribute", help="The column to predict or to edit. Pictures are labelled by their folders.")
@click.option("--class", "classes", multiple=True, metavar="COLUMN", help="A column whose cells are labels.")
@click.option("--missing", multiple=True, help="One more spelling of a missing cell, such as -999.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark.")
@click.option("--date-order", type=click.Choice(["dmy", "mdy"]), help="Whether 01/02/2024 starts with its day.")
@click.option("--encoding", help="The table's encoding, such as gbk.")
@click.option("--sheet", help="A workbook's sheet.")
@click.option("--header/--no-header", default=None, help="Whether the table has a row of column names.")
@click.option("-o", "--out", type=click.Path(path_type=Path), help="The new file.  [default: named after DATA]")
def init(
    data: Path, pattern: str | None, attribute: str | None, classes: tuple[str, ...], out: Path | None, **reader: Any
) -> None:
    """Write a .diag file that trains as it is. DATA is a table, a folder of tables, or a folder of pictures."""
    import jinja2

    from lossloom.runtime.cli.survey import quoted
    from lossloom.runtime.cli.survey_pictures import survey_pictures

    out = out or Path(data.resolve().name.partition(".")[0] or "task").with_suffix(".diag")
    _require_new(out)
    reader = {name: value for name, value in reader.items() if value not in (None, ())}
    is_album = _is_album(data)
    pattern = pattern or ("classification" if attribute or is_album else "autoencoder")
    if is_album and (reader or classes):
        raise click.UsageError(f"--{next(iter(reader), 'class').replace('_', '-')} is for tables, not pictures.")
    if is_album:
        survey = survey_pictures(data, attribute, PATTERNS[pattern])
    elif PATTERNS[pattern] and not attribute:
        raise click.UsageError(f"Give --attribute, the column that {pattern} is about.")
    else:
        survey = _survey_table(data, reader, pattern, attribute, classes)
    for line in survey.report:
        click.echo(line)
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    template = environment.from_string(Path(__file__).with_name("starter.jinja").read_text(encoding="utf-8"))
    path = data if data.is_absolute() else Path(os.path.relpath(data.resolve(), out.resolve().parent))
    settings = _settings(survey.rows, pattern, is_album)
    text = template.render(vars(survey) | settings, pattern=pattern, path=quoted(path.as_posix()), is_album=is_album)
    if len(text.encode()) > limits.FILE_BYTES:
        message = f"{data} has more columns and labels than fit in a .diag file of {limits.FILE_BYTES // 2**20} MiB"
        raise fault("limit", message, hint="remove some columns")
    _write_new(out, text)


def _is_album(data: Path) -> bool:
    """A folder is one of tables if it has some, and next to no pictures."""
    from lossloom.runtime.files.formats import TABLE_SUFFIXES, format_of
    from lossloom.runtime.files.pictures import is_picture_file

    if not data.is_dir():
        return data.suffix.lower() == ".zip"
    has_tables, pictures = False, 0
    for file in data.rglob("*"):
        name = PurePosixPath(file.relative_to(data).as_posix())
        has_tables |= format_of(name) in (*TABLE_SUFFIXES, ".txt", ".data", ".train")
        pictures += is_picture_file(name)
        if pictures > _STRAY_PICTURES:
            return True
    return not has_tables


def _survey_table(
    data: Path, reader: dict[str, Any], pattern: str, attribute: str | None, classes: Sequence[str]
) -> "Survey":
    from lossloom.runtime.cli.survey_table import survey_table
    from lossloom.runtime.files.sheets import Reading

    def as_flag(option: re.Match[str]) -> str:
        return f"`--{option[1].replace('_', '-')} {option[2]}`"

    try:
        target = attribute if PATTERNS[pattern] else None
        return survey_table(data, Reading(**reader), target, classes, writes_rows=pattern != "classification")
    except LossloomError as error:
        # The readers' hints name options of `table(...)`, and there is no file to write one in yet.
        diagnostics = (replace(own, hint=re.sub(r'`(\w+) = "(.*?)"`', as_flag, own.hint)) for own in error.diagnostics)
        raise LossloomError(*diagnostics) from None


def _settings(rows: int, pattern: str, is_album: bool) -> dict[str, Any]:
    """How long to train, and for a table's classifier how hard to hold it back."""
    # However few the pictures, an autoencoder needs this long to get from grey shapes to their colours.
    steps = 3000 if is_album and pattern in ("autoencoder", "vae") else min(3000, max(600, rows // 5))
    # About 60 epochs. The decay is a fixed prior on the weights, so it counts for less the more rows there are.
    fit_steps = min(8000, max(800, round(60 * rows / 128, -2)))
    return {"steps": steps, "fit_steps": int(fit_steps), "weight_decay": f"{min(0.02, 4 / rows):.1g}"}


def list_examples(name: str | None, out: Path | None) -> None:
    texts = {path.stem: path.read_text(encoding="utf-8") for path in sorted(LIBRARY.glob("examples/*.diag"))}
    if name is None:
        for stem, text in texts.items():
            click.echo(
                f"{stem:18}{re.split(r'(?<=[a-z`*]{2}[.?]) ', text.partition(chr(10))[0].removeprefix('# '))[0]}"
            )
    elif name not in texts:
        raise unknown("shipped example", name, texts)
    else:
        _write_new(
            out or Path(f"{name}.diag"),
            re.sub(r'^import "(?=\w+")', 'import "examples/', texts[name], flags=re.MULTILINE),
        )
