"""Opens and splits each source's data once, and holds the split to what the run has recorded."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from lossloom.compiler.diagnostics import LossloomError, user_error
from lossloom.compiler.graph.diagram import Box, Diagram, Kind, Selection, Spec
from lossloom.compiler.graph.program import Program, Stage, specs_of
from lossloom.compiler.words import SOURCES, source_record
from lossloom.runtime.data.fingerprints import fingerprint
from lossloom.runtime.data.held_out import HeldOutRows, SplitRecord
from lossloom.runtime.data.overlap import without_overlap
from lossloom.runtime.data.python.iterables import note_repeats
from lossloom.runtime.data.python.source import python_data
from lossloom.runtime.data.sharing import share_columns
from lossloom.runtime.data.splits import Context, Splits
from lossloom.runtime.data.streams import Table
from lossloom.runtime.step.words import implementation, ports
from lossloom.runtime.types.schema import Schemas

_OTHER_DATA = "to score every row of other data, use `lossloom eval RUN --data PATH`"


def open_source(box: Box, spec: Spec, context: Context) -> Splits:
    """Runs the implementation that the provider's record names."""
    word = SOURCES[spec.name]
    provide = implementation(spec.name, word, spec.span)
    if not word.splits_itself:
        return python_data(box, spec, context, partial(provide, ports(box.cod), **spec.options))
    splits: Splits = provide(box, spec, context)
    return splits


def provided_sources(diagrams: Iterable[Diagram]) -> list[Box]:
    """The base sources that the diagrams draw from, with those behind a `where` or a subset in its place."""
    sources: dict[Box, None] = {}
    waiting = list(diagrams)
    seen = set()
    for diagram in waiting:  # The list grows with the candidates of each selection.
        for box in diagram.mentions.values():
            if box.kind is Kind.SOURCE and box not in seen:
                seen.add(box)
                if isinstance(box.spec, Selection):
                    waiting.append(box.spec.candidates)
                else:
                    sources[box] = None
    return list(sources)


def sources_of(stages: Iterable[Stage], only_trained: bool = False) -> list[Box]:
    """The provided sources that the stages' laws draw from. `only_trained` keeps to the minimised laws."""
    tasks = [stage.task for stage in stages]
    laws = ((task, law) for task in tasks for law in (task.minimised if only_trained else task.laws.values()))
    return provided_sources(diagram for task, law in laws for diagram in task.diagrams(law))


class Datasets:
    """The data of a program's provided sources.

    A run that is opened again gives its `record`, and the `fingerprints` that its files had. A new one fills the record
    in `prepare`, where the splits of any runs that it has `loaded` come first.
    """

    def __init__(self, program: Program, device: torch.device, schemas: Schemas) -> None:
        self._program, self._device, self._schemas = program, device, schemas
        self.record = SplitRecord()
        self.fingerprints: Mapping[str, str] = {}
        self.loaded: dict[str, HeldOutRows] = {}
        self.replaced: set[str] = set()
        self._opened: dict[str, Splits] = {}
        self._python_data: dict[str, Any] = {}
        self._bases: list[Any] = []

    def splits(self, box: Box) -> Splits:
        if box.name not in self._opened:
            self._opened[box.name] = self._as_recorded(box, self._open(box))
        return self._opened[box.name]

    def replace(self, box: Box, open_whole: Callable[[Context], Splits]) -> None:
        """Gives a source other data, all of which is held out."""
        self._opened[box.name] = open_whole(Context(self._device, self._schemas, True, seed_name=box.name))
        self.replaced.add(box.name)

    def prepare(self, stages: Sequence[Stage], is_resuming: bool = False) -> None:
        """Before training: opens the stages' sources, records their held-out rows, and keeps those out of training."""
        trained = sources_of(stages, only_trained=True)  # These come first, and so set the scales of shared columns.
        opened = {box: self._for_training(box, is_resuming) for box in dict.fromkeys(trained + sources_of(stages))}
        opened |= without_overlap(opened, trained)
        self._opened |= {box.name: splits for box, splits in opened.items()}

    def _open(self, box: Box) -> Splits:
        if not isinstance(box.spec, Spec):
            hint = 'give it one, such as `= python("file.py:name")`, or pass its batches from Python with `build`'
            raise user_error("abstract", f"the source `{box.name}` has no provider", box.span, hint)
        context = Context(
            self._device, self._schemas, False, self.record.rule, self._seed_name(box), self._python_data, self._bases
        )
        is_new = box.name not in self._schemas
        splits = open_source(box, box.spec, context)
        if is_new and box.name in self._schemas and self.record.rule > 1:
            others = [other for other in sources_of(self._program.stages) if other != box]
            if share_columns(box, others, self._schemas):
                splits = open_source(box, box.spec, context)
        if splits.train.size == 0 or splits.held_out.size == 0:
            message = f"the data of `{box.name}` needs at least two rows, since some are held out"
            raise user_error("bad-data", message, box.spec.span)
        return splits

    def _seed_name(self, box: Box) -> str:
        """The name that seeds a source's data.

        Sources that name the same Python share its data, which the first of them makes.
        """
        if self.record.rule == 1 or box.provider != "python":
            return box.name
        return next((name for name, spec in specs_of(self._program).items() if spec == box.spec), box.name)

    def _for_training(self, box: Box, is_resuming: bool) -> Splits:
        """Opens a source for training, and records its held-out rows or holds it to those already recorded."""
        splits = self._open(box)
        if not isinstance(splits.held_out, Table):
            if box.provider == "python":
                note_repeats(box.name, splits.held_out, sum(wire.size for wire in box.cod))
            return splits
        recorded = self.record.sources.get(box.name)
        if recorded is None:
            inherited = self._as_loaded(box, splits)
            self.record.sources[box.name] = HeldOutRows.of(box, inherited or splits, inherited is not None)
            return inherited or splits
        is_in_place = recorded.are_in_place(splits.held_out)
        resplit = splits if is_in_place else recorded.resplit(splits)
        if is_resuming:
            # Rows that only come in another order are the same data.
            is_same = recorded.has_same_values(box, resplit) if is_in_place else recorded.has_same_sizes(resplit)
            if not is_same:
                message = f"the data of `{box.name}` has changed, so this run can't be resumed"
                raise user_error("changed", message, box.span, "undo that, or train into a new folder with `load`")
        return resplit if resplit.held_out.size else splits

    def _as_loaded(self, box: Box, splits: Splits) -> Splits | None:
        """The split of a loaded run, whose weights have seen all its other rows, if this is that run's data."""
        assert isinstance(splits.held_out, Table)
        candidates = {name: rows for name, rows in self.loaded.items() if len(rows.repeatable) == len(box.cod)}
        for name in sorted(candidates, key=lambda name: name != box.name):
            if candidates[name].are_in_place(splits.held_out):
                return None
            resplit = candidates[name].resplit(splits)
            held_out, train = resplit.held_out.size, resplit.train.size
            # Unrelated data may have a few of those rows by chance.
            if held_out and train and 100 * held_out >= train:
                print(f"`{box.name}` holds out the {held_out:,} rows that the loaded run did", file=sys.stderr)
                return resplit
        if box.name in candidates:
            print(
                f"`{box.name}` lacks the rows that the loaded run held out. If it is that run's data in another form, "
                "its held-out figures include rows that the loaded weights were trained on",
                file=sys.stderr,
            )
        return None

    def _as_recorded(self, box: Box, splits: Splits) -> Splits:
        """The split that the run was trained with, whatever has happened to the data since."""
        path = self._path(box)
        recorded = self.record.sources.get(box.name)
        stored = self.fingerprints.get(box.name)
        is_same_file = path is not None and stored is not None and fingerprint(path) == stored
        if not isinstance(splits.held_out, Table) or (is_same_file and not (recorded and recorded.inherited)):
            return splits
        if recorded is None:
            if path and box.name in self.fingerprints and not self.record.sources:
                raise _changed(box, "and this run has no record of its held-out rows")
            return splits
        if recorded.are_in_place(splits.held_out):
            if (path and path.is_file()) or not recorded.has_same_values(box, splits):
                print(
                    f"the data of `{box.name}` has changed since training, but has the same held-out rows",
                    file=sys.stderr,
                )
            return splits
        resplit = recorded.resplit(splits)
        count = len(recorded.digests)
        is_reshuffled = path is None and recorded.has_same_sizes(resplit)  # Python data may come in any order.
        if is_reshuffled or (recorded.inherited and recorded.has_same_values(box, resplit)):
            return resplit
        if not resplit.held_out.size:
            raise _changed(box, f"and has none of the {count:,} rows that were held out")
        print(
            f"the data of `{box.name}` has changed since training: "
            f"{resplit.held_out.size:,} of its {count:,} held-out rows are still there, and only those are used",
            file=sys.stderr,
        )
        return resplit

    def _path(self, box: Box) -> Path | None:
        assert isinstance(box.spec, Spec)
        option = source_record(box).path_option
        return box.spec.options[option] if option else None


def _changed(box: Box, consequence: str) -> LossloomError:
    return user_error(
        "changed", f"the data of `{box.name}` has changed since training, {consequence}", box.span, _OTHER_DATA
    )
