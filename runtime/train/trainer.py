"""One training step at a time, on the tuned path."""

import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from lossloom.compiler.diagnostics import counted, unknown, user_error, warn
from lossloom.compiler.graph.diagram import Diagram, Kind, Spec
from lossloom.compiler.schedule.ir import Op
from lossloom.compiler.schedule.setting import Setting
from lossloom.compiler.words.training import STAGE
from lossloom.runtime.step.batches import Draws, as_given, read_draws
from lossloom.runtime.step.compiled import CompiledSchedule
from lossloom.runtime.step.inputs import StepInputs
from lossloom.runtime.step.losses import Losses, OnDemand
from lossloom.runtime.step.objective import Objective
from lossloom.runtime.train.backward import trained_in
from lossloom.runtime.train.blame import blame
from lossloom.runtime.train.cuts import cut_gradients, has_idle_learner, switched_off
from lossloom.runtime.train.optimizers import OPTIMIZERS, can_fuse
from lossloom.runtime.train.stepper import Stepper
from lossloom.runtime.train.update import NotFiniteError

OptimizerChoice = str | Spec | Optimizer | Callable[..., Optimizer]
_PLANS_KEPT = 4


class Trainer:
    """Trains an objective's modules in place, one step at a time.

    `optimizer` is "adam", "adamw" or "sgd", a torch optimizer, its class, or a function from parameters to one.
    A list of those has one for each phase.
    `phases` are groups of learners that a step updates in turn. `freeze` and `phases` take learners or `def`s.
    """

    # The first step is run again, to see what cuts the gradient, only if a learner got none or this is set.
    examines_every_law = False

    def __init__(
        self,
        objective: Objective,
        lr: float | None = None,
        optimizer: OptimizerChoice | Sequence[OptimizerChoice] | None = None,
        phases: Iterable[Iterable[str]] | None = None,
        freeze: Iterable[str] = (),
        clip: float | None = None,
        precision: str = "fp32",
    ) -> None:
        if precision not in STAGE.options["precision"].words:
            raise unknown("precision", precision, STAGE.options["precision"].words)
        self.objective, self.steps, self._clip = objective, 0, clip
        groups = None if phases is None else tuple(map(self._learners, phases))
        self.setting = Setting(frozen=frozenset(self._learners(freeze)), phases=groups, precision=precision)
        compiled = self._compiled()
        if not any(trained_in(compiled, phase) for phase in compiled.schedule.phases):
            hint = "it needs a law on a learner that isn't frozen, and has parameters with `requires_grad` on"
            raise user_error(
                "trains-nothing", f"`{objective.task.name}` has nothing to train", objective.task.span, hint
            )
        warn(switched_off(objective, self.setting))
        self._groups = groups or [tuple(objective.learners)]
        choices: Any = optimizer if isinstance(optimizer, list | tuple) else [optimizer or "adam"] * len(self._groups)
        if len(choices) != len(self._groups):
            raise user_error(
                "bad-value", f"there are {len(choices)} optimizers for {counted(len(self._groups), 'phase')}"
            )
        self.by_phase = [
            self._optimizer(choice, group, lr) for choice, group in zip(choices, self._groups, strict=True)
        ]
        self._known = set(objective.parameters())
        self.optimizers = list(dict.fromkeys(filter(None, self.by_phase)))
        self._steppers: dict[CompiledSchedule, Stepper] = {}
        self._examined: set[int | None] = set()

    def _learners(self, names: Iterable[str]) -> tuple[str, ...]:
        """The learners that these names stand for. A `def` stands for those inside it."""
        learners: list[str] = []
        known = {**self.objective.program.boxes, **self.objective.task.boxes(Kind.LEARNER)}
        for name in [names] if isinstance(names, str) else names:
            box = known.get(name)
            inside = [inner for kind, inner in Diagram.of(box).mentions if kind is Kind.LEARNER] if box else []
            if not inside:
                raise unknown("learner", name, self.objective.learners)
            learners += inside
        return tuple(dict.fromkeys(learners))

    def _modules(self, names: Sequence[str]) -> nn.ModuleList:
        return nn.ModuleList(self.objective.learners[name] for name in names if name in self.objective.learners)

    def _optimizer(self, choice: OptimizerChoice, names: Sequence[str], lr: float | None) -> Optimizer | None:
        if isinstance(choice, Optimizer):
            return choice
        modules = self._modules(names)
        rate = {} if lr is None else {"lr": lr}
        parameters = list(modules.parameters())
        if not parameters:
            return None
        if callable(choice):
            return choice(parameters, **rate) if isinstance(choice, type | partial) else choice(parameters)
        name, options = (choice.lower(), {}) if isinstance(choice, str) else (choice.name, choice.options)
        if name not in OPTIMIZERS:
            raise unknown("optimizer", name, OPTIMIZERS)
        return OPTIMIZERS[name](parameters, fused=can_fuse(modules), **{**options, **rate})

    def _adopt_new_parameters(self) -> None:
        """Adds the parameters of any module that was swapped in to their phase's optimizer."""
        for names, optimizer in zip(self._groups, self.by_phase, strict=True):
            if optimizer:
                modules, group = self._modules(names), optimizer.param_groups[0]
                held = self._known.union(*(other["params"] for other in optimizer.param_groups))
                group["params"] += [weight for weight in modules.parameters() if weight not in held]
                if group.get("fused"):
                    group["fused"] = can_fuse(modules)
        self._known = set(self.objective.parameters())

    def _compiled(self) -> CompiledSchedule:
        """The compiled schedule of a step whose draws all have one size."""
        return self.objective.planner.for_task(self.objective.task, self.setting, StepInputs({}, ()))

    @property
    def draws(self) -> list[Op]:
        """The draws that a step reads."""
        return self._compiled().draws

    @property
    def trained(self) -> list[str]:
        """The learners that a step updates."""
        compiled = self._compiled()
        updated = {tensor for weights in compiled.schedule.trains.values() for tensor in compiled.tensors(weights)}
        return [name for name, module in self.objective.learners.items() if not updated.isdisjoint(module.parameters())]

    def step(self, draws: Draws, rows: int = 1) -> Losses:
        """Updates the modules once. `rows` is the batch size of a task that draws from no source."""
        self.objective.update_moving_copies()
        batch = {
            draw: tuple(wire.detach() if wire.requires_grad else wire for wire in wires)
            for draw, wires in read_draws(draws, self.objective.sources).items()
        }
        losses = self.update([StepInputs(batch, self.objective.key, self.steps, rows)])
        self.end_step()
        return losses

    def end_step(self) -> None:
        self.steps += 1
        self.objective.moving_copies.update(self.objective.planner.modules)

    def update(self, parts: Sequence[StepInputs], phase: int | None = None, measures_all: bool = True) -> Losses:
        """Updates every phase in turn, or one, on a batch that may come in parts."""
        objective = self.objective
        if not objective.training:
            objective.train()
        objective.require_few_pairs(parts[0])
        setting = self.setting if phase is None else replace(self.setting, only=phase, measures_all=measures_all)
        compiled = objective.planner.for_task(objective.task, setting, parts[0])
        schedule, types = compiled.schedule, objective.task.wire_types
        stepper = self._stepper(compiled, phase)
        try:
            with torch.enable_grad():
                read = stepper(parts)
        except NotFiniteError as error:
            traceback.clear_frames(error.__traceback__)  # This frees the failed step's tensors before it is run again.
            raise blame(objective, self.setting, parts) from None
        if phase not in self._examined:
            self._examined.add(phase)
            if self.examines_every_law or has_idle_learner(objective, compiled):
                warn(cut_gradients(objective, self.setting, parts[0]))
        assert schedule.total is not None
        return Losses(
            read(schedule.total),
            OnDemand("law", schedule.laws, lambda name: read(schedule.laws[name])),
            OnDemand("wire", schedule.wires, lambda name: as_given(list(map(read, schedule.wires[name])), types[name])),
        )

    def _stepper(self, compiled: CompiledSchedule, phase: int | None) -> Stepper:
        if compiled not in self._steppers:
            self._adopt_new_parameters()
            limit = _PLANS_KEPT * len(self.by_phase)
            self._steppers = dict(list(self._steppers.items())[-limit:])
            optimizers = self.by_phase if phase is None else [self.by_phase[phase]]
            self._steppers[compiled] = Stepper(self.objective.planner, compiled, optimizers, self._clip)
        return self._steppers[compiled]
