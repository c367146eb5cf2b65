"""Proofs, as data on the graph.

Every diagram here is deterministic: its samples are inputs, whose types have the kind "sample".
"""

from dataclasses import dataclass
from fractions import Fraction

from lossloom.compiler.graph.diagram import Diagram

# Each case of a mixture, with its weight.
Cases = tuple[tuple[Fraction, Diagram], ...]


@dataclass(frozen=True)
class Rule:
    """An equation between the two outputs of `sides`."""

    name: str
    sides: Diagram


@dataclass(frozen=True)
class Step:
    """Substitutes one side of a rule for the other, at the wire that `path` reaches by going back through these ports.

    `rule` counts through the premises and then the earlier lemmas.
    """

    rule: int
    forward: bool
    path: tuple[int, ...]


@dataclass(frozen=True)
class Lemma:
    """The first output of `chain` equals its last, since each step turns one output into the next."""

    chain: Diagram
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Fact:
    """Two mixtures that are equal in distribution."""

    name: str
    left: Cases
    right: Cases


@dataclass(frozen=True)
class Mapped:
    """Both sides of an earlier fact, put through `context`. Its inputs are their wires, then samples of its own."""

    context: Diagram


@dataclass(frozen=True)
class Rewritten:
    """For each side and case: a diagram of its old and then its new outputs, and the rule that equates each pair."""

    cases: tuple[tuple[tuple[Diagram, tuple[int, ...]], ...], ...]


@dataclass(frozen=True)
class Conditioned:
    """The cases whose last output is this label, without that output."""

    label: Diagram


@dataclass(frozen=True)
class Cancelled:
    """An earlier fact, without the part that both its mixtures have in common."""


@dataclass(frozen=True)
class Swapped:
    """An earlier fact, with its sides exchanged."""


@dataclass(frozen=True)
class Restated:
    """An earlier fact, unchanged."""


@dataclass(frozen=True)
class Chained:
    """The earlier fact, followed by the fact numbered `then`."""

    then: int


Reason = Mapped | Rewritten | Conditioned | Cancelled | Swapped | Restated | Chained


@dataclass(frozen=True)
class Derived:
    """One step of a proof about distributions.

    `fact` follows from the one numbered `source`, counting through the given facts and then the derived ones. With no
    `source`, it follows from its left side being like itself.
    """

    fact: Fact
    source: int | None
    reason: Reason


@dataclass(frozen=True)
class Premises:
    """What a proof may take as given. `covering` names the sources that can draw every label."""

    rules: tuple[Rule, ...]
    facts: tuple[Fact, ...]
    covering: frozenset[str]


@dataclass(frozen=True)
class Proof:
    """Lemmas and derived facts, for the checker to replay.

    Its conclusion is its last derived fact, or its last lemma if it has none.
    """

    lemmas: tuple[Lemma, ...]
    derived: tuple[Derived, ...] = ()
