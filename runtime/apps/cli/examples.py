"""`lossloom examples`."""

import re
from pathlib import Path

import click

from lossloom.compiler.diagnostics import unknown
from lossloom.compiler.elaborate.files import LIBRARY
from lossloom.runtime.apps.cli.writing import write_task_file

_SENTENCE_END = re.compile(r"(?<=[a-z`*]{2}[.?]) ")
_SIBLING_IMPORT = re.compile(r'^import "(?=\w+")', re.MULTILINE)


@click.command()
@click.argument("name", required=False)
@click.option("-o", "--out", type=click.Path(path_type=Path), help="The copy.  [default: NAME.diag]")
def examples(name: str | None, out: Path | None) -> None:
    """List the shipped examples, or copy out the one called NAME."""
    texts = {path.stem: path.read_text(encoding="utf-8") for path in sorted(LIBRARY.glob("examples/*.diag"))}
    if name is None:
        for stem, text in texts.items():
            first_line = text.partition("\n")[0].removeprefix("# ")
            click.echo(f"{stem:18}{_SENTENCE_END.split(first_line)[0]}")
    elif name not in texts:
        raise unknown("shipped example", name, texts)
    else:
        write_task_file(out or Path(f"{name}.diag"), _SIBLING_IMPORT.sub('import "examples/', texts[name]))
