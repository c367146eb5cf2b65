"""What the scheduler must be told about the modules, the batches and the stage, all as plain data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from lossloom.compiler.schedule.ir import Draw, Weights

# Each can be switched off, and none changes a value or a gradient. The last two are the runtime's.
PASSES = frozenset({"share", "keep", "prune", "untrack", "group", "stack", "channels_last", "cuda_graph"})


class Goal(Enum):
    STEP = auto()
    LOSS = auto()
    MEASURE = auto()


@dataclass(frozen=True)
class Traits:
    """`rowwise` promises that a module is deterministic, keeps no state and treats each row alone."""

    rowwise: bool = False


@dataclass(frozen=True)
class Setting:
    """`weights` gives each box's parameter sets; by default each has one, of its own name.

    `traits` takes a box's name and whether it runs in evaluation mode. `batches` numbers the draws by their size,
    where it isn't the usual one, which is 0. `tracked_draws` are those whose own gradient the caller wants.
    """

    goal: Goal = Goal.STEP
    frozen: frozenset[str] = frozenset()
    phases: tuple[tuple[str, ...], ...] | None = None
    weights: Mapping[str, Weights] = field(default_factory=dict)
    traits: Callable[[str, bool], Traits] = lambda name, evaluating: Traits()
    batches: Mapping[Draw, int] = field(default_factory=dict)
    tracked_draws: frozenset[str] = frozenset()
    passes: frozenset[str] = PASSES

    def weights_of(self, *names: str) -> Weights:
        return frozenset(found for name in names for found in self.weights.get(name, (name,)))
