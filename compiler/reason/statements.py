"""What the prover reasons about: equations, and equalities in distribution."""

from dataclasses import dataclass
from fractions import Fraction

from lossloom.compiler.reason.terms import Term, Terms

# A distribution is a mixture of cases, each with its weight. A case's variables are independent samples.
Mixture = tuple[tuple[Fraction, Terms], ...]


@dataclass(frozen=True)
class Equal:
    """An equation, for every value of its variables. Those of a sample type are different, independent samples."""

    name: str
    left: Term
    right: Term


@dataclass(frozen=True)
class Alike:
    """An equality in distribution."""

    name: str
    left: Mixture
    right: Mixture


Statement = Equal | Alike


@dataclass(frozen=True)
class Reading:
    """Statements that are enough to meet a law. If it can be met without them, `caveat` says how."""

    statements: tuple[Statement, ...]
    caveat: str = ""


class Unsupported(Exception):
    """Says why something can't be reasoned about."""
