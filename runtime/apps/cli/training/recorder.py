"""What the first rank writes and shows of a training."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click

from lossloom.compiler.diagnostics import user_error
from lossloom.runtime.apps.cli.display import progress_display, show_figures
from lossloom.runtime.runs import trust
from lossloom.runtime.runs.checkpoints import Position, save_checkpoint
from lossloom.runtime.runs.folder import RunFolder, SavedStage
from lossloom.runtime.train.stage import Progress, StageRun

# Checkpoints come less often where they would take more than this share of the time.
_MAX_SPENT_SAVING = 0.02


def tensorboard_writer() -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise user_error("missing-extra", "`--tensorboard` needs TensorBoard", hint="pip install tensorboard") from None
    return SummaryWriter


class Recorder:
    """Logs metrics, shows progress, and saves checkpoints and each stage's weights."""

    def __init__(self, folder: RunFolder, interval: float, board: Any) -> None:
        self._folder, self._interval, self._board = folder, interval, board
        self._turn, self._started, self._due = 0, 0.0, 0.0

    @contextmanager
    def stage(self, run: StageRun, turn: int, seconds: float) -> Iterator[None]:
        """Shows progress while a stage trains, then saves and evaluates it. Its updates are kept whatever stops it."""
        self._turn = turn
        self._started = time.perf_counter() - seconds
        self._due = time.perf_counter() + self._interval
        was_over = run.trainer.steps >= run.steps
        is_evaluated = was_over and [record["split"] for record in self._folder.records()[-1:]] == ["held_out"]
        try:
            with progress_display(run) as self._show:
                yield
        finally:
            name, done = run.stage.name, run.trainer.steps
            if done and not self._folder.has_finished(name, run.round):
                saved = SavedStage(name, done, done >= run.steps, list(run.model.used), run.scales, run.round)
                self._save_code(run)
                self._folder.save_stage(saved, run.model.used)
            if 0 < done < run.steps:
                click.echo(
                    f"stopped: the weights of stage {name} after step {done} are in {self._folder.path}", err=True
                )
        if done >= run.steps and not is_evaluated:
            self._evaluate(run)
            self._save_code(run)

    def _save_code(self, run: StageRun) -> None:
        """Saves any newly imported user code. A step may have imported a module by a name that it computed."""
        if self._folder.save_code(run.model.code):
            trust.remember(self._folder, run.model.program)

    def after_step(self, run: StageRun, progress: Progress | None, is_stopping: bool) -> None:
        now = time.perf_counter()
        if progress:
            scales = {"scales": run.scales} if run.stage.balance else {}
            self._log(run, {"split": "train", **vars(progress), **scales, "seconds": round(now - self._started, 3)})
            self._show(progress)
        if is_stopping or now >= self._due or run.trainer.steps == run.steps:
            self._save_code(run)
            position = Position(self._turn, run.trainer.steps, now - self._started, self._folder.logged())
            save_checkpoint(self._folder.path, run, position)
            end = time.perf_counter()
            self._due = end + max(self._interval, (end - now) / _MAX_SPENT_SAVING)

    def _evaluate(self, run: StageRun) -> None:
        figures = run.evaluate()
        losses, accuracies, rows = (
            {law: metrics[key] for law, metrics in figures.items() if key in metrics}
            for key in ("loss", "accuracy", "rows")
        )
        record = {"laws": losses, "accuracy": accuracies, "rows": rows}
        self._log(run, {"split": "held_out", "step": run.trainer.steps, **record})
        show_figures(f"held out, after stage {run.stage.name}", figures)

    def _log(self, run: StageRun, record: Mapping[str, Any]) -> None:
        self._folder.log({"stage": run.stage.name, "round": run.round, **record})
        if self._board:
            figures = {key: record[key] for key in ("total", "lr") if key in record}
            for key in ("laws", "accuracy", "scales"):
                figures |= {f"{key}/{law}": value for law, value in record.get(key, {}).items()}
            for tag, value in figures.items():
                self._board.add_scalar(
                    f"{run.stage.name}/{record['split']}/{tag}", value, run.round * run.steps + record["step"]
                )
