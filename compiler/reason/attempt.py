"""One search for proofs of some goals from a theory."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from lossloom.compiler.literals import Open
from lossloom.compiler.reason.checker import check
from lossloom.compiler.reason.distributions import MAX_FACTS, Distributions, as_fact, covering_sources
from lossloom.compiler.reason.equational import Equational, Notebook
from lossloom.compiler.reason.labels import label_count, label_of
from lossloom.compiler.reason.proofs import Fact, Premises, Proof, Rule
from lossloom.compiler.reason.statements import Equal, Statement
from lossloom.compiler.reason.terms import Term, Terms, parts_of
from lossloom.compiler.reason.theory import AXIOMS, Theory
from lossloom.compiler.reason.universe import terms_of

_MAX_CONSTANTS = 40
_STEPS_FOR_DISTRIBUTIONS = 400


@dataclass(frozen=True)
class Checked:
    """A proof that the checker has replayed."""

    goal: Rule | Fact
    premises: Premises
    proof: Proof


class Attempt:
    """A proof search that can be resumed, and asked which goals hold so far."""

    def __init__(self, theory: Theory, goals: Sequence[Statement], deadline: float) -> None:
        self.theory, self._deadline, self._signature = theory, deadline, theory.signature
        theory.close()
        cases: list[Terms] = [case for statement in (*goals, *theory.alikes) for case in _cases(statement)]
        self.prover = Equational(theory, cases)
        self._alike: dict[Statement, Proof | None] = {}
        self._breadth = 0
        self._distinct = self._distinct_pairs()

    def _distinct_pairs(self) -> list[tuple[Term, Term]]:
        """Terms that can't be equal: two constants, or two arbitrary values of a type that has a shape."""
        signature, value_of = self._signature, self._signature.value_of
        parts = list(dict.fromkeys(parts_of(term for premise in self.prover.premises for term in terms_of(premise))))
        constants = [part for part in parts if value_of(part) is not None and not isinstance(value_of(part), Open)]
        pairs = [
            pair for pair in combinations(constants[:_MAX_CONSTANTS], 2) if len(set(signature.types_of(pair))) == 1
        ]
        shaped = (wire for wire in dict.fromkeys(signature.types_of(parts)) if wire.concrete)
        for wire in shaped:
            one, other = self.prover.constant(wire, 1), self.prover.constant(wire, 0)
            has_labels = wire.discrete and label_count(wire) > 1
            pairs.append((label_of(signature, one), label_of(signature, other)) if has_labels else (one, other))
        return pairs

    @property
    def can_contradict(self) -> bool:
        return bool(self._distinct)

    def contradiction(self) -> list[str]:
        """The premises that make two different values equal, if the search has found any."""
        for pair in self._distinct:
            if self.prover.joins(*pair):
                notebook = Notebook(self.prover)
                notebook.equate(*pair)
                return list(
                    dict.fromkeys(premise.name for premise in notebook.premises_used() if premise.name not in AXIOMS)
                )
        return []

    def holds(self, goal: Statement) -> bool:
        """Whether a goal follows from what has been derived so far."""
        if isinstance(goal, Equal):
            return self.prover.joins(*self.prover.freeze((goal.left, goal.right)))
        if goal not in self._alike:
            self._alike[goal] = Distributions(self.prover, self._deadline).prove(goal, self._breadth)
        return self._alike[goal] is not None

    def search(self, goals: Sequence[Statement], steps: int, deadline: float) -> bool:
        """Derives more, and says whether all the goals now hold."""
        waiting = [self.prover.freeze((goal.left, goal.right)) for goal in goals if isinstance(goal, Equal)]
        others = [goal for goal in goals if not isinstance(goal, Equal)]

        def is_done() -> bool:
            while waiting and self.prover.joins(*waiting[-1]):
                waiting.pop()
            return not waiting and not others and bool(goals)

        only_distributions = others and not waiting
        limit = min(steps, _STEPS_FOR_DISTRIBUTIONS) if only_distributions else steps
        self.prover.search(is_done, limit, deadline)
        self._alike = {goal: proof for goal, proof in self._alike.items() if proof}
        self._breadth = min(steps, MAX_FACTS)
        self._deadline = deadline
        return all(map(self.holds, goals))

    def limit_met(self, deadline: float) -> str:
        if None in self._alike.values() and time.monotonic() < deadline:
            return f"no chain of up to {MAX_FACTS} known distributions joins its sides"
        return self.prover.limit_met(deadline)

    def checked(self, goal: Statement) -> Checked:
        """The proof of a goal that `holds`. It raises `InvalidProof` if the checker disagrees."""
        signature, theory = self._signature, self.theory
        facts = tuple(as_fact(alike, alike.name, signature) for alike in theory.alikes)
        premises = Premises(self.prover.rules, facts, covering_sources(theory))
        conclusion: Rule | Fact
        if isinstance(goal, Equal):
            notebook = Notebook(self.prover)
            notebook.equate(*self.prover.freeze((goal.left, goal.right)))
            conclusion = Rule(goal.name, signature.diagram((goal.left, goal.right)))
            proof = Proof(tuple(notebook.lemmas))
        else:
            conclusion = as_fact(goal, goal.name, signature)
            proof = self._alike[goal] or Proof(())
        check(proof, premises, conclusion)
        return Checked(conclusion, premises, proof)


def _cases(statement: Statement) -> list[Terms]:
    if isinstance(statement, Equal):
        return [terms_of(statement)]
    return [case for _, case in statement.left + statement.right]
