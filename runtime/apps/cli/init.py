"""`lossloom init`."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

import click

from lossloom.compiler import limits
from lossloom.compiler.diagnostics import LossloomError, user_error
from lossloom.runtime.apps.cli.writing import require_new, write_task_file

if TYPE_CHECKING:
    from lossloom.runtime.data.survey.declarations import Survey

# A folder of tables may hold this many plots or logos.
_STRAY_PICTURES = 3
# Whether each pattern needs labels.
PATTERNS = {"classification": True, "manipulation": True, "autoencoder": False, "vae": False}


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

    from lossloom.runtime.data.survey.declarations import quoted
    from lossloom.runtime.data.survey.images import survey_pictures

    out = out or Path(data.resolve().name.partition(".")[0] or "task").with_suffix(".diag")
    require_new(out)
    reader = {name: value for name, value in reader.items() if value not in (None, ())}
    has_images = _has_images(data)
    pattern = pattern or ("classification" if attribute or has_images else "autoencoder")
    if has_images and (reader or classes):
        flag = next(iter(reader), "class").replace("_", "-")
        raise click.UsageError(f"--{flag} is for tables, not pictures.")
    if has_images:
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
    settings = _settings(survey.rows, pattern, has_images)
    text = template.render(
        vars(survey) | settings, pattern=pattern, path=quoted(path.as_posix()), has_images=has_images
    )
    if len(text.encode()) > limits.FILE_BYTES:
        message = f"{data} has more columns and labels than fit in a .diag file of {limits.FILE_BYTES // 2**20} MiB"
        raise user_error("limit", message, hint="remove some columns")
    write_task_file(out, text)


def _has_images(data: Path) -> bool:
    """Whether `data` holds images. A folder does, unless it has tables and next to no images."""
    from lossloom.runtime.data.formats import TABLE_SUFFIXES, format_of
    from lossloom.runtime.data.images.pixels import is_picture_file

    if not data.is_dir():
        return data.suffix.lower() == ".zip"
    has_tables, pictures = False, 0
    for file in data.rglob("*"):
        name = PurePosixPath(file.relative_to(data).as_posix())
        has_tables |= format_of(name) in (*TABLE_SUFFIXES, ".txt", ".data", ".train")
        if is_picture_file(name):
            pictures += 1
        if pictures > _STRAY_PICTURES:
            return True
    return not has_tables


def _survey_table(
    data: Path, reader: dict[str, Any], pattern: str, attribute: str | None, classes: Sequence[str]
) -> "Survey":
    from lossloom.runtime.data.survey.table import survey_table
    from lossloom.runtime.data.tables.sheets import Reading

    def as_flag(option: re.Match[str]) -> str:
        return f"`--{option[1].replace('_', '-')} {option[2]}`"

    try:
        target = attribute if PATTERNS[pattern] else None
        return survey_table(data, Reading(**reader), target, classes, writes_rows=pattern != "classification")
    except LossloomError as error:
        # The readers' hints name options of `table(...)`, and there is no file to write one in yet.
        diagnostics = (
            replace(problem, hint=re.sub(r'`(\w+) = "(.*?)"`', as_flag, problem.hint)) for problem in error.diagnostics
        )
        raise LossloomError(*diagnostics) from None


def _settings(rows: int, pattern: str, has_images: bool) -> dict[str, Any]:
    """The template's step counts, and the weight decay for a table's classifier."""
    # However few the pictures, an autoencoder needs this long to get from grey shapes to their colours.
    steps = 3000 if has_images and pattern in ("autoencoder", "vae") else min(3000, max(600, rows // 5))
    # About 60 epochs. The decay is a fixed prior on the weights, so it counts for less the more rows there are.
    fit_steps = min(8000, max(800, round(60 * rows / 128, -2)))
    return {"steps": steps, "fit_steps": int(fit_steps), "weight_decay": f"{min(0.02, 4 / rows):.1g}"}
