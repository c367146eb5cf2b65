"""`lossloom train`."""

import json
import shlex
import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path

import click
import torch

from lossloom.compiler.diagnostics import fault
from lossloom.compiler.elaborate.overrides import settings_of
from lossloom.compiler.elaborate.program import load_program
from lossloom.compiler.graph.program import Stage, in_rounds
from lossloom.runtime.cli import preparing
from lossloom.runtime.cli.display import describe_stage
from lossloom.runtime.cli.recording import Recorder, tensorboard_writer
from lossloom.runtime.data.held_out import SplitRecord
from lossloom.runtime.data.schema import read_schemas
from lossloom.runtime.store import ranks, trust
from lossloom.runtime.store.changes import changes, fingerprints
from lossloom.runtime.store.checkpoints import Checkpoint, newest_first
from lossloom.runtime.store.folder import Manifest, RunFolder, SavedStage, locked, require_free
from lossloom.runtime.train.model import Model, choose_device
from lossloom.runtime.train.stage import StageRun


def train_file(
    file: str,
    out: Path | None,
    settings: Mapping[str, str],
    steps: int | None = None,
    stages: str | None = None,
    task: str | None = None,
    seed: int | None = None,
    device: str | None = None,
    dry_run: bool = False,
    resume: bool = False,
    checkpoint_seconds: float = 10.0,
    tensorboard: bool = False,
) -> None:
    program = load_program(file, settings_of(settings))
    chosen = preparing.chosen_stages(program, stages, task)
    board = tensorboard_writer() if tensorboard else None
    # Signals are held off until the ranks have parted, or torchrun's SIGTERM could cut off the message of a lost rank.
    with ExitStack() as signals, ExitStack() as stack:
        # Adam's moments decay into denormal numbers, which some processors handle many times more slowly.
        torch.set_flush_denormal(True)
        stack.callback(torch.set_flush_denormal, False)
        model = Model(program, seed or 0, choose_device(device))
        stack.enter_context(ranks.joined(model))
        earlier = RunFolder.open(out) if resume and out and not model.rank and (out / "run.json").exists() else None
        if out and not (dry_run or model.rank or earlier):
            require_free(out)
        if seed is None:
            model.seed = int(
                ranks.from_first(model, b"" if model.rank else b"%d" % (earlier.manifest.seed if earlier else 0))
            )
        preparing.prepare_loading(model, chosen)
        _prepare_data(model, chosen, earlier, settings)
        runs = [StageRun(model, stage, steps) for stage in chosen]
        if dry_run or out is None:
            for run in runs:
                preparing.load_weights_for(model, run.stage)
                describe_stage(run, run.try_batch())
            preparing.require_storable(model)
            return
        preparing.try_stages(model, chosen)
        recorder, content = None, b""
        if not model.rank:
            manifest = Manifest.of(
                model, settings_of(settings), [stage.name for stage in chosen], fingerprints(program)
            )
            stack.enter_context(locked(out))
            folder, content = _folder(out, model, manifest, resume)
            writer = board and stack.enter_context(closing(board(out / "tensorboard")))
            recorder = Recorder(folder, checkpoint_seconds, writer)
        content = ranks.from_first(model, content)
        checkpoint, received = Checkpoint(content) if content else None, signals.enter_context(_stop_requests())
        stopped_by = _train(model, in_rounds(chosen), steps, checkpoint, recorder, received)
    if stopped_by:
        click.echo("to go on, run the same command with --resume", err=True)
        sys.exit(128 + stopped_by)
    if recorder:
        click.echo(f"saved in {out}\nto write {out / 'report.html'}, run: lossloom report {shlex.quote(str(out))}")


def _prepare_data(
    model: Model, stages: Sequence[Stage], earlier: RunFolder | None, settings: Mapping[str, str]
) -> None:
    """Opens and splits the data: as the `earlier` run did, if it is resumed, and on every rank as on the first."""
    datasets = model.datasets
    if earlier:
        now = Manifest.of(model, settings_of(settings), [stage.name for stage in stages], fingerprints(model.program))
        if differences := list(changes(earlier, model.program, now)):
            message = "\n  ".join(
                [f"{earlier.path} can't be resumed, since this is not the same training:", *differences]
            )
            hint = f'undo that, or train into a new folder with `load = "{earlier.path}"` on a stage'
            raise fault("changed", message, hint=hint)
        model.schemas.update(earlier.manifest.schemas)
        datasets.record = earlier.splits()
    if not model.rank:
        for stage in stages:
            if stage.load:
                datasets.loaded |= RunFolder.open(stage.load).splits().sources
        datasets.prepare(stages, is_resuming=earlier is not None)
    record = ranks.from_first(model, b"" if model.rank else datasets.record.to_bytes())
    schemas = ranks.from_first(model, b"" if model.rank else json.dumps(model.schemas, default=asdict).encode())
    if model.rank:
        datasets.record = SplitRecord.from_bytes(record)
        model.schemas.update(read_schemas(json.loads(schemas)))
        datasets.prepare(stages)


def _folder(out: Path, model: Model, manifest: Manifest, resume: bool) -> tuple[RunFolder, bytes]:
    """The folder as it was at its last good checkpoint, with that checkpoint, or else a new one."""
    if resume and (out / "run.json").exists():
        for path, content in newest_first(out):
            try:
                position = Checkpoint(content).position
            except ValueError as error:
                click.echo(f"skipping {path}, which is damaged: {error}", err=True)
                continue
            manifest.stages = [SavedStage(**stage) for stage in position.stages]
            break
        else:
            click.echo(f"{out} has no checkpoint, so it starts afresh")
            content, position = b"", None
        folder = RunFolder.create(
            out, model.program, manifest, model.datasets.record, position.metrics if position else 0
        )
    else:
        require_free(out)
        folder, content = RunFolder.create(out, model.program, manifest, model.datasets.record, 0), b""
    trust.remember(folder, model.program)
    return folder, content


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """Ctrl-C and SIGTERM wait for the end of a step. A second Ctrl-C doesn't."""
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _train(
    model: Model,
    order: Sequence[Stage],
    steps: int | None,
    checkpoint: Checkpoint | None,
    recorder: Recorder | None,
    received: Sequence[int],
) -> int:
    """Gives the signal that stopped it, or 0."""
    for turn in range(checkpoint.position.turn if checkpoint else 0, len(order)):
        stage, seconds, stop = order[turn], 0.0, 0
        run = StageRun(model, stage, steps, sum(found is stage for found in order[:turn]))
        if checkpoint:
            checkpoint.restore(run)
            seconds, checkpoint = checkpoint.position.seconds, None
            if recorder:
                click.echo(f"resuming at step {run.trainer.steps} of stage {stage.name}")
        else:
            if not run.round:
                preparing.load_weights_for(model, stage)
            run.begin()
        with recorder.stage(run, turn, seconds) if recorder else nullcontext(), closing(run.train()) as training:
            for progress in training:
                stop = ranks.largest_of_any(model, max(received, default=0))
                if recorder:
                    recorder.after_step(run, progress, bool(stop))
                if stop:
                    return stop
    return 0
