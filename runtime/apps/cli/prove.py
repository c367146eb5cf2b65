"""`lossloom prove`."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path

import click

from lossloom.compiler.diagnostics import counted
from lossloom.compiler.elaborate.overrides import settings_of
from lossloom.compiler.elaborate.program import load_program
from lossloom.runtime.apps.cli.options import JSON, SECONDS, SET
from lossloom.runtime.apps.cli.render import drawing_format
from lossloom.runtime.apps.cli.writing import program_inputs, require_replaceable, write_text


@click.command()
@click.argument("file")
@click.option("--task", help="Settle only this task's claims.")
@click.option("-o", "--out", type=click.Path(path_type=Path), help="Also draw the proofs, as .svg, .tex or .dot.")
@click.option("--timeout", type=SECONDS, default=10.0, show_default=True, help="Seconds for each claim.")
@JSON
@SET
def prove(
    file: str, task: str | None, out: Path | None, timeout: float, as_json: bool, settings: Mapping[str, str]
) -> None:
    """Prove or refute each claim of FILE. The exit status is 1 unless all are proved."""
    from lossloom.compiler.draw.formats import FORMATS
    from lossloom.compiler.draw.palette import palette_of
    from lossloom.compiler.draw.sheet import Drawing, Row
    from lossloom.compiler.reason.decide import Proved, decide
    from lossloom.compiler.reason.picture import proof_rows
    from lossloom.compiler.reason.text import verdict_record, verdict_text

    write = FORMATS[drawing_format(out)]
    program = load_program(file, settings_of(settings))
    if out:
        require_replaceable(out, program_inputs(program))
    file_tasks = [declared for declared in program.tasks.values() if declared.span.file == program.files[0]]
    records = []
    rows: list[Row] = []
    for chosen in [program.task(task)] if task else file_tasks:
        for claim in chosen.claims:
            verdict = decide(chosen, claim, timeout)
            records.append({"task": chosen.name, "name": claim.name, **verdict_record(verdict)})
            if not as_json:
                click.echo(verdict_text(f"{chosen.name}.{claim.name}", verdict) + "\n")
            if out and isinstance(verdict, Proved):
                rows += [row for checked in verdict.proofs for row in proof_rows(claim.name, checked)]
    verdicts = [record["verdict"] for record in records]
    click.echo(json.dumps({"claims": records}, indent=2) if as_json else _tally(verdicts))
    if out:
        write_text(out, write(Drawing("proofs", tuple(rows)), palette_of(program)))
    if set(verdicts) - {"proved"}:
        sys.exit(1)


def _tally(verdicts: list[str]) -> str:
    counts = [f"{verdicts.count(name)} {name}" for name in ("proved", "refuted", "unknown") if name in verdicts]
    claims = counted(len(verdicts), "claim")
    return f"{claims}: {', '.join(counts)}" if counts else claims
