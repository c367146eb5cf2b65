"""`lossloom apply`."""

from pathlib import Path
from typing import Any

import click

from lossloom.runtime.apps.cli.launching import start_torch
from lossloom.runtime.apps.cli.options import DEVICE, RUN, SEED, SET, STAGE, TRUST


# Unknown options pass through, so that a negative number can be an input.
@click.command(context_settings={"ignore_unknown_options": True})
@RUN
@click.argument("box")
@click.argument("inputs", nargs=-1)
@click.option(
    "-o",
    "--out",
    type=click.Path(path_type=Path),
    help="A picture, folder, table, .npy, .json or .txt. Else it prints.",
)
@click.option("--file", help="Take BOX from this .diag file, and run it on the weights of RUN.")
@click.option("--rows", type=click.IntRange(1, 100_000), help="How many samples to make, if BOX is random.")
@click.option("--zoom", type=click.IntRange(1, 32), default=1, help="Enlarge a picture this many times.")
@STAGE
@SET
@SEED
@DEVICE
@TRUST
def apply(device: str | None, **options: Any) -> None:
    """Run BOX, a trained learner or def, on one of INPUTS for each of its wires.

    An input is a picture or a folder of them, a table, a sentence or a .txt file of them, a .npy file, a label,
    a number or a list such as "[0.5, 1]".
    """
    if unknown := [text for text in options["inputs"] if text.startswith("--")]:
        raise click.NoSuchOption(unknown[0])
    start_torch(traces=False)
    from lossloom.runtime.apps.cli.applying import apply_box
    from lossloom.runtime.train.devices import on_working_device

    on_working_device(device, lambda name: apply_box(device=name, **options))
