"""Gathers each stage's figures, and fills the page's template."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import torch
from torch import Tensor

from lossloom.compiler.diagnostics import LossloomError, suppressing
from lossloom.compiler.draw.page import compose
from lossloom.compiler.draw.palette import palette_of
from lossloom.compiler.draw.sheet import task_sheet
from lossloom.compiler.draw.svg import svg
from lossloom.compiler.explain.document import formulas_text
from lossloom.compiler.graph.diagram import Diagram
from lossloom.runtime.apps.report import charts, subjects
from lossloom.runtime.apps.report.gradients import BATCHES, gradient_shares
from lossloom.runtime.apps.report.images import grid_of, is_picture
from lossloom.runtime.apps.report.rewrites import rewrites
from lossloom.runtime.data.streams import Split
from lossloom.runtime.rng import seeded
from lossloom.runtime.runs.folder import RunFolder
from lossloom.runtime.runs.run import Run
from lossloom.runtime.runs.units import Units, units_of
from lossloom.runtime.step.diagrams import draws_of, run_diagram
from lossloom.runtime.train.devices import choose_device
from lossloom.runtime.types import runtime_type

_KEY = ("report",)
_PICTURES, _POINTS, _MAX_TARGETS, _STEPS_ALONG = 8, 1000, 12, 7
_REWRITES = 32
_DROWNED = 0.02
_CELL = 56


@dataclass
class Section:
    """What the page shows of one stage. `problem` says why the parts that need data are missing, if they are."""

    run: Run
    diagram: str
    formulas: str
    laws: list[dict[str, Any]]
    sides: list[dict[str, Any]] = field(default_factory=list)
    edits: list[dict[str, Any]] = field(default_factory=list)
    codes: list[dict[str, Any]] = field(default_factory=list)
    showcases: list[dict[str, Any]] = field(default_factory=list)
    shares: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    problem: str = ""

    @property
    def learners(self) -> list[str]:
        return list(dict.fromkeys(name for law in self.shares.values() for name in law))


def report_page(path: Path, settings: Mapping[str, str], device: str, trust: bool) -> tuple[str, list[str]]:
    """The page, and the reasons for anything that it lacks."""
    folder = RunFolder.open(path)
    torch_device = choose_device(device)
    records = folder.records()
    names: Sequence[str | None] = [stage.name for stage in folder.manifest.stages] or [None]
    with seeded(_KEY, torch_device):
        sections = [_section(Run(folder, name, torch_device, settings, trust=trust), records) for name in names]
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(Path(__file__).with_name("report.html").read_text(encoding="utf-8"))
    context = {"name": path.resolve().name, "manifest": folder.manifest, "batches": BATCHES, "drowned": _DROWNED}
    page = template.render(context, sections=sections, source=sections[0].run.program.files[0])
    return page, list(dict.fromkeys(section.problem for section in sections if section.problem))


def _section(run: Run, records: Sequence[Mapping[str, Any]]) -> Section:
    stage, task = run.stage, run.stage.task
    diagram = svg(compose(task_sheet(task, task.laws.values(), stage, opened=False), palette_of(run.program)))
    logged = [record for record in records if record["stage"] == stage.name]
    logged = [record for record in logged if record["round"] == logged[-1]["round"]]
    section = Section(run, diagram, formulas_text(task, stage), list(_laws(run, logged)))
    try:
        section.shares = gradient_shares(run)
        section.edits = [_edits(run, subject) for subject in subjects.manipulators(task)]
        section.sides = [_sides(run, subject) for subject in subjects.image_laws(task)]
        section.codes = [chart for subject in subjects.code_spaces(task) for chart in _codes(run, subject)]
        for shown in subjects.showcases(run.program):
            with suppressing("untrained"):
                section.showcases.append({"name": shown.name, **_picture(_sample(run, run.diagram(shown.name), 6))})
    except LossloomError as error:
        section.problem = error.diagnostics[0].message
    return section


def _laws(run: Run, records: Sequence[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    logged = [record for record in records if record["split"] == Split.HELD_OUT]
    held_out = logged[-1] if logged else {"laws": {}, "accuracy": {}}
    for name, law in run.stage.task.laws.items():
        points = [
            (r["step"], r["laws"][name])
            for r in records
            if r["split"] == Split.TRAIN and r["laws"].get(name) is not None
        ]
        loss = held_out["laws"].get(name)
        yield {
            "name": name,
            "weight": law.weight,
            "loss": loss,
            "rows": held_out.get("rows", {}).get(name),
            "accuracy": held_out["accuracy"].get(name),
            "curve": points and charts.curve([step for step, _ in points], [value for _, value in points], loss),
        }


def _sample(run: Run, diagram: Diagram, rows: int, *inputs: Tensor) -> list[Tensor]:
    """Runs a diagram on held-out rows, with the same rows and the same noise at each call."""
    planner = run.model.planner
    draws = run.model.data[Split.HELD_OUT].batch(draws_of(planner, diagram), _KEY, 0, rows)
    with seeded(_KEY, run.model.device):
        return [wire.cpu() for wire in run_diagram(planner, diagram, inputs, draws, _KEY, rows)]


def _picture(columns: Sequence[Tensor]) -> dict[str, Any]:
    grid, side = grid_of(columns, 1), max(columns[0].shape[2:])
    return {"uri": charts.data_uri(grid), "width": grid.width * max(1, round(_CELL / side))}


def _sides(run: Run, subject: subjects.Subject) -> dict[str, Any]:
    left, right = _sample(run, subject.diagram, _PICTURES)
    return {"name": subject.name, **_picture(list(torch.stack([left, right], 1)))}


def _edits(run: Run, subject: subjects.Manipulator) -> dict[str, Any]:
    """Shows a manipulator's edits of some held-out samples, with a column for each target."""
    (target_units,), (units, _) = units_of(run, subject.diagram)
    wire = target_units.labelled
    rows = _PICTURES if is_picture(units.type) else _REWRITES
    if wire.discrete:
        names = charts.label_names(wire)[:_MAX_TARGETS]
        targets = torch.arange(len(names))
    else:
        drawn = _sample(run, subject.targets, _POINTS)[0]
        targets = torch.linspace(float(drawn.quantile(0.02)), float(drawn.quantile(0.98)), _STEPS_ALONG)
        names = [f"{_in_units(target, target_units):.3g}" for target in targets.tolist()]
    results = [_sample(run, subject.diagram, rows, target.expand(rows)) for target in targets]
    columns = [results[0][0], *(edited for _, edited in results)]
    shown = _picture(columns) if is_picture(units.type) else rewrites(columns[0], columns[1:], names, units)
    return {"name": subject.name, "type": wire.name, "columns": ["original", *names], **shown}


def _in_units(value: float, units: Units) -> float:
    return float(units.columns[0].in_units(value)) if units.columns else value


def _codes(run: Run, subject: subjects.Subject) -> Iterator[dict[str, Any]]:
    """Scatter plots of a code space, one for each label that can colour it."""
    code, *classes = (units.labelled for units in units_of(run, subject.diagram)[1])
    values, *labels = (wire.nan_to_num() for wire in _sample(run, subject.diagram, _POINTS))
    points, variance = charts.principal_plane(values.flatten(1)[:, : runtime_type(code).code_size])
    for wire, label in list(zip(classes, labels, strict=True)) or [(None, None)]:  # type: ignore[list-item]
        yield {
            "name": code.name,
            "maker": subject.name,
            "by": wire,
            "variance": variance,
            "uri": charts.scatter(points, label, wire),
        }
