"""`lossloom check`."""

from collections.abc import Mapping

import click

from lossloom.compiler.diagnostics import ErrorList, counted, warn
from lossloom.compiler.elaborate.lint import network_warnings
from lossloom.compiler.elaborate.overrides import settings_of
from lossloom.compiler.elaborate.program import load_program
from lossloom.compiler.graph.diagram import Kind, Spec
from lossloom.compiler.words.python import require_python_file
from lossloom.runtime.apps.cli.options import SET, TASK


@click.command()
@click.argument("file")
@TASK
@SET
def check(file: str, task: str | None, settings: Mapping[str, str]) -> None:
    """Parse and type-check FILE."""
    program = load_program(file, settings_of(settings))
    errors = ErrorList()
    for box in program.boxes.values():
        with errors.gathering():
            if isinstance(box.spec, Spec):
                require_python_file(box.spec)
    errors.raise_any()
    warn(network_warnings(program))
    summary = f"{program.files[0].path.name} is well typed"
    if task or program.tasks:
        chosen = program.task(task)
        if chosen.is_pattern:
            boxes = counted(len(chosen.holes), "hole")
        else:
            boxes = counted(len(chosen.boxes(Kind.LEARNER)), "learner")
        summary += f": {chosen.name} has {counted(len(chosen.laws), 'law')} and {boxes}"
    click.echo(summary)
