"""`lossloom render`."""

from collections.abc import Mapping
from pathlib import Path

import click

from lossloom.compiler.diagnostics import unknown
from lossloom.compiler.elaborate.overrides import settings_of
from lossloom.compiler.elaborate.program import load_program
from lossloom.compiler.graph.diagram import Diagram, Kind
from lossloom.compiler.graph.program import Program
from lossloom.runtime.apps.cli.options import SET, TASK
from lossloom.runtime.apps.cli.writing import program_inputs, write_text


def drawing_format(out: Path | None) -> str:
    """The suffix of the format that `-o` asks for."""
    from lossloom.compiler.draw.formats import FORMATS

    suffix = out.suffix.lower() if out else ".svg"
    if suffix not in FORMATS:
        raise click.BadParameter(f"end its name in {' or '.join(FORMATS)}", param_hint="-o")
    return suffix


@click.command()
@click.argument("file")
@click.option("-o", "--out", type=click.Path(path_type=Path), help="A .svg, .tex or .dot file. Else it prints SVG.")
@TASK
@click.option("--law", multiple=True, help="Draw only this law. It can be repeated.")
@click.option("--box", help="Draw this def, source or learner instead.")
@click.option("--expand", is_flag=True, help="Open every def.")
@SET
def render(
    file: str,
    out: Path | None,
    task: str | None,
    law: tuple[str, ...],
    box: str | None,
    expand: bool,
    settings: Mapping[str, str],
) -> None:
    """Draw a task of FILE as string diagrams."""
    from lossloom.compiler.draw.formats import FORMATS
    from lossloom.compiler.draw.palette import palette_of
    from lossloom.compiler.draw.sheet import equations, sheet_of, task_sheet

    write = FORMATS[drawing_format(out)]
    if law and box:
        raise click.UsageError("Give --law or --box, not both.")
    program = load_program(file, settings_of(settings))
    if box:
        drawing = sheet_of(_diagram_named(box, program, task), expand)
    else:
        chosen = program.task(task)
        known = equations(chosen)
        for name in law:
            if name not in known:
                raise unknown("law", name, known)
        drawing = task_sheet(chosen, [known[name] for name in law or known], program.stage_of(chosen), expand)
    write_text(out, write(drawing, palette_of(program)), program_inputs(program))


def _diagram_named(name: str, program: Program, task: str | None) -> Diagram:
    """A top-level name, or else a learner or hole that the task itself has made."""
    if program.tasks and name not in program.boxes:
        own_boxes = program.task(task).boxes(Kind.LEARNER, Kind.HOLE)
        if name in own_boxes:
            return Diagram.of(own_boxes[name])
    return program.diagram(name)
