"""`lossloom eval`."""

import re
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
        figures = opened.evaluate(_by_source(data))
    if as_json:
        click.echo(to_json({"stage": opened.stage.name, "laws": figures}, indent=2))
    else:
        rows = f"on {', '.join(data)}" if data else "held out"
        show_figures(f"{rows}, after stage {opened.stage.name}", figures)


def _by_source(data: tuple[str, ...]) -> str | dict[str, str] | None:
    """One path, or a path for each source that is named."""
    named = [re.fullmatch(r"(\w+)=(.+)", text) if not Path(text).exists() else None for text in data]
    if data and all(named):
        return {match[1]: match[2] for match in named if match}
    if data[1:]:
        raise click.BadParameter("with several, write each as SOURCE=PATH", param_hint="--data")
    return data[0] if data else None
