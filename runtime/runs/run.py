"""A trained run, opened for use."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lossloom.compiler.diagnostics import counted, listed, user_error
from lossloom.compiler.elaborate.overrides import settings_of
from lossloom.compiler.elaborate.program import load_program
from lossloom.compiler.graph.diagram import Box, Diagram, Kind
from lossloom.compiler.graph.program import modules_of
from lossloom.compiler.types import ANY
from lossloom.runtime.data.catalog import Catalog
from lossloom.runtime.data.datasets import Datasets, sources_of
from lossloom.runtime.data.other_data import use_other_data
from lossloom.runtime.data.streams import Split
from lossloom.runtime.runs.folder import RunFolder
from lossloom.runtime.runs.trust import require_consent
from lossloom.runtime.step.batches import as_given, read_wires
from lossloom.runtime.step.diagrams import draws_of, run_diagram
from lossloom.runtime.text.tokenizers import tokenizer_named
from lossloom.runtime.train.devices import choose_device
from lossloom.runtime.train.evaluate import Figures, evaluate
from lossloom.runtime.train.model import Model


class Run:
    """A trained run.

    `run[name]` is a learner, process, source or `def` as a function of batches, in evaluation mode.
    """

    def __init__(
        self,
        folder: RunFolder,
        stage: str | None,
        device: torch.device,
        consts: Mapping[str, Any] | None,
        file: str | Path | None = None,
        trust: bool = False,
    ) -> None:
        self.saved = folder.saved_stage(stage)
        self.program = folder.program(None if file else settings_of(consts))
        require_consent(folder, self.program, trust)
        self.definitions = load_program(file, settings_of(consts)) if file else self.program
        stages = {declared.name: declared for declared in self.program.stages}
        if self.saved.name not in stages:
            raise user_error("no-run", f"the stored source of {folder.path} has no stage `{self.saved.name}`")
        self.stage = stages[self.saved.name]
        boxes = modules_of({key: box for declared in stages.values() for key, box in declared.task.mentions.items()})
        self.model = Model(self.program, folder.manifest.seed, device, dict(folder.manifest.schemas))
        self.model.datasets.record = folder.splits()
        self.model.datasets.fingerprints = folder.manifest.fingerprints
        self.model.make({box.key: box for name, box in boxes.items() if name in self.saved.modules})
        self.learners = self.model.modules
        folder.load_stage(self.saved, self.learners)
        self.learners.eval()
        self._diagrams: dict[str, Diagram] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self.definitions.boxes)

    def __getitem__(self, name: str) -> Callable[..., Any]:
        self.diagram(name)
        return partial(self._call, name)

    def diagram(self, name: str) -> Diagram:
        """The diagram of a box or `def`, checked against the run's weights, with its modules made."""
        if name not in self._diagrams:
            diagram = self.definitions.diagram(name)
            if any(ANY in (wire, *wire.parts) for wire in diagram.dom + diagram.cod):
                hint = f"state them: `def {name}(x : A) -> B = ...`"
                raise user_error("cannot-infer", f"the types of `{name}` depend on its caller", hint=hint)
            learners = (box.name for box in modules_of(diagram.mentions).values() if box.kind is Kind.LEARNER)
            if untrained := [learner for learner in learners if learner not in self.saved.modules]:
                message = f"this run has no weights for {listed(untrained)}: no stage up to `{self.stage.name}` used it"
                raise user_error("untrained", message, diagram.nodes[0].box.span)
            for box in modules_of(diagram.mentions).values():
                trained = self.model.planner.boxes.get(box.name, box)
                if box != trained:
                    message = f"`{box.name}` is not the {trained.kind} `{trained.signature}` that this run trained"
                    raise user_error(
                        "type-mismatch",
                        message,
                        box.span,
                        "declare it and its types as the run does, or import its file",
                    )
            self.model.make(diagram.mentions)
            self._diagrams[name] = diagram
        return self._diagrams[name]

    def _call(self, name: str, *wires: Any, rows: int = 1) -> Any:
        cod = self.diagram(name).cod
        results = as_given(self.wires(name, *wires, rows=rows), cod)
        pairs = zip(results if len(cod) > 1 else [results], cod, strict=True)
        outputs = [tokenizer_named(wire.tokenizer).decode(value) if wire.tokenizer else value for value, wire in pairs]
        return tuple(outputs) if len(cod) > 1 else outputs[0]

    def wires(self, name: str, *wires: Any, rows: int = 1) -> tuple[Tensor, ...]:
        """One tensor for each output. `rows` is the batch size if there are no inputs.

        Draws are held-out rows, chosen by torch's generator.
        """
        diagram, model = self.diagram(name), self.model
        if len(wires) != len(diagram.dom):
            box = diagram.nodes[0].box
            message = f"`{name}` takes {counted(len(diagram.dom), 'input')}, but got {len(wires)}"
            raise user_error("arity", message, hint=f"its signature is `{box.signature}`")
        arguments = read_wires(wires, Box(Kind.SOURCE, name, (), diagram.dom)) if wires else ()
        rows = len(arguments[0]) if arguments else rows
        key = (int(torch.randint(2**62, (), device="cpu")),) if diagram.random else ()
        draws = (
            model.data[Split.HELD_OUT].batch(draws_of(model.planner, diagram), key, 0, rows) if diagram.random else {}
        )
        return run_diagram(model.planner, diagram, arguments, draws, key, rows)

    def evaluate(self, data: Any = None) -> Figures:
        """Each law's held-out `loss` and `rows`, and `accuracy` where it has one.

        With `data`, every row of that is scored. It is a path or a Python data set, or a dict of those by source.
        """
        model = self.model
        if data is None:
            return evaluate(self.stage, model.planner, model.data[Split.HELD_OUT])
        datasets = Datasets(self.program, model.device, model.schemas)
        datasets.record = model.datasets.record
        datasets.fingerprints = model.datasets.fingerprints
        use_other_data(datasets, sources_of([self.stage]), data)
        return evaluate(self.stage, model.planner, Catalog(Split.HELD_OUT, model.planner, datasets))


def load_run(
    path: str | Path,
    stage: str | None = None,
    device: str | torch.device = "cpu",
    consts: Mapping[str, Any] | None = None,
    file: str | Path | None = None,
    trust: bool = False,
) -> Run:
    """Opens a run folder at its last saved stage, or at `stage`. It reads data only for what draws from a source.

    With a `file`, `run[name]` is that file's `def` on this run's weights, and `consts` are that file's.
    A run from elsewhere that names Python code opens only with `trust`.
    """
    return Run(RunFolder.open(Path(path).expanduser()), stage, choose_device(device), consts, file, trust)
