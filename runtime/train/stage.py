"""Trains one stage."""

import math
from collections.abc import Collection, Generator, Iterable
from dataclasses import dataclass, replace

import torch
from torch import nn

from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.graph.program import Stage
from lossloom.compiler.schedule.ir import Op
from lossloom.compiler.schedule.setting import Goal, Setting
from lossloom.runtime.data.catalog import rows_of
from lossloom.runtime.data.streams import Split, steps_per_epoch
from lossloom.runtime.distributed import Shard
from lossloom.runtime.nets.averages import MovingCopies, has_lazy_tensors
from lossloom.runtime.rng import RngKey, reseed, seeded
from lossloom.runtime.step.averages import followed_learners
from lossloom.runtime.step.inputs import StepInputs
from lossloom.runtime.step.losses import Losses
from lossloom.runtime.step.objective import Objective
from lossloom.runtime.train.balance import Balance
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
    """The training of one stage. Making it builds the modules and opens the data. `round` counts its earlier runs."""

    def __init__(
        self, model: Model, stage: Stage, most_steps: int | None = None, round: int = 0, without: Iterable[str] = ()
    ) -> None:
        self.model, self.stage, self.round = model, stage, round
        self.unreported: list[list[float]] = []
        self.balance = Balance(stage.task) if stage.balance else None
        self._key: RngKey = (model.seed, stage.name, round) if round else (model.seed, stage.name)
        model.make(stage.task.mentions)
        self.objective = Objective(model.program, stage.task, model.modules, self._key, without)
        self.objective.planner.choices = model.planner.choices
        self.trainer = Trainer(
            self.objective, None, stage.optimizers, stage.phases, stage.freeze, stage.clip, stage.precision
        )
        self.trainer.setting = replace(self.trainer.setting, balanced=stage.balance)
        self._data, self._draws = model.data[Split.TRAIN], self.trainer.draws
        length = self._length()
        self.steps = min(length, most_steps or length)
        self._require_enough_rows()

    @property
    def scales(self) -> dict[str, float]:
        return self.balance.scales() if self.balance else {}

    def _length(self) -> int:
        stage = self.stage
        sizes = ((self._data.source(op.box).size, rows_of(op, stage.batch)) for op in self._draws if op.box)
        epoch = max((steps_per_epoch(size, rows) for size, rows in sizes if size), default=None)
        if stage.epochs is None:
            return stage.steps or 0
        if epoch is None:
            message = f"stage `{stage.name}` counts `epochs`, but none of its sources is finite"
            raise user_error("no-epochs", message, stage.span, "give it `steps` instead")
        return math.ceil(stage.epochs * epoch)

    def _require_enough_rows(self) -> None:
        parts, ranks = self.stage.accumulate, self.model.ranks
        totals = {rows_of(op, self.stage.batch) for op in self._draws} or {self.stage.batch}
        for shard in (Shard(part, parts, rank, ranks) for part in range(parts) for rank in range(ranks)):
            sizes = {len(shard.own(total)) for total in totals}
            is_uneven = len(sizes) < len(totals) or any(total % parts for total in totals)
            if 0 in sizes or (ranks > 1 and is_uneven):
                message = (
                    f"batches of {sorted(totals)} rows can't be split {parts * ranks} ways, by ranks and `accumulate`"
                )
                raise user_error("bad-batch", message, self.stage.span, f"make each a multiple of {parts * ranks}")

    def _step_inputs(
        self, draws: list[Op], key: RngKey, step: int, shard: Shard, number: int | None = None
    ) -> StepInputs:
        """Draws a shard of the step's batch. `number` counts batches, where a step takes several."""
        rows = self.stage.batch
        batch = self._data.batch(draws, key, step if number is None else number, rows, shard)
        scales = {f"scale {law}": scale for law, scale in self.scales.items()}
        noise_key = key if number is None else (*key, number)
        totals = {op.draw: rows_of(op, rows) for op in draws}
        return StepInputs(batch, noise_key, step, rows, shard=shard, totals=totals, scales=scales)

    def try_batch(self) -> Losses:
        """Measures every law and makes one step, each on one batch."""
        rows = self.stage.batch // self.stage.accumulate
        evaluate(self.stage, self.model.planner, self.model.data[Split.HELD_OUT], most_rows=rows)
        return self._step(0)

    def _step(self, step: int) -> Losses:
        stage = self.stage
        # Each phase needs its own update where it repeats, or must see every part of the batch before the next phase.
        if stage.repeats is None and (len(stage.optimizers) == 1 or stage.accumulate == 1):
            losses = self.trainer.update(self._parts(self._key, step))
        else:
            losses = self._phase_by_phase(step)
        self.trainer.end_step()
        return losses

    def _phase_by_phase(self, step: int) -> Losses:
        """Takes a step as a separate update for each phase.

        A phase that repeats draws a fresh batch each time. Only the last update measures every law.
        """
        repeats = self.stage.repeats or (1,) * len(self.stage.optimizers)
        for phase, count in enumerate(repeats):
            for repeat in range(count):
                if self.stage.repeats:
                    parts = self._parts((*self._key, phase), step, step * count + repeat)
                else:
                    parts = self._parts(self._key, step)
                is_last = phase == len(repeats) - 1 and repeat == count - 1
                losses = self.trainer.update(parts, phase, measures_all=is_last)
        return losses

    def _parts(self, key: RngKey, step: int, number: int | None = None) -> list[StepInputs]:
        """This rank's inputs for each part of an accumulated batch."""
        count = self.stage.accumulate
        shards = (Shard(part, count, self.model.rank, self.model.ranks) for part in range(count))
        return [self._step_inputs(self._draws, key, step, shard, number) for shard in shards]

    def begin(self, loaded: Collection[str] = ()) -> None:
        """Prepares for the first step. The `loaded` modules have just been given another run's weights."""
        model = self.model
        for name in self.stage.reset:
            model.reset(name, *self._key[1:])
        self._make_lazy_weights()
        copies = MovingCopies(followed_learners(model.planner.boxes))
        for name, (learner, _) in copies.pairs.items():
            is_new = name in self.objective.processes and name not in model.used
            is_left_behind = learner in loaded and name not in loaded
            if is_new or is_left_behind or learner in self.stage.reset:
                copies.restart(name, model.modules)
        model.use(self.stage)

    def _make_lazy_weights(self) -> None:
        """Initialises lazy layers on the whole first batch, so that they don't depend on the number of ranks."""
        if not has_lazy_tensors(self.objective):
            return
        settled = [module for module in self.objective.planner.modules.values() if not has_lazy_tensors(module)]
        buffers = [(buffer, buffer.clone()) for buffer in nn.ModuleList(settled).buffers()]
        setting = Setting(Goal.LOSS, self.trainer.setting.frozen)
        self.objective.train()
        with seeded((*self._key, "lazy"), self.model.device), torch.no_grad():
            draws = self.objective.planner.for_task(self.stage.task, setting, StepInputs({}, ())).draws
            inputs = self._step_inputs(draws, self._key, 0, Shard(0, self.stage.accumulate))
            self.objective.planner.for_task(self.stage.task, setting, inputs).forward(inputs)
            for buffer, before in buffers:
                buffer.copy_(before)

    def _idle_copies(self) -> MovingCopies:
        """An earlier stage's averages of learners that this stage trains without calling those averages."""
        idle = {
            name: (learner, decay)
            for name, (learner, decay) in followed_learners(self.model.planner.boxes).items()
            if name in self.model.used and name not in self.objective.processes and learner in self.trainer.trained
        }
        return MovingCopies(idle)

    def train(self) -> Generator[Progress | None, None, None]:
        """Yields after each step, with a report where one is due. It goes on from `trainer.steps`."""
        stage, trainer, recent = self.stage, self.trainer, self.unreported
        window = max(1, min(_LONGEST_WINDOW, self.steps // 100))
        idle_copies = self._idle_copies()
        with seeded(self._key, self.model.device):
            for step in range(trainer.steps, self.steps):
                # Seeding each step leaves no generator's state to store.
                reseed((*self._key, step, self.model.rank), self.model.device)
                factor = rate_factor(stage.schedule, step, self.steps)
                for optimizer, spec in zip(trainer.by_phase, stage.optimizers, strict=True):
                    if optimizer:
                        optimizer.param_groups[0]["lr"] = spec.options["lr"] * factor
                losses = self._step(step)
                idle_copies.update(self.model.modules)
                recent.append(torch.stack([losses.total, *losses.laws.values()]).tolist())
                if self.balance:
                    self.balance.note(dict(zip(losses.laws, recent[-1][1:], strict=True)))
                progress = None
                if (step + 1) % window == 0 or step + 1 == self.steps:
                    total, *laws = (sum(column) / len(recent) for column in zip(*recent, strict=True))
                    rate = stage.optimizers[0].options["lr"] * factor
                    progress = Progress(step + 1, total, dict(zip(losses.laws, laws, strict=True)), rate)
                    recent.clear()
                yield progress

    def evaluate(self) -> Figures:
        return evaluate(self.stage, self.model.planner, self.model.data[Split.HELD_OUT])
