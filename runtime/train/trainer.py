"""One training step at a time, on the tuned path."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import torch
from torch import nn
from torch.optim import Optimizer

from lossloom.compiler.diagnostics import fault, unknown
from lossloom.compiler.graph.diagram import Diagram, Kind, Recipe
from lossloom.compiler.schedule.ir import Op
from lossloom.compiler.schedule.setting import Setting
from lossloom.runtime.execute.batches import Draws, read_draws
from lossloom.runtime.execute.losses import Losses, OnDemand
from lossloom.runtime.execute.machine import Feed, Machine
from lossloom.runtime.execute.objective import Objective
from lossloom.runtime.nets.layers import one_or_all
from lossloom.runtime.train.blame import blame
from lossloom.runtime.train.optimizers import OPTIMIZERS, can_fuse
from lossloom.runtime.train.stepper import Stepper

OptimizerChoice = str | Recipe | Optimizer | Callable[..., Optimizer]
_PLANS_KEPT = 4


class Trainer:
    """Updates the objective's own modules.

    `optimizer` is "adam", "adamw" or "sgd", a torch optimizer, its class, or a function from parameters to one.
    `phases` are groups of learners that a step updates in turn. `freeze` and `phases` take learners or `def`s.
    """

    def __init__(
        self,
        objective: Objective,
        lr: float | None = None,
        optimizer: OptimizerChoice | None = None,
        phases: Iterable[Iterable[str]] | None = None,
        freeze: Iterable[str] = (),
        clip: float | None = None,
    ) -> None:
        self.objective, self.steps, self._clip = objective, 0, clip
        groups = None if phases is None else tuple(map(self._learners, phases))
        self.setting = Setting(frozen=frozenset(self._learners(freeze)), phases=groups)
        machine = self._machine(Feed({}, ()))
        if not any(machine.tensors(found.weights) for phase in machine.schedule.phases for found in phase.backwards):
            hint = "it needs a law on a learner that has parameters and isn't frozen"
            raise fault("trains-nothing", f"`{objective.task.name}` has nothing to train", objective.task.span, hint)
        self._groups = groups or [tuple(objective.learners)]
        self._by_phase = [self._optimizer(optimizer or "adam", group, lr) for group in self._groups]
        self._known = set(objective.parameters())
        self.optimizers = list(dict.fromkeys(found for found in self._by_phase if found))
        self._steppers: dict[Machine, Stepper] = {}

    def _learners(self, names: Iterable[str]) -> tuple[str, ...]:
        found: list[str] = []
        known = {**self.objective.program.boxes, **self.objective.task.boxes(Kind.LEARNER)}
        for name in [names] if isinstance(names, str) else names:
            box = known.get(name)
            inside = [inner for kind, inner in Diagram.of(box).mentions if kind is Kind.LEARNER] if box else []
            if not inside:
                raise unknown("learner", name, self.objective.learners)
            found += inside
        return tuple(dict.fromkeys(found))

    def _modules(self, names: Sequence[str]) -> nn.ModuleList:
        return nn.ModuleList(self.objective.learners[name] for name in names if name in self.objective.learners)

    def _optimizer(self, choice: OptimizerChoice, names: Sequence[str], lr: float | None) -> Optimizer | None:
        if isinstance(choice, Optimizer):
            return choice
        modules, rate = self._modules(names), {} if lr is None else {"lr": lr}
        if not (parameters := list(modules.parameters())):
            return None
        if callable(choice):
            return choice(parameters, **rate) if isinstance(choice, type | partial) else choice(parameters)
        name, options = (choice.lower(), {}) if isinstance(choice, str) else (choice.name, choice.options)
        if name not in OPTIMIZERS:
            raise unknown("optimizer", name, OPTIMIZERS)
        return OPTIMIZERS[name](parameters, fused=can_fuse(modules), **{**options, **rate})

    def _adopt_new_parameters(self) -> None:
        """Those of a module that was swapped in join their phase's optimizer."""
        for names, optimizer in zip(self._groups, self._by_phase, strict=True):
            if optimizer:
                modules, group = self._modules(names), optimizer.param_groups[0]
                held = self._known.union(*(each["params"] for each in optimizer.param_groups))
                group["params"] += [weight for weight in modules.parameters() if weight not in held]
                if group.get("fused"):
                    group["fused"] = can_fuse(modules)
        self._known = set(self.objective.parameters())

    def _machine(self, feed: Feed) -> Machine:
        return self.objective.planner.for_task(self.objective.task, self.setting, feed)

    @property
    def draws(self) -> list[Op]:
        """The draws that a step reads."""
        return self._machine(Feed({}, ())).draws

    @property
    def trained(self) -> list[str]:
        """The learners that a step updates."""
        machine = self._machine(Feed({}, ()))
        updated = {tensor for weights in machine.schedule.trains.values() for tensor in machine.tensors(weights)}
        return [name for name, module in self.objective.learners.items() if not updated.isdisjoint(module.parameters())]

    def step(self, draws: Draws, rows: int = 1) -> Losses:
        """Updates the modules once. `rows` is the batch size of a task that draws from no source."""
        objective = self.objective
        if not objective.training:
            objective.train()
        batch = read_draws(draws, objective.sources)
        batch = {
            draw: tuple(wire.detach() if wire.requires_grad else wire for wire in wires)
            for draw, wires in batch.items()
        }
        feed = Feed(batch, objective.key, self.steps, rows)
        machine = self._machine(feed)
        if machine not in self._steppers:
            self._adopt_new_parameters()
            self._steppers = dict(list(self._steppers.items())[-_PLANS_KEPT:])
            self._steppers[machine] = Stepper(objective.planner, machine, self._by_phase, self._clip)
        stepper = self._steppers[machine]
        with torch.enable_grad():
            read = stepper(feed)
            if read is None:
                try:
                    stepper.restore_buffers()
                    raise blame(objective, self.setting, feed)
                finally:
                    stepper.restore_buffers()
        self.steps += 1
        schedule = machine.schedule
        assert schedule.total is not None
        return Losses(
            read(schedule.total),
            OnDemand("law", schedule.laws, lambda name: read(schedule.laws[name])),
            OnDemand(
                "wire", schedule.wires, lambda name: one_or_all([read(s).contiguous() for s in schedule.wires[name]])
            ),
        )
