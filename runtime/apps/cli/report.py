"""`lossloom report`."""

from pathlib import Path

import click

from lossloom.compiler.elaborate.overrides import settings_of
from lossloom.runtime.apps.cli.launching import start_torch
from lossloom.runtime.apps.cli.options import DEVICE, RUN, SET, TRUST
from lossloom.runtime.apps.cli.writing import program_inputs, write_text


@click.command()
@RUN
@click.option("-o", "--out", type=click.Path(path_type=Path), help="The page.  [default: RUN/report.html]")
@SET
@DEVICE
@TRUST
def report(run: Path, out: Path | None, settings: dict[str, str], device: str | None, trust: bool) -> None:
    """Write one self-contained HTML page about RUN."""
    start_torch()
    from lossloom.runtime.apps.report.page import report_page
    from lossloom.runtime.runs.folder import RunFolder
    from lossloom.runtime.train.devices import on_working_device

    if out and out.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter("end its name in .html", param_hint="-o")
    page, problems = on_working_device(
        device, lambda name: report_page(run, settings, name, trust), lambda written: "; ".join(written[1])
    )
    for problem in problems:
        click.echo(f"the parts that need the data are missing: {problem}", err=True)
    program = RunFolder.open(run).program(settings_of(settings))
    write_text(out or run / "report.html", page, [run, *program_inputs(program)])
