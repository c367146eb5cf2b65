"""`lossloom init` and `lossloom examples`."""

import os
import re
import shlex
from pathlib import Path

import click

from lossloom.compiler.diagnostics import fault, unknown
from lossloom.compiler.elaborate.files import LIBRARY
from lossloom.runtime.cli.writing import write_text

PATTERNS = {"classification": True, "manipulation": True, "autoencoder": False, "vae": False}


def _write_new(out: Path, text: str) -> None:
    if out.exists():
        raise fault("bad-input", f"{out} already exists, and is never overwritten", hint="choose another `-o`")
    write_text(out, text)
    click.echo(f"to train it, run: lossloom train {shlex.quote(str(out))} --out {shlex.quote(f'runs/{out.stem}')}")


@click.command()
@click.argument("data", type=click.Path(path_type=Path))
@click.option(
    "--pattern", type=click.Choice(list(PATTERNS)), help="What to learn.  [default: classification, given labels]"
)
@click.option("--attribute", help="The column to predict or to edit. Pictures are labelled by their folders.")
@click.option("-o", "--out", type=click.Path(path_type=Path), help="The new file.  [default: named after DATA]")
def init(data: Path, pattern: str | None, attribute: str | None, out: Path | None) -> None:
    """Write a .diag file for DATA, a table or a folder of pictures, that trains as it is."""
    import jinja2

    from lossloom.runtime.cli.survey import quoted, survey_table
    from lossloom.runtime.cli.survey_pictures import survey_pictures

    is_album = data.is_dir() or data.suffix.lower() == ".zip"
    pattern = pattern or ("classification" if attribute or is_album else "autoencoder")
    if is_album:
        survey = survey_pictures(data, attribute, PATTERNS[pattern])
    elif PATTERNS[pattern] and not attribute:
        raise click.UsageError(f"Give --attribute, the column that {pattern} is about.")
    else:
        survey = survey_table(data, attribute if PATTERNS[pattern] else None, True)
    out = out or Path(data.resolve().name.partition(".")[0] or "task").with_suffix(".diag")
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True)
    template = environment.from_string(Path(__file__).with_name("starter.jinja").read_text(encoding="utf-8"))
    path = data if data.is_absolute() else Path(os.path.relpath(data.resolve(), out.resolve().parent))
    # However few the pictures, an autoencoder needs this long to get from grey shapes to their colours.
    steps = 3000 if is_album and pattern in ("autoencoder", "vae") else min(3000, max(600, survey.rows // 5))
    _write_new(
        out,
        template.render(vars(survey), pattern=pattern, path=quoted(path.as_posix()), steps=steps, is_album=is_album),
    )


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
