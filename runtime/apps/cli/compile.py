"""`lossloom compile`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import click

from lossloom.compiler.elaborate.overrides import settings_of
from lossloom.compiler.elaborate.program import load_program
from lossloom.runtime.apps.cli.launching import start_torch
from lossloom.runtime.apps.cli.options import SET, TASK
from lossloom.runtime.apps.cli.writing import program_inputs, stamped, write_text


@click.command("compile")
@click.argument("file")
@click.option("-o", "--out", type=click.Path(path_type=Path), help="A .py file. Else it prints.")
@TASK
@SET
def compile_task(file: str, out: Path | None, task: str | None, settings: dict[str, str]) -> None:
    """Write a task of FILE as a PyTorch module that needs no lossloom."""
    start_torch(traces=False)
    from lossloom.runtime.apps.export.file import export_task
    from lossloom.runtime.user_code.loading import bind_to_disk

    if out and out.suffix != ".py":
        raise click.BadParameter("end its name in .py", param_hint="-o")
    program = load_program(file, settings_of(settings))
    code = bind_to_disk(program)
    with code.active(), redirect_stdout(sys.stderr):  # The user's own code may print.
        text = export_task(program, program.task(task), out)
    imported = [module.path for module in code.modules.values() if module.source is not None]
    write_text(out, stamped(text), [*program_inputs(program), *imported])
