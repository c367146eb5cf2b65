"""Trains one stage."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from lossloom.compiler.diagnostics import fault
from lossloom.compiler.graph.program import Stage
from lossloom.runtime.data.catalog import by_source
from lossloom.runtime.data.streams import Split, steps_per_epoch
from lossloom.runtime.execute.chance import seeded
from lossloom.runtime.execute.losses import Losses
from lossloom.runtime.execute.objective import Objective
from lossloom.runtime.train.evaluate import Figures, evaluate
from lossloom.runtime.train.model import Model
from lossloom.runtime.train.optimizers import rate_factor
from lossloom.runtime.train.trainer import Trainer

_LONGEST_WINDOW = 50


@dataclass(frozen=True)
class Progress:
    """Means over the steps since the last report."""

    step: int
    total: float
    laws: dict[str, float]
    lr: float


class StageRun:
    """Making one builds its modules and opens its data."""

    def __init__(self, model: Model, stage: Stage, most_steps: int | None = None) -> None:
        self.model, self.stage, self._key = model, stage, (model.seed, stage.name)
        model.make(stage.task.mentions)
        self.objective = Objective(model.program, stage.task, model.modules, self._key)
        self.trainer = Trainer(self.objective, None, stage.optimizer, stage.phases, stage.freeze, stage.clip)
        self._data, self._draws = model.data[Split.TRAIN], self.trainer.draws
        self.steps = min(length := self._length(), most_steps or length)

    def _length(self) -> int:
        stage, largest = self.stage, self._data.largest(self._draws)
        if stage.epochs is None:
            return stage.steps or 0
        if largest is None:
            message = f"stage `{stage.name}` counts `epochs`, but none of its sources is finite"
            raise fault("no-epochs", message, stage.span, "give it `steps` instead")
        return math.ceil(stage.epochs * steps_per_epoch(largest, stage.batch))

    def draws(self, step: int) -> dict[str, list[tuple[torch.Tensor, ...] | None]]:
        return by_source(self._data.batch(self._draws, self._key, step, self.stage.batch))

    def try_batch(self) -> Losses:
        """Measures every law and makes one step, all on training rows."""
        evaluate(self.stage, self.model.planner, self._data, most_rows=self.stage.batch)
        return self.trainer.step(self.draws(0), self.stage.batch)

    def train(self) -> Iterator[Progress]:
        stage, trainer = self.stage, self.trainer
        for name in stage.reset:
            self.model.reset(name, stage.name)
        window, recent = max(1, min(_LONGEST_WINDOW, self.steps // 100)), []
        with seeded(self._key, self.model.device):
            for step in range(self.steps):
                rate = stage.optimizer.options["lr"] * rate_factor(stage.schedule, step, self.steps)
                for optimizer in trainer.optimizers:
                    optimizer.param_groups[0]["lr"] = rate
                losses = trainer.step(self.draws(step), stage.batch)
                recent.append(torch.stack([losses.total, *losses.laws.values()]))
                if (step + 1) % window == 0 or step + 1 == self.steps:
                    total, *laws = torch.stack(recent).mean(0).tolist()
                    yield Progress(step + 1, total, dict(zip(losses.laws, laws, strict=True)), rate)
                    recent = []

    def evaluate(self) -> Figures:
        return evaluate(self.stage, self.model.planner, self.model.data[Split.HELD_OUT])
