"""`lossloom render`."""

from collections.abc import Callable, Mapping
from pathlib import Path

import click

from lossloom.compiler.diagnostics import unknown
from lossloom.compiler.draw.dot import dot
from lossloom.compiler.draw.page import compose
from lossloom.compiler.draw.palette import Palette, palette_of
from lossloom.compiler.draw.sheet import Sheet, equations, sheet_of, task_sheet
from lossloom.compiler.draw.svg import svg
from lossloom.compiler.draw.tikz import tikz
from lossloom.compiler.elaborate.overrides import settings_of
from lossloom.compiler.elaborate.program import load_program
from lossloom.compiler.graph.diagram import Diagram, Kind
from lossloom.compiler.graph.program import Program
from lossloom.runtime.cli.writing import program_inputs, write_text

FORMATS: Mapping[str, Callable[[Sheet, Palette], str]] = {
    ".svg": lambda sheet, palette: svg(compose(sheet, palette)),
    ".tex": lambda sheet, palette: tikz(compose(sheet, palette)),
    ".dot": dot,
}


def format_for(out: Path | None) -> Callable[[Sheet, Palette], str]:
    if (suffix := out.suffix.lower() if out else ".svg") not in FORMATS:
        raise click.BadParameter(f"end its name in {' or '.join(FORMATS)}", param_hint="-o")
    return FORMATS[suffix]


def render_file(
    file: str,
    out: Path | None,
    task: str | None,
    law: tuple[str, ...],
    box: str | None,
    expand: bool,
    settings: Mapping[str, str],
) -> None:
    write = format_for(out)
    if law and box:
        raise click.UsageError("Give --law or --box, not both.")
    program = load_program(file, settings_of(settings))
    sheet = sheet_of(_box(program, task, box), expand) if box else _laws(program, task, law, expand)
    write_text(out, write(sheet, palette_of(program)), program_inputs(program))


def _box(program: Program, task: str | None, name: str) -> Diagram:
    made = program.task(task).boxes(Kind.LEARNER, Kind.HOLE) if program.tasks and name not in program.boxes else {}
    return Diagram.of(made[name]) if name in made else program.diagram(name)


def _laws(program: Program, name: str | None, wanted: tuple[str, ...], expand: bool) -> Sheet:
    task = program.task(name)
    known = equations(task)
    for law in wanted:
        if law not in known:
            raise unknown("law", law, known)
    return task_sheet(task, [known[law] for law in wanted or known], program.stage_of(task), expand)
