"""The options that several commands share."""

from pathlib import Path

import click

RUN = click.argument("run", type=click.Path(path_type=Path))
TASK = click.option("--task", help="Take this task, not the last stage's or the file's last.")
JSON = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
STAGE = click.option("--stage", help="Use the weights of this stage, not of the last.")
DEVICE = click.option("--device", help="cpu, cuda, cuda:N or mps.  [default: a GPU that runs the task, else cpu]")
TRUST = click.option("--trust", is_flag=True, help="Let a run from elsewhere execute the Python that it names.")
SEED = click.option("--seed", type=int, default=0, show_default=True, help="Seed of all that is random.")
TRAINING_SEED = click.option(
    "--seed", type=int, help="Seed of all that is random.  [default: 0, or that of the run to resume]"
)
STEPS = click.option(
    "--steps",
    type=click.IntRange(min=1),
    help="Stop each stage after at most this many steps. To resume, give it again.",
)
RESUME = click.option("--resume", is_flag=True, help="Go on from the last good checkpoint in --out, if there is one.")


def _settings(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    pairs = [value.partition("=") for value in values]
    if wrong := [name for name, equals, _ in pairs if not equals]:
        raise click.BadParameter(f"write NAME=VALUE, not {wrong[0]!r}")
    return {name.strip(): value.strip() for name, _, value in pairs}


SET = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    callback=_settings,
    help="Override a const (lr=0.01), or an option of a law (Lens.PutGet.weight=0) or a stage (main.batch=32).",
)
SECONDS = click.FloatRange(0, 1e6, min_open=True)
