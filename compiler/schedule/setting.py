"""What the scheduler must be told about the modules, the batches and the stage, all as plain data."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from lossloom.compiler.schedule.ir import Draw, Weights

# Each can be switched off, and none changes a value or a gradient. The runtime applies those for one kind of device.
CPU_PASSES = frozenset({"channels_last", "in_place", "kernels", "tape", "lanes"})
PASSES = frozenset({"share", "keep", "prune", "untrack", "group", "stack", "cuda_graph"}) | CPU_PASSES


# A box's name, and whether it is called in evaluation mode.
CallMode = tuple[str, bool]


class Goal(Enum):
    """What a schedule is for."""

    STEP = auto()  # A training step, with an update after each phase.
    LOSS = auto()  # The losses and the named wires, for the caller's own backward pass.
    MEASURE = auto()  # Each law's figures for each sample, with no gradient.


@dataclass(frozen=True)
class Traits:
    """What is known of a module. `rowwise` promises that it is deterministic, stateless, and treats each row alone.

    `widest` is the most elements that one row has at any point inside it.
    """

    rowwise: bool = False
    widest: int = 1


def all_rowwise(names: Iterable[str]) -> dict[CallMode, Traits]:
    """The traits that let the passes do the most with these boxes."""
    return {(name, evaluating): Traits(rowwise=True) for name in names for evaluating in (False, True)}


@dataclass(frozen=True)
class Setting:
    """What the caller asks of a schedule, and then the facts about its modules and batches."""

    goal: Goal = Goal.STEP
    frozen: frozenset[str] = frozenset()
    # The learners that each phase updates.
    phases: tuple[tuple[str, ...], ...] | None = None
    # The one phase to run, if not all. It computes the other phases' laws too if it `measures_all`.
    only: int | None = None
    measures_all: bool = True
    # The laws to measure, if not all.
    measured: frozenset[str] | None = None
    # The sources whose draws need a gradient of their own.
    tracked_draws: frozenset[str] = frozenset()
    # Whether each law is scaled by an input of its name.
    balanced: bool = False
    precision: str = "fp32"
    passes: frozenset[str] = PASSES

    # Each box's sets of parameters. By default it has one, of its own name.
    weights: Mapping[str, Weights] = field(default_factory=dict)
    # Nothing is assumed of a call that is left out.
    traits: Mapping[CallMode, Traits] = field(default_factory=dict)
    # The draws, numbered by their batch size where it isn't the usual one, which is 0.
    batches: Mapping[Draw, int] = field(default_factory=dict)
    # The most elements in one row of a stack of calls: without autograd, and with it.
    stack_budget: tuple[int, int] = (2**62, 2**62)
    # The tokens in each tokenizer's empty sentence.
    empty_lengths: Mapping[str, int] = field(default_factory=dict)

    @property
    def requests(self) -> Hashable:
        """The caller's part, as a key."""
        updates = self.frozen, self.phases, self.only, self.tracked_draws, self.balanced
        return self.goal, updates, self.measures_all, self.measured, self.precision, self.passes

    def weights_of(self, *names: str) -> Weights:
        return frozenset(weights for name in names for weights in self.weights.get(name, (name,)))

    def traits_of(self, name: str, evaluating: bool) -> Traits:
        return self.traits.get((name, evaluating), Traits())
