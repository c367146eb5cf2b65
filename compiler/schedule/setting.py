"""What the scheduler must be told about the modules, the batches and the stage, all as plain data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from lossloom.compiler.schedule.ir import Draw, Weights

# Each can be switched off, and none changes a value or a gradient. The runtime applies those for one kind of device.
CPU_PASSES = frozenset({"channels_last", "in_place", "kernels", "tape", "lanes"})
PASSES = frozenset({"share", "keep", "prune", "untrack", "group", "stack", "cuda_graph"}) | CPU_PASSES


class Goal(Enum):
    STEP = auto()
    LOSS = auto()
    MEASURE = auto()


@dataclass(frozen=True)
class Traits:
    """`rowwise` promises that a module is deterministic, keeps no state and treats each row alone.

    `widest` is the most elements that one row has at any point inside it.
    """

    rowwise: bool = False
    widest: int = 1


@dataclass(frozen=True)
class Setting:
    """`weights` gives each box's parameter sets; by default each has one, of its own name.

    `traits` takes a box's name and whether it runs in evaluation mode. `batches` numbers the draws by their size,
    where it isn't the usual one, which is 0. `tracked_draws` are those whose own gradient the caller wants.
    `stack_budget` is the most elements in one row of a stack of calls: without autograd, and with it.
    `only` is the one phase to run, if not all. It computes the other phases' laws too if it `measures_all`.
    If `balanced`, each law is scaled by an input of its name. `measured` are the laws to measure, if not all.
    `empty_lengths` has the tokens in each tokenizer's empty sentence.
    """

    goal: Goal = Goal.STEP
    frozen: frozenset[str] = frozenset()
    phases: tuple[tuple[str, ...], ...] | None = None
    weights: Mapping[str, Weights] = field(default_factory=dict)
    traits: Callable[[str, bool], Traits] = lambda name, evaluating: Traits()
    batches: Mapping[Draw, int] = field(default_factory=dict)
    tracked_draws: frozenset[str] = frozenset()
    stack_budget: tuple[int, int] = (2**62, 2**62)
    passes: frozenset[str] = PASSES
    only: int | None = None
    measures_all: bool = True
    balanced: bool = False
    precision: str = "fp32"
    measured: frozenset[str] | None = None
    empty_lengths: Mapping[str, int] = field(default_factory=dict)

    def weights_of(self, *names: str) -> Weights:
        return frozenset(found for name in names for found in self.weights.get(name, (name,)))
