"""Readies a training on every rank, before anything is written. Only rank 0 reads run folders."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace

from lossloom.compiler.diagnostics import fault
from lossloom.compiler.graph.diagram import Diagram
from lossloom.compiler.graph.program import Stage
from lossloom.runtime.cli import preparing
from lossloom.runtime.data.held_out import SplitRecord
from lossloom.runtime.data.schema import read_schemas
from lossloom.runtime.execute import user_python
from lossloom.runtime.execute.late_imports import read_late_imports
from lossloom.runtime.store import agreement, ranks
from lossloom.runtime.store.changes import import_changes, length_changes
from lossloom.runtime.store.folder import RunFolder
from lossloom.runtime.train.model import Model


def own_stages(model: Model, stages: Sequence[Stage]) -> list[Stage]:
    """The other ranks load nothing, and get their weights from rank 0."""
    return [replace(stage, load=None) if model.rank else stage for stage in stages]


def require_same_training(earlier: RunFolder, differences: Iterable[str], remedy: str = "undo that") -> None:
    if lines := list(differences):
        message = "\n  ".join([f"{earlier.path} can't be resumed, since this is not the same training:", *lines])
        hint = f'{remedy}, or train into a new folder with `load = "{earlier.path}"` on a stage'
        raise fault("changed", message, hint=hint)


@contextmanager
def comparing_imports(earlier: RunFolder | None, model: Model) -> Iterator[None]:
    """They are compared after the block has run the code, which may change the path on which its modules are found.

    An edited import is also the likelier cause of any fault in the block.
    """
    try:
        yield
    finally:
        if earlier:
            require_same_training(earlier, import_changes(earlier, model.code))


def require_same_lengths(earlier: RunFolder, lengths: Mapping[str, int]) -> None:
    finished = [stage.steps for stage in earlier.manifest.stages if stage.finished]
    longest = max(earlier.manifest.lengths.values() or finished, default=0)
    is_shortened = 0 < longest < max(lengths.values())
    remedy = f"give `--steps {longest}` as before" if is_shortened else "give the same `--steps` as before, if any"
    require_same_training(earlier, length_changes(earlier, lengths), remedy)


def prepare_loading(model: Model, stages: Sequence[Stage]) -> None:
    """Every rank makes the modules that rank 0 will load weights into."""
    preparing.prepare_loading(model, stages)
    for name in ranks.value_from_first(model, list(model.modules)):
        if name in model.program.boxes:
            model.make(Diagram.of(model.program.boxes[name]).mentions)


def prepare_data(model: Model, stages: Sequence[Stage], earlier: RunFolder | None) -> None:
    """Opens and splits the data: as the `earlier` run did, if it is resumed, and on every rank as on the first."""
    datasets = model.datasets
    if earlier:
        model.schemas.update(earlier.manifest.schemas)
        datasets.record = earlier.splits()
    if not model.rank:
        for stage in stages:
            if stage.load:
                datasets.loaded |= RunFolder.open(stage.load).splits().sources
        datasets.prepare(stages, is_resuming=earlier is not None)
    if model.ranks == 1:
        return
    record = ranks.from_first(model, datasets.record.to_bytes())
    schemas = ranks.from_first(model, json.dumps(model.schemas, default=asdict).encode())
    if model.rank:
        datasets.record = SplitRecord.from_bytes(record)
        model.schemas.update(read_schemas(json.loads(schemas)))
        datasets.prepare(stages)


def read_code(model: Model) -> None:
    """Reads all the Python that the run may come to import, so that an edit during training changes nothing."""
    read_late_imports(model.code, user_python.targets_of(model.program))


def require_same_on_all_ranks(model: Model, stages: Sequence[Stage]) -> None:
    """What only running the user's Python shows: its imports, and its data."""
    if model.ranks > 1:
        agreement.require_agreement(model, agreement.code_facts(model), only_shared=True)
        agreement.require_agreement(model, agreement.data_facts(model, stages))
