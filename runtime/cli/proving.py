"""`lossloom prove` and `lossloom audit`."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from lossloom.compiler.diagnostics import counted
from lossloom.compiler.draw.palette import palette_of
from lossloom.compiler.draw.sheet import Row, Sheet
from lossloom.compiler.elaborate.overrides import settings_of
from lossloom.compiler.elaborate.program import load_program
from lossloom.compiler.reason.audit import audit
from lossloom.compiler.reason.decide import Proved, Unknown, Verdict, decide
from lossloom.compiler.reason.picture import proof_rows
from lossloom.compiler.reason.text import assumptions_of, audit_text, verdict_name, verdict_text
from lossloom.compiler.reason.wording import as_def
from lossloom.runtime.cli.rendering import format_for
from lossloom.runtime.cli.writing import write_text


def prove_file(
    file: str, task: str | None, out: Path | None, timeout: float, as_json: bool, settings: Mapping[str, str]
) -> None:
    write = format_for(out)
    program = load_program(file, settings_of(settings))
    tasks = (
        [program.task(task)]
        if task
        else [found for found in program.tasks.values() if found.span.file == program.files[0]]
    )
    records, rows = [], list[Row]()
    for found, claim in [(each, claim) for each in tasks for claim in each.claims]:
        verdict = decide(found, claim, timeout)
        records.append({"task": found.name, "name": claim.name, **_record(verdict)})
        if not as_json:
            click.echo(verdict_text(f"{found.name}.{claim.name}", verdict) + "\n")
        if out and isinstance(verdict, Proved):
            rows += [row for checked in verdict.proofs for row in proof_rows(claim.name, checked)]
    verdicts = [record["verdict"] for record in records]
    tally = ", ".join(f"{verdicts.count(name)} {name}" for name in ("proved", "refuted", "unknown") if name in verdicts)
    click.echo(
        json.dumps({"claims": records}, indent=2)
        if as_json
        else counted(len(records), "claim") + f": {tally}" * bool(tally)
    )
    if out:
        write_text(out, write(Sheet("proofs", tuple(rows)), palette_of(program)))
    if set(verdicts) - {"proved"}:
        sys.exit(1)


def _record(verdict: Verdict) -> dict[str, Any]:
    record: dict[str, Any] = {"verdict": verdict_name(verdict)}
    if isinstance(verdict, Proved):
        record["witnesses"] = [as_def(name, witness) for name, witness in verdict.witnesses.items()]
        record["assuming"] = assumptions_of(verdict)
    else:
        record["hint"] = verdict.hint.assumption.name if verdict.hint else ""
        record["reason"] = verdict.reason if isinstance(verdict, Unknown) else ""
    return {key: value for key, value in record.items() if value}


def audit_file(file: str, task: str | None, timeout: float, settings: Mapping[str, str]) -> None:
    found = load_program(file, settings_of(settings)).task(task)
    click.echo(audit_text(found.name, audit(found, timeout)))
