"""A task as an `nn.Module`."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from lossloom.compiler.diagnostics import ErrorList, SourceFile, user_error, warn
from lossloom.compiler.elaborate.curvature import flat_derivatives
from lossloom.compiler.elaborate.overrides import settings_of
from lossloom.compiler.elaborate.pairs import require_few_pairs
from lossloom.compiler.elaborate.program import load_program
from lossloom.compiler.graph.diagram import Kind
from lossloom.compiler.graph.program import Program, modules_of
from lossloom.compiler.graph.task import Task
from lossloom.compiler.schedule.ir import Weights
from lossloom.compiler.schedule.plan import plan
from lossloom.compiler.schedule.setting import Goal, Setting
from lossloom.runtime.nets.averages import MovingCopies
from lossloom.runtime.nets.holder import Modules
from lossloom.runtime.rng import RngKey, seeded
from lossloom.runtime.step.averages import followed_learners
from lossloom.runtime.step.batches import Batch, Draws, as_given, read_draws
from lossloom.runtime.step.inputs import StepInputs
from lossloom.runtime.step.linearity import is_piecewise_linear
from lossloom.runtime.step.losses import Losses, OnDemand
from lossloom.runtime.step.modules import adopt, make_module
from lossloom.runtime.step.planner import Planner
from lossloom.runtime.step.routing import Route, routed


class Objective(nn.Module):
    """Call it with each base source's draws to get the `Losses`. `key` seeds its built-in noise."""

    def __init__(
        self, program: Program, task: Task, modules: Mapping[str, nn.Module], key: RngKey, without: Iterable[str] = ()
    ) -> None:
        super().__init__()
        self.program, self.task, self.key, self._without = program, task, key, frozenset(without)
        self.sources = task.boxes(Kind.SOURCE)
        # A learner that only a `trains` list names may share its weights with one that is called.
        named = {name for law in task.minimised for _, name in law.trains or ()}.intersection(modules)
        self._boxes = modules_of(task.mentions) | {name: box for name, box in program.boxes.items() if name in named}
        self.learners, self.processes = (
            Modules({name: modules[name] for name, box in self._boxes.items() if box.kind is kind})
            for kind in (Kind.LEARNER, Kind.PROCESS)
        )
        self.moving_copies = MovingCopies(followed_learners(self._boxes))
        self._planner: Planner | None = None
        warn(flat_derivatives(task, lambda box: is_piecewise_linear(modules[box.name], box)))

    def __getstate__(self) -> dict[str, Any]:
        self.update_moving_copies()
        copies = MovingCopies(self.moving_copies.pairs)
        return {**super().__getstate__(), "_planner": None, "moving_copies": copies}

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        self.update_moving_copies()
        return super().state_dict(*args, **kwargs)

    def update_moving_copies(self) -> None:
        """Moves each `ema` whose learner has changed since the last call."""
        if self.moving_copies.pairs:
            self.moving_copies.catch_up({**self.learners, **self.processes})

    def _repr_svg_(self) -> str:
        return self.task._repr_svg_()

    @property
    def planner(self) -> Planner:
        if self._planner is None:
            self._planner = Planner(self._boxes, self.learners, self.processes, without=self._without)
        return self._planner

    def forward_source(self) -> str:
        """The Python that a call runs, for draws of one size. Large batches may stack fewer calls."""
        return self.planner.for_task(self.task, Setting(Goal.LOSS), StepInputs({}, ())).source

    def require_few_pairs(self, inputs: StepInputs) -> None:
        rows: dict[str, int] = {}
        for (source, number), wires in inputs.batch.items():
            rows[source] = max(rows.get(source, 0), inputs.totals.get((source, number), len(wires[0])))
        require_few_pairs(self.task, rows, inputs.wholes[0], inputs.shard.parts)

    def forward(self, draws: Draws, step: int | None = None) -> Losses:
        """With a `step`, built-in noise is a function of it. With none, it comes from torch's global generator."""
        batch = read_draws(draws, self.sources)
        self.update_moving_copies()
        key = self.key
        if step is None and self.task.has_noise:
            key = (int(torch.randint(2**62, (), device="cpu")),)
        inputs = StepInputs(batch, key, int(step or 0))
        self.require_few_pairs(inputs)
        tracked = {name for (name, _), wires in batch.items() if any(wire.requires_grad for wire in wires)}
        compiled = self.planner.for_task(self.task, Setting(Goal.LOSS, tracked_draws=frozenset(tracked)), inputs)
        schedule = compiled.schedule
        stand_ins, originals = _stand_in_for_draws(batch) if tracked and not schedule.plain else ({}, {})
        values = compiled.forward(inputs)
        self.moving_copies.note_call(self.planner.modules)

        def route(loss: int, weights: Weights) -> Route:
            drawn = [stand_in for source in sorted(weights & tracked) for stand_in in stand_ins[source]]
            return Route(values[loss], compiled.tensors(weights) + drawn)

        def exact(slot: int, passes: Iterable[tuple[int, Weights]]) -> Tensor:
            value: Tensor = values[slot]
            if schedule.plain:
                return value
            return routed(value, [route(loss, weights) for loss, weights in passes], originals)

        def law(name: str) -> Tensor:
            slot = schedule.laws[name]
            return exact(slot, [(slot, schedule.trains[name])]) if name in schedule.trains else values[slot].detach()

        def wire(name: str) -> Any:
            return as_given(compiled.read(schedule.wires[name], inputs, values), self.task.wire_types[name])

        assert schedule.total is not None
        total = exact(schedule.total, [(backward.loss, backward.weights) for backward in schedule.phases[0].backwards])
        return Losses(total, OnDemand("law", schedule.laws, law), OnDemand("wire", schedule.wires, wire))


def _stand_in_for_draws(batch: Batch) -> tuple[dict[str, list[Tensor]], dict[Tensor, Tensor]]:
    """Detaches the batch, which keeps each restricted backward pass out of whatever graph made the draws.

    It gives each source's stand-ins that need a gradient, and each of those stand-ins' original.
    """
    stand_ins: dict[str, list[Tensor]] = {}
    originals = {}
    for (source, number), wires in batch.items():
        batch[source, number] = tuple(wire.detach().requires_grad_(wire.requires_grad) for wire in wires)
        for stand_in, wire in zip(batch[source, number], wires, strict=True):
            if wire.requires_grad:
                stand_ins.setdefault(source, []).append(stand_in)
                originals[stand_in] = wire
    return stand_ins, originals


def build(
    file: str | Path | None = None,
    task: str | None = None,
    learners: Mapping[str, Any] | None = None,
    consts: Mapping[str, Any] | None = None,
    seed: int | None = None,
    without: Iterable[str] = (),
    *,
    text: str | None = None,
) -> Objective:
    """Compiles a task of a `.diag` file, a shipped example or a `text`. It reads no data.

    `learners` gives your own modules for learners or processes, and `consts` acts like `--set`. With no `seed`, weights
    and noise follow `torch.manual_seed`. `without` switches off optimisation passes by name.
    """
    if (file is None) == (text is None) or "\n" in str(file):
        raise user_error("bad-value", "`build` takes the name of a file, or else the task itself as `text=`")
    program = load_program(file or SourceFile(Path.cwd() / "<text>", text or ""), settings_of(consts))
    chosen = program.task(task)
    plan(chosen)  # A task that can't run is refused before any module is made.
    boxes = modules_of(chosen.mentions)
    declared = {name: box for name, box in program.boxes.items() if box.kind in (Kind.LEARNER, Kind.PROCESS)}
    modules, errors, given = {}, ErrorList(), learners or {}
    for name, module in given.items():
        with errors.gathering():
            modules[name] = adopt(name, module, declared | boxes)
    placed = next(
        (weight for module in modules.values() for weight in module.parameters() if weight.is_floating_point()), None
    )
    for name in (name for name in boxes if name not in given):
        with errors.gathering(), nullcontext() if seed is None else seeded((seed, name)):
            module = make_module(boxes[name], modules)
            modules[name] = module if placed is None else module.to(placed.device, placed.dtype)
    errors.raise_any()
    objective = Objective(program, chosen, modules, (torch.initial_seed() if seed is None else seed,), without)
    copies = objective.moving_copies
    copies.start_at_first_call(copies.pairs.keys() - given.keys(), objective.planner.modules)
    return objective
