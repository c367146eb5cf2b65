"""`lossloom eval`, which measures a trained run's laws."""

import re
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from pathlib import Path

import click

from lossloom.runtime.apps.cli.launching import start_torch
from lossloom.runtime.apps.cli.options import DEVICE, JSON, RUN, SET, STAGE, TRUST


@click.command("eval")
@RUN
@click.option(
    "--data",
    multiple=True,
    metavar="[SOURCE=]PATH",
    help="Score every row of this table, folder, array file or file.py:name instead.",
)
@STAGE
@SET
@DEVICE
@TRUST
@JSON
def evaluate(
    run: Path,
    data: tuple[str, ...],
    stage: str | None,
    settings: Mapping[str, str],
    device: str | None,
    trust: bool,
    as_json: bool,
) -> None:
    """Measure each law of RUN on held-out data."""
    start_torch()
    from lossloom.runtime.apps.cli.display import show_figures
    from lossloom.runtime.runs.drift import note_drift
    from lossloom.runtime.runs.folder import RunFolder, to_json
    from lossloom.runtime.runs.run import load_run
    from lossloom.runtime.train.devices import on_working_device

    def evaluate_on(device_name: str | None) -> None:
        with redirect_stdout(sys.stderr):  # The user's own code may print.
            opened = load_run(run, stage, device_name or "auto", settings, trust=trust)
            metrics = opened.evaluate(_parse_data(data))
        if not data and not settings:
            note_drift(RunFolder.open(run), opened.stage.name, metrics)
        if as_json:
            click.echo(to_json({"stage": opened.stage.name, "laws": metrics}, indent=2))
        else:
            rows = f"on {', '.join(data)}" if data else "held out"
            show_figures(f"{rows}, after stage {opened.stage.name}", metrics)

    on_working_device(device, evaluate_on)


def _parse_data(data: tuple[str, ...]) -> str | dict[str, str] | None:
    """The `--data` options as one path, or as a path for each named source."""
    named = [re.fullmatch(r"(\w+)=(.+)", text) if not Path(text).exists() else None for text in data]
    if data and all(named):
        return {match[1]: match[2] for match in named if match}
    if len(data) > 1:
        raise click.BadParameter("with several, write each as SOURCE=PATH", param_hint="--data")
    return data[0] if data else None
