"""`lossloom check`."""

from collections.abc import Mapping

import click

from lossloom.compiler.diagnostics import Faults, counted, warn
from lossloom.compiler.elaborate.doubts import network_doubts
from lossloom.compiler.elaborate.overrides import settings_of
from lossloom.compiler.elaborate.program import load_program
from lossloom.compiler.graph.diagram import Kind, Recipe
from lossloom.compiler.vocabulary.providers import require_python_file


def check_file(file: str, task: str | None, settings: Mapping[str, str]) -> None:
    program, faults = load_program(file, settings_of(settings)), Faults()
    for box in program.boxes.values():
        with faults.gathering():
            if isinstance(box.recipe, Recipe):
                require_python_file(box.recipe)
    faults.raise_any()
    warn(network_doubts(program))
    summary = f"{program.files[0].path.name} is well typed"
    if task or program.tasks:
        found = program.task(task)
        laws, learners = counted(len(found.laws), "law"), counted(len(found.boxes(Kind.LEARNER)), "learner")
        summary += (
            f": {found.name} has {laws} and {counted(len(found.holes), 'hole') if found.is_pattern else learners}"
        )
    click.echo(summary)
