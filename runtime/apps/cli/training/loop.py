"""Runs the stages of a file in order, from the start or from where an earlier run stopped."""

import shlex
import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import click
import torch

from lossloom.compiler.elaborate.overrides import settings_of
from lossloom.compiler.elaborate.program import load_program
from lossloom.compiler.graph.program import Stage, in_rounds, modules_of
from lossloom.runtime.apps.cli.training import checks
from lossloom.runtime.apps.cli.training.recorder import Recorder, tensorboard_writer
from lossloom.runtime.apps.cli.training.setup import Request, Training, ready, require_same_training
from lossloom.runtime.nets.holder import Modules
from lossloom.runtime.runs import ranks, trust
from lossloom.runtime.runs.checkpoints import Checkpoint
from lossloom.runtime.runs.folder import Manifest, RunFolder, locked, require_free
from lossloom.runtime.runs.resuming import Start, find_start, with_rounds
from lossloom.runtime.train.devices import on_working_device
from lossloom.runtime.train.model import Model
from lossloom.runtime.train.stage import StageRun
from lossloom.runtime.user_code.loading import bind_to_disk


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
    chosen = checks.chosen_stages(program, stages, task)
    request = Request(program, chosen, out, settings, steps, seed, resume, dry_run or out is None)
    writer_class = tensorboard_writer() if tensorboard else None
    code = bind_to_disk(program)
    # Signals are held off until the ranks have parted, or torchrun's SIGTERM could cut off the message of a lost rank.
    with ExitStack() as signals, ExitStack() as stack, code.active():
        # Adam's moments decay into denormal numbers, which some processors handle many times more slowly.
        torch.set_flush_denormal(True)
        stack.callback(torch.set_flush_denormal, False)
        training = on_working_device(device, lambda name: ready(request, name, stack))
        if dry_run or out is None:
            return
        model = training.model
        order = in_rounds(training.stages)
        recorder, start = None, Start()
        if training.manifest:
            stack.enter_context(locked(out))
            folder, start = _open_folder(out, training, training.manifest, order)
            writer = writer_class and stack.enter_context(closing(writer_class(out / "tensorboard")))
            recorder = Recorder(folder, checkpoint_seconds, writer)
        turn, step = ranks.value_from_first(model, [start.turn, start.step])
        checkpoint = ranks.from_first(model, start.checkpoint)
        start = replace(start, turn=turn, step=step, checkpoint=checkpoint)
        received = signals.enter_context(_stop_requests())
        stopped_by = _train(model, order, steps, start, recorder, received)
    if stopped_by:
        click.echo("to go on, run the same command with --resume", err=True)
        sys.exit(128 + stopped_by)
    if recorder:
        click.echo(f"{out} has already finished" if start.turn == len(order) else f"saved in {out}")
        click.echo(f"to write {out / 'report.html'}, run: lossloom report {shlex.quote(str(out))}")


def _open_folder(out: Path, training: Training, manifest: Manifest, order: Sequence[Stage]) -> tuple[RunFolder, Start]:
    """Creates or reopens the run folder, and finds the point to start from. The caller holds the lock."""
    start = Start()
    if training.is_resumed:
        earlier = RunFolder.open(out)
        manifest.stages = earlier.manifest.stages = with_rounds(earlier, order)
        start = find_start(earlier, order)
        if start.turn < len(order):
            name = order[start.turn].name
            length = manifest.lengths[name]
            if start.step > length:
                difference = f"stage `{name}` is at step {start.step:,}, and would now end at {length:,}"
                require_same_training(earlier, [difference], "give the same `--steps` as before, if any")
        manifest.kernels |= earlier.manifest.kernels
    else:
        require_free(out)
    folder = RunFolder.create(out, training.model, manifest, start.logged)
    trust.remember(folder, training.model.program)
    if start.weights:
        modules = Modules({name: training.model.modules[name] for name in start.weights.modules})
        folder.load_stage(start.weights, modules)
        for name, module in modules.items():
            training.model.used[name] = module
    return folder, start


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    """Collects Ctrl-C and SIGTERM in a list, so that a step can finish. A second Ctrl-C interrupts at once."""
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
    start: Start,
    recorder: Recorder | None,
    received: Sequence[int],
) -> int:
    """Trains the stages in `order` from `start`. Returns the signal that stopped it, or 0."""
    for turn in range(start.turn, len(order)):
        stage = order[turn]
        seconds = 0.0
        round_number = sum(earlier is stage for earlier in order[:turn])
        run = StageRun(model, stage, steps, round_number)
        if turn > start.turn or not start.step:
            run.begin(() if run.round else _load(model, stage))
        elif start.checkpoint:
            checkpoint = Checkpoint(start.checkpoint)
            checkpoint.restore(run)
            seconds = checkpoint.position.seconds
        else:
            run.trainer.steps = start.step
        ranks.share_weights(model)
        if recorder and run.trainer.steps:
            click.echo(f"resuming at step {run.trainer.steps} of stage {stage.name}")
        recording = recorder.stage(run, turn, seconds) if recorder else nullcontext()
        with recording, closing(run.train()) as training:
            for progress in training:
                stop = ranks.largest_of_any(model, max(received, default=0))
                if recorder:
                    recorder.after_step(run, progress, bool(stop))
                if stop:
                    return stop
    return 0


def _load(model: Model, stage: Stage) -> set[str]:
    """Loads the weights that a stage's `load` names. Returns the names of its modules that were loaded."""
    if not stage.load:
        return set()
    checks.load_weights_for(model, stage)
    return modules_of(stage.task.mentions).keys() & RunFolder.open(stage.load).saved_stage(None).modules
