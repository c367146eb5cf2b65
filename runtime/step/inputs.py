"""What a step is given: its batch, and the keys of its noise."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from lossloom.compiler.diagnostics import LossloomError, counted, user_error
from lossloom.compiler.schedule.ir import Draw, Op, Role
from lossloom.runtime.distributed import Shard
from lossloom.runtime.nets.layers import one_or_all
from lossloom.runtime.rng import RngKey, noise
from lossloom.runtime.step.batches import Batch, Placement, as_wires, sizes_of

Shape = tuple[int, ...]
# A constant's tensor, by its values and its shape.
Constants = Mapping[tuple[tuple[float, ...], Shape], Tensor]


@dataclass
class StepInputs:
    """A step's inputs. `given` holds any noise or scalar that is already on the device, by its name.

    `batch` may be only a `shard` of the draws, whose `totals` are then given. `scales` balance the laws.
    """

    batch: Batch
    key: RngKey
    step: int = 0
    rows: int = 1
    check_labels: bool = True
    given: Mapping[str, Tensor] = field(default_factory=dict)
    shard: Shard = field(default_factory=Shard)
    totals: Mapping[Draw, int] = field(default_factory=dict)
    scales: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        totals = self.totals or {draw: len(wires[0]) for draw, wires in self.batch.items() if wires}
        # The different batch sizes, over all shards and in this one. `batches` says which of them a draw has.
        wholes, self.batches = sizes_of(totals)
        self.wholes = wholes or [self.rows]
        self.sizes = [len(self.shard.own(total)) for total in self.wholes]

    def make(self, op: Op) -> Tensor:
        """The noise or the scalar that this operation reads, on the CPU."""
        return self.make_noise(op.name, **dict(op.params)) if op.role is Role.NOISE else self.make_scalar(op.name)

    def make_noise(self, name: str, distribution: str, shape: Shape, batch: int) -> Tensor:
        rows = self.shard.own(self.wholes[batch])
        return noise((*self.key, self.step, name), distribution, (rows.stop, *shape))[rows.start :]

    def make_scalar(self, name: str) -> Tensor:
        """The step's number, or a law's scale."""
        return torch.tensor(float(self.step) if name == "step" else self.scales.get(name, 1.0), device="cpu")


class InputReader:
    """The `inputs` of a generated `forward`. It gives a step's inputs as tensors on the modules' device."""

    def __init__(self, inputs: StepInputs, draws: Mapping[Draw, Op], constants: Constants, place: Placement) -> None:
        self._inputs, self._draws, self._constants, self._place = inputs, draws, constants, place

    def draw(self, source: str, number: int) -> Any:
        return one_or_all(self.wires(self._draws[source, number]))

    def wires(self, draw: Op) -> tuple[Tensor, ...]:
        assert draw.box
        tensors = self._inputs.batch.get(draw.draw)
        if tensors is None:
            raise self._too_few_draws(draw)
        return as_wires(tensors, draw.box, self._place, self._inputs.check_labels)

    def rows(self, batch: int = 0) -> int:
        return self._inputs.sizes[batch]

    def noise(self, name: str, distribution: str, shape: Shape, batch: int = 0) -> Tensor:
        if name in self._inputs.given:
            return self._inputs.given[name]
        return self._inputs.make_noise(name, distribution, shape, batch).to(*self._place)

    def scalar(self, name: str) -> Tensor:
        if name in self._inputs.given:
            return self._inputs.given[name]
        return self._inputs.make_scalar(name).to(*self._place)

    def constant(self, values: tuple[float, ...], shape: Shape) -> Tensor:
        return self._constants[values, shape]

    def _too_few_draws(self, missing: Op) -> LossloomError:
        source = missing.name
        needed = 1 + max(number for name, number in self._draws if name == source)
        given = sum(name == source for name, _ in self._inputs.batch)
        message = f"this needs {counted(needed, 'draw')} of `{source}`, but got {given}"
        hint = f'pass them in order, as in {{"{source}": [{", ".join(["batch"] * min(needed, 3))}]}}'
        return user_error("bad-batch", message, missing.span, hint)
