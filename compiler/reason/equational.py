"""Proves equations from a theory, and writes down the lemmas that it used."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, permutations, product

from lossloom.compiler.graph.diagram import Box, Kind
from lossloom.compiler.reason.completion import MAX_WAITING, Completion, Equation, Move
from lossloom.compiler.reason.proofs import Lemma, Rule, Step
from lossloom.compiler.reason.rewriting import instance
from lossloom.compiler.reason.statements import Equal
from lossloom.compiler.reason.terms import Term, Terms, replaced, variables_of
from lossloom.compiler.reason.theory import Theory
from lossloom.compiler.types import Type

_MAX_INSTANCES = 720


class Equational:
    """Proves equations by completing a theory's premises.

    A goal's variables are frozen to constants. So are the premises' samples, in every way that keeps them apart.
    Unification could otherwise take two independent samples to be one.
    """

    def __init__(self, theory: Theory, goals: Sequence[Terms]) -> None:
        self.theory, self._signature = theory, theory.signature
        self.premises = theory.equations(term for goal in goals for term in goal)
        self._constants: dict[Type, list[Term]] = {}
        self._thawed: dict[Term, int] = {}
        self.completion = Completion(
            lambda symbol: self._signature.type_of((symbol,)), lambda wire: self.constant(wire, 0)
        )
        self.is_saturated = False
        self._is_partial = False
        needed = Counter[Type]()
        for terms in [*goals, *((premise.left, premise.right) for premise in self.premises)]:
            needed |= Counter(self._signature.types_of(filter(self._signature.is_sample, variables_of(terms))))
        # The first constant of a type is made last, which makes it the least in the order.
        for goal in goals:
            for wire, count in Counter(self._signature.types_of(variables_of(goal))).items():
                self.constant(wire, count - 1)
        pools = {wire: [self.constant(wire, number) for number in range(count)] for wire, count in needed.items()}
        for sample, origins, _ in theory.origins:
            for chosen in pools.get(self._signature.variables[sample], ())[:]:
                for origin in origins.values():
                    pools.setdefault(self._signature.type_of(origin), []).append(replaced(origin, {sample: chosen}))
        for number, premise in enumerate(self.premises):
            types = {
                variable: self._signature.variables[variable]
                for variable in variables_of((premise.left, premise.right))
            }
            instances = list(islice(_apart(types, pools), _MAX_INSTANCES + 1))
            self._is_partial |= len(instances) > _MAX_INSTANCES
            for chosen in instances:
                self.completion.assume(number, instance(premise.left, chosen), instance(premise.right, chosen), types)

    def constant(self, wire: Type, number: int) -> Term:
        """The frozen constant with this number among those of a type."""
        known = self._constants.setdefault(wire, [])
        constants = []
        for position in reversed(range(len(known), number + 1)):
            constants.append(self._signature.call(Box(Kind.FORALL, f"{wire} {position}", (), (wire,)), ())[0])
            self._thawed[constants[-1]] = self._signature.variable(wire)
        known += constants[::-1]
        return known[number]

    def freeze(self, terms: Terms) -> Terms:
        """The terms with a constant in place of each variable."""
        counts = Counter[Type]()
        table = {}
        for variable in variables_of(terms):
            wire = self._signature.variables[variable]
            table[variable] = self.constant(wire, counts[wire])
            counts[wire] += 1
        return tuple(instance(term, table) for term in terms)

    def thaw(self, terms: Iterable[Term]) -> Terms:
        """The terms with a variable in place of each frozen constant."""
        return tuple(replaced(term, self._thawed) for term in terms)

    def joins(self, left: Term, right: Term) -> bool:
        """Whether the equations derived so far make two frozen terms equal."""
        one, other = self.completion.normal(left), self.completion.normal(right)
        return one == other or self.completion.link(one, other, {}) is not None

    def search(self, is_done: Callable[[], bool], steps: int, deadline: float) -> bool:
        """Derives consequences until `is_done`, for at most `steps` more."""
        for _ in range(steps):
            if is_done():
                return True
            if time.monotonic() > deadline or self.completion.is_full:
                return False
            if not self.completion.advance(lambda: time.monotonic() > deadline):
                self.is_saturated = True
                break
        return is_done()

    def limit_met(self, deadline: float) -> str:
        """Why the search stopped without a proof."""
        if self.completion.is_full:
            return f"the search met its bound of {MAX_WAITING:,} waiting equations"
        if time.monotonic() > deadline or not self.is_saturated:
            return "the search ran out of time"
        is_cut = self.completion.dropped or self._is_partial
        return (
            "the search met its bound on the size of equations" if is_cut else "no rewriting of the premises gives it"
        )

    @property
    def rules(self) -> tuple[Rule, ...]:
        return tuple(
            Rule(premise.name, self._signature.diagram((premise.left, premise.right))) for premise in self.premises
        )


def _apart(types: dict[int, Type], pools: dict[Type, list[Term]]) -> Iterator[dict[int, Term]]:
    """Each way to give the sample variables different samples."""
    groups: dict[Type, list[int]] = {}
    for variable, wire in types.items():
        if wire.kind.is_sample:
            groups.setdefault(wire, []).append(variable)
    choices = (islice(permutations(pools[wire], len(group)), _MAX_INSTANCES + 1) for wire, group in groups.items())
    for chosen in product(*choices):
        yield {
            variable: sample
            for group, samples in zip(groups.values(), chosen, strict=True)
            for variable, sample in zip(group, samples, strict=True)
        }


class Notebook:
    """Collects the lemmas of one proof, each after those that it uses."""

    def __init__(self, prover: Equational) -> None:
        self._prover, self._signature = prover, prover.theory.signature
        self.lemmas: list[Lemma] = []
        self._numbers: dict[Equation, int] = {}

    def equate(self, left: Term, right: Term) -> int:
        """The number of a new lemma between two frozen terms that the prover `joins`."""
        completion = self._prover.completion
        down, up = completion.trace(left), completion.trace(right)
        terms = [left, *(term for term, _ in down)]
        moves = [move for _, move in down]
        back = [right, *(term for term, _ in up)][::-1]
        if terms[-1] != back[0]:
            link = completion.link(terms[-1], back[0], {})
            assert link
            terms.append(back[0])
            moves.append(link)
        moves += [(equation, not forward, path) for _, (equation, forward, path) in up[::-1]]
        terms += back[1:]
        if len(moves) == 1:
            used, _, _ = _direct(moves[0])
            if used.steps and used not in self._numbers and [used.terms[0], used.terms[-1]] == terms:
                return self._write(used)
        return self._write(Equation(terms, moves, {}))

    def _write(self, goal: Equation) -> int:
        """Writes `goal` as a lemma, after the lemmas that it needs, and returns its rule number."""
        waiting = [goal]
        while waiting:
            equation = waiting[-1]
            moves = [_direct(move) for move in equation.steps]
            if needed := [used for used, _, _ in moves if used.premise is None and used not in self._numbers]:
                waiting += needed
            elif waiting.pop() not in self._numbers:
                fresh = {
                    variable: self._signature.variable(equation.types[variable])
                    for variable in variables_of(equation.terms)
                }
                chain = self._prover.thaw(instance(term, fresh) for term in equation.terms)
                steps = []
                for used, forward, path in moves:
                    rule = self._numbers[used] if used.premise is None else used.premise
                    ports = tuple(position - 1 for position in path)
                    steps.append(Step(rule, forward, ports))
                self._numbers[equation] = len(self._prover.premises) + len(self.lemmas)
                self.lemmas.append(Lemma(self._signature.diagram(chain), tuple(steps)))
        return self._numbers[goal]

    def premises_used(self) -> list[Equal]:
        used = {step.rule for lemma in self.lemmas for step in lemma.steps}
        return [premise for number, premise in enumerate(self._prover.premises) if number in used]


def _direct(move: Move) -> Move:
    """The move with each lemma of one step, which adds nothing, replaced by that step."""
    equation, forward, path = move
    while len(equation.steps) == 1:
        equation, inner_forward, inner_path = equation.steps[0]
        forward, path = forward == inner_forward, path + inner_path
    return equation, forward, path
