"""The record that declares a word: all that the compiler knows of it, and the name of its implementation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from lossloom.compiler.types import Types
from lossloom.compiler.words.options import Option

# From a word's input types, output types and options to the reason why it can't serve them, or None if it can.
# The reason follows the word's name in a message: "needs an image to read".
Misfit = Callable[[Types, Types, Mapping[str, Any]], str | None]

Signature = Literal[
    "same",  # T -> T
    "score",  # T -> real
    "compare",  # (T, T) -> real
    "arithmetic",  # (T, T), (T, real) or (real, T) -> T
    "modulate",  # (T, T or real, ...) -> T
    "derive",  # (real, T) -> T
    "sample",  # gaussian[T] -> T
    "concat",  # several wires -> one wire
    "field",  # a record -> one of its fields
    "given",  # fixed where it is written
]


@dataclass(frozen=True, kw_only=True)
class Word:
    """A name that is called with options. Its `implementation` is "module:name", which only the runtime imports."""

    help: str = ""
    options: Mapping[str, Option] = field(default_factory=dict)
    takes_any_option: bool = False
    misfit: Misfit = lambda dom, cod, options: None
    implementation: str = ""

    @property
    def defaults(self) -> dict[str, Any]:
        return {name: option.default for name, option in self.options.items()}


@dataclass(frozen=True, kw_only=True)
class BoxWord(Word):
    """A box with no parameters, such as `exp` or `dot`. Each default is the one that assumes least."""

    # Its types. With no `kinds` it takes any wire of floats.
    signature: Signature
    inputs: int = 0  # How many, where the signature leaves that open.
    kinds: tuple[str, ...] = ()
    takes_tokens: bool = False

    # How it is written.
    is_named: bool = True  # A literal or an operator is not.
    sign: str = ""
    formula_name: str = ""

    # How it runs. An `operator` of runtime/ops stands in place of an `implementation`.
    operator: str = ""
    random: bool = False
    passes_gradient: bool = True
    mixes_samples: bool = False

    # How a missing value spreads: to the whole sample, unless one of these says otherwise.
    elementwise: bool = False
    rearranges: bool = False
    reads_masks: bool = False
    unsafe_at_zero: bool = False  # It, or its gradient, is not finite at the zero that stands for a missing value.

    # The units of its result: those of its inputs, none at all, or ones that no column has.
    units: Literal["kept", "none", "changed"] = "changed"

    # What the prover and the warnings may assume.
    keeps_value: bool = False
    commutative: bool = False
    piecewise_linear: bool = False
    hardens: bool = False  # It is a step function, which is why it passes no gradient.
    uses_logits: bool = False  # It takes a logarithm from logits, where its input has them.
    keeps_logits: bool = False  # Its result has them.
    inspects: bool = False  # It depends on how its inputs were made, and not only on their values.


@dataclass(frozen=True, kw_only=True)
class Divergence(BoxWord):
    """A box that a law may use for its `~`. It gives a term for each element or, unless `elementwise`, each sample.

    Its `help` follows "NAME(p, t) is" in `explain`.
    """

    signature: Signature = "compare"
    elementwise: bool = True
    reads_masks: bool = True
    units: Literal["kept", "none", "changed"] = "none"

    # It is never negative, and is zero on equal values, or only on equal hard labels.
    zero_on: Literal["", "equal", "equal labels"] = ""
    faithful: bool = False  # It is zero nowhere else.
    needs_probabilities: bool = False  # Neither holds outside [0, 1].


@dataclass(frozen=True, kw_only=True)
class ModuleWord(Word):
    """What stands after the `=` of a learner or a process. `implementation(inputs, outputs, **options)` builds it."""

    pretrained: bool = False  # It may come with trained weights.


@dataclass(frozen=True, kw_only=True)
class Architecture(ModuleWord):
    """A network for a learner."""

    ends_in_linear_layer: bool = False
    counts_parameters: bool = False  # It can be built with no data first, so that an oversized one is refused.


@dataclass(frozen=True, kw_only=True)
class Process(ModuleWord):
    """A fixed module."""

    noise: int = 0  # How many uniform random numbers it takes for each sample, as a last input.
    arbitrary: bool = False  # A countermodel may take it to be any function.


@dataclass(frozen=True, kw_only=True)
class Source(Word):
    """A provider of data. `implementation(outputs, **options)` gives anything that a `python` source may.

    With `splits_itself`, it is `implementation(box, spec, context)` and gives the `Splits`.
    """

    splits_itself: bool = False
    path_option: str = ""  # The option that names its file or folder.
    has_missing_values: bool = False

    # What the prover may assume: its classes and bits are hard labels, and it draws every label or every value.
    draws_labels: bool = False
    covers: Literal["", "labels", "values"] = ""
