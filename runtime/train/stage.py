"""Trains one stage."""

import math
from collections.abc import Collection, Generator, Iterable
from dataclasses import dataclass, replace

import torch
from torch import nn

from lossloom.compiler.diagnostics import fault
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
    """Making one builds its modules and opens its data. `round` counts the stage's earlier runs."""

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
        self.steps = min(length := self._length(), most_steps or length)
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
            raise fault("no-epochs", message, stage.span, "give it `steps` instead")
        return math.ceil(stage.epochs * epoch)

    def _require_enough_rows(self) -> None:
        parts, ranks = self.stage.accumulate, self.model.ranks
        totals = {rows_of(op, self.stage.batch) for op in self._draws} or {self.stage.batch}
        for shard in (Shard(part, parts, rank, ranks) for part in range(parts) for rank in range(ranks)):
            own = {len(shard.own(total)) for total in totals}
            is_uneven = len(own) < len(totals) or any(total % parts for total in totals)
            if 0 in own or (ranks > 1 and is_uneven):
                message = (
                    f"batches of {sorted(totals)} rows can't be split {parts * ranks} ways, by ranks and `accumulate`"
                )
                raise fault("bad-batch", message, self.stage.span, f"make each a multiple of {parts * ranks}")

    def _step_inputs(
        self, draws: list[Op], key: RngKey, step: int, shard: Shard, number: int | None = None
    ) -> StepInputs:
        """`number` counts batches, where a step takes several."""
        rows = self.stage.batch
        batch = self._data.batch(draws, key, step if number is None else number, rows, shard)
        scales = {f"scale {law}": scale for law, scale in self.scales.items()}
        noise_key = key if number is None else (*key, number)
        return StepInputs(
            batch,
            noise_key,
            step,
            rows,
            shard=shard,
            totals={op.draw: rows_of(op, rows) for op in draws},
            scales=scales,
        )

    def try_batch(self) -> Losses:
        """Measures every law and makes one step, each on one batch."""
        rows = self.stage.batch // self.stage.accumulate
        evaluate(self.stage, self.model.planner, self.model.data[Split.HELD_OUT], most_rows=rows)
        return self._step(0)

    def _step(self, step: int) -> Losses:
        stage, model, trainer = self.stage, self.model, self.trainer
        shards = [Shard(part, stage.accumulate, model.rank, model.ranks) for part in range(stage.accumulate)]
        count = len(stage.optimizers)
        if stage.repeats is None and (count == 1 or stage.accumulate == 1):
            losses = trainer.update([self._step_inputs(self._draws, self._key, step, shard) for shard in shards])
        else:
            repeats = stage.repeats or (1,) * count
            for phase, repeat in ((at, number) for at in range(count) for number in range(repeats[at])):
                key, number = (
                    ((*self._key, phase), step * repeats[phase] + repeat) if stage.repeats else (self._key, None)
                )
                is_last = (phase, repeat) == (count - 1, repeats[phase] - 1)
                losses = trainer.update(
                    [self._step_inputs(self._draws, key, step, s, number) for s in shards], phase, is_last
                )
        trainer.end_step()
        return losses

    def begin(self, loaded: Collection[str] = ()) -> None:
        """What happens once, before the first step. The `loaded` modules have just been given another run's weights."""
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
        """By a forward pass on the whole first batch, so that they don't depend on the number of ranks."""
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
            name: pair
            for name, pair in followed_learners(self.model.planner.boxes).items()
            if name in self.model.used and name not in self.objective.processes and pair[0] in self.trainer.trained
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
