"""`lossloom train`."""

from pathlib import Path
from typing import Any

import click

from lossloom.runtime.apps.cli.launching import start_torch
from lossloom.runtime.apps.cli.options import (
    DEVICE,
    RESUME,
    SET,
    STEPS,
    TRAINING_SEED,
)


@click.command()
@click.argument("file")
@click.option("--out", type=click.Path(path_type=Path), help="A new folder for the run.")
@SET
@STEPS
@click.option("--stages", help="Run only these stages, as in a,b.")
@click.option("--task", help="Run only the stages of this task.")
@TRAINING_SEED
@DEVICE
@RESUME
@click.option(
    "--checkpoint-seconds", type=click.FloatRange(0), default=10.0, show_default=True, help="Time between checkpoints."
)
@click.option("--tensorboard", is_flag=True, help="Also log the figures for TensorBoard, in the run's folder.")
@click.option("--dry-run", is_flag=True, help="Try one batch, and print shapes and parameter counts.")
def train(**options: Any) -> None:
    """Run the stages of FILE."""
    if options["out"] is None and not options["dry_run"]:
        raise click.UsageError("Missing option '--out'.")
    start_torch()
    from lossloom.runtime.apps.cli.training.loop import train_file

    train_file(**options)
