"""`lossloom eval`."""

import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path

import click

from lossloom.runtime.cli.display import show_figures
from lossloom.runtime.store.folder import to_json
from lossloom.runtime.store.run import load_run


def evaluate_run(
    run: Path,
    data: tuple[str, ...],
    stage: str | None,
    settings: Mapping[str, str],
    device: str | None,
    trust: bool,
    as_json: bool,
) -> None:
    with redirect_stdout(sys.stderr):  # The user's own code may print.
        opened = load_run(run, stage, device or "auto", settings, trust=trust)
        figures = opened.evaluate()
    if as_json:
        click.echo(to_json({"stage": opened.stage.name, "laws": figures}, indent=2))
    else:
        show_figures(f"held out, after stage {opened.stage.name}", figures)
