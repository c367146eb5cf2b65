"""The schedule: operations on numbered slots, each written once."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from lossloom.compiler.diagnostics import Span
from lossloom.compiler.graph.diagram import Box, Params

Slots = tuple[int, ...]
# A base source and the number of the draw from it.
Draw = tuple[str, int]
# Names of sets of parameters. Parameters that several boxes share have a name of their own.
Weights = frozenset[str]
_NO_GRADIENT = (
    *("stop_gradient", "argmax", "threshold", "above", "tokens", "sample_figures"),
    *("mask_of_data", "mask_of_text", "full_mask", "product_mask"),
)


class Role(StrEnum):
    """What an operation does. `CALL` runs a box's module, and `APPLY` an operator. The others read a step's inputs."""

    DRAW = "draw"
    NOISE = "noise"
    ROWS = "rows"
    STEP = "step"
    SCALE = "scale"
    CONSTANT = "constant"
    CALL = "call"
    APPLY = "apply"


@dataclass(frozen=True, slots=True)
class Op:
    """One operation, from slots to slots. `name` is that of its box, its operator or its input."""

    role: Role
    name: str
    inputs: Slots
    outputs: Slots
    params: Params = ()
    box: Box | None = field(default=None, repr=False)
    span: Span | None = field(default=None, repr=False)
    # Autograd must record it.
    tracked: bool = False
    # Its module runs in evaluation mode.
    evaluating: bool = False
    # It lies between the two inputs of a `gradient`, so it is tracked even when nothing is trained.
    differentiated: bool = False

    @property
    def draw(self) -> Draw:
        return self.name, dict(self.params)["number"]

    @property
    def passes_gradient(self) -> bool:
        return self.role is not Role.APPLY or self.name not in _NO_GRADIENT


@dataclass(frozen=True)
class Backward:
    """One backward pass, from `loss` to exactly these `weights`."""

    laws: tuple[str, ...]
    loss: int
    weights: Weights
    keeps_graph: bool = False


@dataclass(frozen=True)
class Phase:
    """A forward pass and its backward passes. In a training step an optimizer's update follows."""

    ops: tuple[Op, ...]
    backwards: tuple[Backward, ...] = ()


@dataclass(frozen=True)
class Schedule:
    """A task as operations, with the slots that hold its named wires, its laws' losses and their total.

    `spare` computes the named wires that no law needs. If `plain`, backpropagation from `total` is exact.
    When laws are measured, `figures` has each one's loss and accuracy for each row.
    """

    phases: tuple[Phase, ...]
    wires: Mapping[str, Slots]
    laws: Mapping[str, int] = field(default_factory=dict)
    figures: Mapping[str, int] = field(default_factory=dict)
    trains: Mapping[str, Weights] = field(default_factory=dict)
    total: int | None = None
    spare: tuple[Op, ...] = ()
    plain: bool = False

    @property
    def ops(self) -> tuple[Op, ...]:
        return tuple(op for phase in self.phases for op in phase.ops)

    @property
    def kept(self) -> set[int]:
        """The slots that are read after the forward pass: by a backward pass, by the caller, or by a `spare` op."""
        slots = {*self.laws.values(), *self.figures.values()}
        slots.update(slot for wire in self.wires.values() for slot in wire)
        slots.update(backward.loss for phase in self.phases for backward in phase.backwards)
        slots.update(slot for op in self.spare for slot in op.inputs)
        return slots if self.total is None else slots | {self.total}

    def __str__(self) -> str:
        lines = []
        for number, phase in enumerate(self.phases, 1):
            lines.append(f"phase {number}")
            for op in phase.ops:
                line = f"  {op.outputs} = {op.role} {op.name}{op.inputs}"
                lines.append(f"{line} tracked" if op.tracked else line)
            lines += [f"  backward {backward.loss} to {sorted(backward.weights)}" for backward in phase.backwards]
        return "\n".join(lines)


def cone(ops: Sequence[Op], slots: Iterable[int]) -> list[Op]:
    """The operations among `ops` that `slots` depend on, in order."""
    needed, upstream = set(slots), []
    for op in reversed(ops):
        if not needed.isdisjoint(op.outputs):
            needed.update(op.inputs)
            upstream.append(op)
    return upstream[::-1]


def validate(ops: Iterable[Op], after: str) -> None:
    """Checks that each slot is written once, before it is read.

    A failure here is an error of the pass called `after`, not of the user.
    """
    written: set[int] = set()
    for op in ops:
        assert written.issuperset(op.inputs), f"after `{after}`, {op} reads a slot that is not yet written"
        assert written.isdisjoint(op.outputs), f"after `{after}`, {op} writes a slot twice"
        written.update(op.outputs)
