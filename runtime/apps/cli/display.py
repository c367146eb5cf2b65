"""What `train` and `eval` show."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import click
from rich import progress as bars
from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from lossloom.compiler.diagnostics import counted
from lossloom.compiler.explain.document import table
from lossloom.runtime.step.losses import Losses
from lossloom.runtime.train.evaluate import Figures
from lossloom.runtime.train.stage import Progress, StageRun

_SECONDS_BETWEEN_LINES = 5


def _heading(run: StageRun) -> str:
    stage = run.stage
    steps = counted(run.steps, "step")
    name = f"{stage.name}, round {run.round + 1}" if run.round else stage.name
    ranks = f", {run.model.ranks} ranks" if run.model.ranks > 1 else ""
    return f"stage {name}: {stage.task.name}, {steps} of batch {stage.batch} on {run.model.device}{ranks}"


@contextmanager
def progress_display(run: StageRun) -> Iterator[Callable[[Progress], None]]:
    """A live table on a terminal, and otherwise a plain line every few seconds."""
    click.echo(_heading(run))
    console = Console()
    last_printed = -float("inf")

    def line(progress: Progress) -> None:
        nonlocal last_printed
        if time.monotonic() - last_printed > _SECONDS_BETWEEN_LINES or progress.step == run.steps:
            last_printed = time.monotonic()
            laws = "  ".join(f"{name} {value:.4g}" for name, value in progress.laws.items())
            click.echo(f"step {progress.step}/{run.steps}  total {progress.total:.4g}  {laws}")

    if not console.is_interactive:
        yield line
        return
    bar = bars.Progress(
        bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeElapsedColumn(), bars.TimeRemainingColumn()
    )
    task = bar.add_task("", total=run.steps)

    def redraw(progress: Progress) -> None:
        bar.update(task, completed=progress.step)
        rows = [(name, f"{value:.4g}") for name, value in [*progress.laws.items(), ("total", progress.total)]]
        live.update(Group(bar, Text(table(rows))))

    with Live(bar, console=console, refresh_per_second=4) as live:
        yield redraw


def show_figures(heading: str, figures: Figures) -> None:
    rows = [
        (
            name,
            f"{metrics['loss']:.4g}",
            f"{metrics['accuracy']:.2%}" if "accuracy" in metrics else "",
            f"{metrics['rows']:,}" + (f" in batches of {metrics['batch']:,}" if "batch" in metrics else ""),
        )
        for name, metrics in figures.items()
    ]
    click.echo(f"{heading}:")
    click.echo(table([("law", "loss", "accuracy" if any(row[2] for row in rows) else "", "rows"), *rows]))


def describe_stage(run: StageRun, losses: Losses) -> None:
    """The shapes, parameter counts and first values of a dry run."""
    batch = run.stage.batch
    modules, boxes = run.objective.planner.modules, run.objective.planner.boxes

    def shapes(wires: Sequence[tuple[int, ...]]) -> str:
        return ", ".join(str([batch, *shape]) for shape in wires) or "()"

    draws = [
        (f"{op.name} #{op.draw[1]}", shapes([wire.shape for wire in op.box.cod])) for op in run.trainer.draws if op.box
    ]
    rows = [
        (
            name,
            " -> ".join(shapes([wire.shape for wire in side]) for side in (boxes[name].dom, boxes[name].cod)),
            f"{sum(weight.numel() for weight in modules[name].parameters()):,}",
            "yes" if name in run.trainer.trained else "no",
        )
        for name in boxes
    ]
    total = sum(weight.numel() for weight in run.objective.parameters())
    click.echo(_heading(run))
    click.echo(table([("draw", "shapes"), *draws]) + "\n")
    click.echo(table([("box", "shapes", "parameters", "trained"), *rows, ("total", "", f"{total:,}", "")]) + "\n")
    click.echo(table([("law", "first value"), *((name, f"{float(value):.4g}") for name, value in losses.laws.items())]))
