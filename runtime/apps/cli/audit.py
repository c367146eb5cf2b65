"""`lossloom audit`."""

from collections.abc import Mapping

import click

from lossloom.compiler.elaborate.overrides import settings_of
from lossloom.compiler.elaborate.program import load_program
from lossloom.runtime.apps.cli.options import (
    SECONDS,
    SET,
    TASK,
)


@click.command("audit")
@click.argument("file")
@TASK
@click.option("--timeout", type=SECONDS, default=0.5, show_default=True, help="Seconds for each question.")
@SET
def audit_task(file: str, task: str | None, timeout: float, settings: Mapping[str, str]) -> None:
    """Look for redundant laws, contradictions and cheap cheats in a task of FILE."""
    from lossloom.compiler.reason.audit import audit
    from lossloom.compiler.reason.text import audit_text

    chosen = load_program(file, settings_of(settings)).task(task)
    click.echo(audit_text(chosen.name, audit(chosen, timeout)))
