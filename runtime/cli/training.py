"""`lossloom train`."""

import shlex
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import click
import torch

from lossloom.compiler.diagnostics import excusing, fault, unknown
from lossloom.compiler.elaborate.overrides import settings_of
from lossloom.compiler.elaborate.program import load_program
from lossloom.compiler.graph.program import Program, Stage, modules_of
from lossloom.runtime.cli.display import describe_stage, progress_display, show_figures
from lossloom.runtime.execute.user_python import user_code
from lossloom.runtime.nets.holder import Modules
from lossloom.runtime.store.folder import RunFolder, SavedStage, require_free
from lossloom.runtime.store.weights import flatten
from lossloom.runtime.train.model import Model, choose_device
from lossloom.runtime.train.stage import StageRun


def train_file(
    file: str,
    out: Path | None,
    settings: Mapping[str, str],
    steps: int | None,
    stages: str | None,
    task: str | None,
    seed: int,
    device: str | None,
    dry_run: bool,
) -> None:
    program = load_program(file, settings_of(settings))
    chosen = _chosen(program, stages, task)
    if out and not dry_run:
        require_free(out)
    # Adam's moments decay into denormal numbers, which some processors handle many times more slowly.
    torch.set_flush_denormal(True)
    click.get_current_context().call_on_close(lambda: torch.set_flush_denormal(False))
    model = Model(program, seed, choose_device(device))
    runs = [StageRun(model, stage, steps) for stage in chosen]
    if dry_run or out is None:
        for run in runs:
            describe_stage(run, run.try_batch())
        _require_storable(model)
        return
    _rehearse(model, chosen)
    folder, used = RunFolder.create(out, program, settings_of(settings), seed), Modules()
    for run in runs:
        for name in modules_of(run.stage.task.mentions):
            used[name] = model.modules[name]
        _train_stage(run, folder, used)
    click.echo(f"saved in {out}\nto write {out / 'report.html'}, run: lossloom report {shlex.quote(str(out))}")


def _rehearse(model: Model, stages: Sequence[Stage]) -> None:
    """Tries every stage on a copy of the modules, so that a fault shows before any training and leaves no trace."""
    try:
        twin = model.copy()
    except Exception:  # A module that can't be copied shows its faults when its stage starts.
        _require_storable(model)
        return
    for stage in stages:
        # Whether a later stage is finite depends on the training before it.
        with excusing("not-finite"):
            StageRun(twin, stage).try_batch()
    _require_storable(twin)


def _require_storable(model: Model) -> None:
    for name, module in model.modules.items():
        with user_code(f"saving `{name}`, whose state must be tensors or JSON,", model.planner.boxes[name].span):
            flatten(module)


def _chosen(program: Program, names: str | None, task: str | None) -> Sequence[Stage]:
    stages = [stage for stage in program.stages if task is None or stage.task is program.task(task)]
    if not stages:
        name = program.task(task).name
        hint = f"add one: `train main = {name} with steps = 1000, batch = 64`"
        raise fault("no-stage", f"{program.files[0].path.name} has no `train` statement for `{name}`", hint=hint)
    known = [stage.name for stage in stages]
    wanted = known if names is None else [name.strip() for name in names.strip(", ").split(",")]
    for name in wanted:
        if name not in known:
            raise unknown("stage", name, known)
    return [stage for stage in stages if stage.name in wanted]


def _train_stage(run: StageRun, folder: RunFolder, modules: Modules) -> None:
    name, start = run.stage.name, time.perf_counter()
    try:
        with progress_display(run) as show:
            for progress in run.train():
                seconds = round(time.perf_counter() - start, 3)
                folder.log({"stage": name, "split": "train", **vars(progress), "seconds": seconds})
                show(progress)
    finally:
        # Whatever stops a stage, the updates that it has made are kept.
        done = run.trainer.steps
        if done:
            folder.save_stage(SavedStage(name, done, done == run.steps, list(modules)), modules)
        if 0 < done < run.steps:
            click.echo(f"stopped: the weights of stage {name} after step {done} are in {folder.path}", err=True)
    # A rare `where` may match no held-out row, which is no reason to stop.
    with excusing("no-rows", lambda found: click.echo(f"no held-out figures: {found.message}", err=True)):
        figures = run.evaluate()
        losses, accuracies = (
            {law: found[key] for law, found in figures.items() if key in found} for key in ("loss", "accuracy")
        )
        folder.log({"stage": name, "split": "held_out", "step": done, "laws": losses, "accuracy": accuracies})
        show_figures(name, figures)
