"""Sets up a training on every rank, before anything is written. Only rank 0 reads run folders."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.elaborate.overrides import settings_of
from lossloom.compiler.graph.diagram import Diagram
from lossloom.compiler.graph.program import Program, Stage
from lossloom.runtime.apps.cli.display import describe_stage
from lossloom.runtime.apps.cli.training import checks
from lossloom.runtime.data.held_out import SplitRecord
from lossloom.runtime.runs import agreement, ranks
from lossloom.runtime.runs.changes import changes, fingerprints, import_changes, length_changes
from lossloom.runtime.runs.folder import Manifest, RunFolder, require_free
from lossloom.runtime.train.devices import choose_device
from lossloom.runtime.train.model import Model
from lossloom.runtime.train.stage import StageRun
from lossloom.runtime.types.schema import read_schemas
from lossloom.runtime.user_code import loading
from lossloom.runtime.user_code.late_imports import read_late_imports


@dataclass(frozen=True)
class Request:
    """What the command was asked to train."""

    program: Program
    stages: Sequence[Stage]
    out: Path | None
    settings: Mapping[str, str]
    steps: int | None
    seed: int | None
    resume: bool
    dry_run: bool


@dataclass(frozen=True)
class Training:
    """A training that is ready for its first step. Only rank 0 has a `manifest`."""

    model: Model
    stages: Sequence[Stage]
    manifest: Manifest | None
    is_resumed: bool


def ready(request: Request, device: str, stack: ExitStack) -> Training:
    """Joins the other ranks, opens the data, makes the modules and tries a step of each stage. It writes nothing."""
    model = Model(request.program, request.seed or 0, choose_device(device))
    out = request.out
    stack.enter_context(ranks.joined(model))
    names = [stage.name for stage in request.stages]
    stages = _stages_for_rank(model, request.stages)
    if model.ranks > 1:
        options = {"--seed": request.seed, "--steps": request.steps, "--stages": names, "--dry-run": request.dry_run}
        agreement.require_agreement(model, agreement.program_facts(model, options, request.settings))

    # Rank 0 opens the `earlier` run, if one is resumed, and sends its seed and split rule to the others.
    earlier, manifest = None, None
    if out and model.rank == 0:
        if request.resume and (out / "run.json").exists():
            earlier = RunFolder.open(out)
        elif not request.dry_run:
            require_free(out)
    if request.seed is None:
        model.seed = ranks.value_from_first(model, earlier.manifest.seed if earlier else 0)
    if model.rank == 0:
        manifest = Manifest.of(model, settings_of(request.settings), names, fingerprints(model.program))
    if earlier and manifest:
        require_same_training(earlier, changes(earlier, model.program, manifest))
        model.schemas.update(earlier.manifest.schemas)
        model.datasets.record = earlier.splits()
    model.datasets.record.rule = ranks.value_from_first(model, model.datasets.record.rule)

    with _comparing_imports(earlier, model):
        _prepare_loading(model, stages)
        _prepare_data(model, stages, earlier)
        stage_runs = [StageRun(model, stage, request.steps) for stage in stages]
    if manifest:
        manifest.lengths = {run.stage.name: run.steps for run in stage_runs}
        if earlier:
            _require_same_lengths(earlier, manifest.lengths)

    if request.dry_run:
        for run in stage_runs:
            checks.load_weights_for(model, run.stage)
            describe_stage(run, run.try_batch())
        checks.require_storable(model)
    else:
        checks.try_stages(model, stages)
    # All the Python that the run may come to import is read now, so that an edit during training changes nothing.
    read_late_imports(model.code, loading.targets_of(model.program))
    _require_same_on_all_ranks(model, stages)
    return Training(model, stages, manifest, earlier is not None)


def _stages_for_rank(model: Model, stages: Sequence[Stage]) -> list[Stage]:
    """The stages as this rank runs them. Only rank 0 keeps `load`, and the others get their weights from it."""
    return [stage if model.rank == 0 else replace(stage, load=None) for stage in stages]


def require_same_training(earlier: RunFolder, differences: Iterable[str], remedy: str = "undo that") -> None:
    """Refuses to resume the `earlier` run if there are any differences."""
    if lines := list(differences):
        message = "\n  ".join([f"{earlier.path} can't be resumed, since this is not the same training:", *lines])
        hint = f'{remedy}, or train into a new folder with `load = "{earlier.path}"` on a stage'
        raise user_error("changed", message, hint=hint)


@contextmanager
def _comparing_imports(earlier: RunFolder | None, model: Model) -> Iterator[None]:
    """Refuses to resume if the user's imported modules have changed since the `earlier` run.

    The check follows the block, whose code may change the import path. It runs after an error too, since an edited
    import is the likelier cause.
    """
    try:
        yield
    finally:
        if earlier:
            require_same_training(earlier, import_changes(earlier, model.code))


def _require_same_lengths(earlier: RunFolder, lengths: Mapping[str, int]) -> None:
    """Refuses to resume if a stage's number of steps has changed, and suggests the earlier `--steps`."""
    finished = [stage.steps for stage in earlier.manifest.stages if stage.finished]
    longest = max(earlier.manifest.lengths.values() or finished, default=0)
    was_shortened = 0 < longest < max(lengths.values())
    remedy = f"give `--steps {longest}` as before" if was_shortened else "give the same `--steps` as before, if any"
    require_same_training(earlier, length_changes(earlier, lengths), remedy)


def _prepare_loading(model: Model, stages: Sequence[Stage]) -> None:
    """Every rank makes the modules that rank 0 will load weights into."""
    checks.prepare_loading(model, stages)
    for name in ranks.value_from_first(model, list(model.modules)):
        if name in model.program.boxes:
            model.make(Diagram.of(model.program.boxes[name]).mentions)


def _prepare_data(model: Model, stages: Sequence[Stage], earlier: RunFolder | None) -> None:
    """Opens and splits the data. A resumed run keeps its `earlier` split, and the other ranks copy rank 0's."""
    datasets = model.datasets
    if model.rank == 0:
        for stage in stages:
            if stage.load:
                datasets.loaded |= RunFolder.open(stage.load).splits().sources
        datasets.prepare(stages, is_resuming=earlier is not None)
    if model.ranks == 1:
        return
    record = ranks.from_first(model, datasets.record.to_bytes())
    schemas = ranks.from_first(model, json.dumps(model.schemas, default=asdict).encode())
    if model.rank != 0:
        datasets.record = SplitRecord.from_bytes(record)
        model.schemas.update(read_schemas(json.loads(schemas)))
        datasets.prepare(stages)


def _require_same_on_all_ranks(model: Model, stages: Sequence[Stage]) -> None:
    """Checks that the ranks agree on imports and data, which are known only once the user's Python has run."""
    if model.ranks > 1:
        agreement.require_agreement(model, agreement.code_facts(model), only_shared=True)
        agreement.require_agreement(model, agreement.data_facts(model, stages))
