"""`lossloom explain`."""

import click

from lossloom.compiler.elaborate.overrides import settings_of
from lossloom.compiler.elaborate.program import load_program
from lossloom.runtime.apps.cli.options import (
    SET,
    TASK,
)


@click.command()
@click.argument("file")
@TASK
@click.option("--latex", is_flag=True, help="Print the formulas alone, for amsmath.")
@SET
def explain(file: str, task: str | None, latex: bool, settings: dict[str, str]) -> None:
    """Print a task's objective as formulas, who trains what, and the work that a step does."""
    from lossloom.compiler.explain import document

    program = load_program(file, settings_of(settings))
    chosen = program.task(task)
    write = document.formulas_latex if latex else document.explain
    click.echo(write(chosen, program.stage_of(chosen)))
