"""Decides a claim, by alternating between a proof search and a countermodel search."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from lossloom.compiler.diagnostics import listed
from lossloom.compiler.graph.diagram import BoxKey, Diagram
from lossloom.compiler.graph.substitute import fill
from lossloom.compiler.graph.task import Equation, Refinement, Task
from lossloom.compiler.reason.adversaries import without_adversaries
from lossloom.compiler.reason.attempt import Attempt, Checked
from lossloom.compiler.reason.checker import InvalidProof
from lossloom.compiler.reason.countermodel import Countermodel
from lossloom.compiler.reason.hints import Hint, possible_hints
from lossloom.compiler.reason.objective import demands_of
from lossloom.compiler.reason.refute import Refuter
from lossloom.compiler.reason.statements import Statement, Unsupported
from lossloom.compiler.reason.terms import parts_of
from lossloom.compiler.reason.theory import Theory, theory_of
from lossloom.compiler.reason.translate import Translator
from lossloom.compiler.reason.universe import terms_of
from lossloom.compiler.reason.witnesses import LARGEST_WITNESS, find_witnesses

Claim = Equation | Refinement
# Each round is (proof steps, their deadline, largest countermodel, its deadline). A deadline is a share of the time.
_ROUNDS = ((12, 0.05, 2, 0.1), (40, 0.15, 3, 0.3), (150, 0.4, 4, 0.55), (10**9, 0.85, 5, 1.0), (10**9, 1.0, 8, 1.0))
_QUICK_STEPS, _QUICK_SECONDS = 150, 0.5


@dataclass(frozen=True)
class Proved:
    """The verdict that a claim follows, with its checked proofs.

    `tables` are the sources that it takes to have no missing cells.
    """

    proofs: tuple[Checked, ...]
    witnesses: Mapping[str, Diagram] = field(default_factory=dict)
    tables: tuple[str, ...] = ()


@dataclass(frozen=True)
class Refuted:
    countermodel: Countermodel
    hint: Hint | None = None


@dataclass(frozen=True)
class Unknown:
    reason: str
    hint: Hint | None = None


Verdict = Proved | Refuted | Unknown


@dataclass
class _Goals:
    """The statements to prove for a claim.

    A countermodel to an `exact` one refutes the claim. `blocked` is the reason, if any, why proving `all` isn't enough.
    """

    all: list[Statement] = field(default_factory=list)
    exact: list[Statement] = field(default_factory=list)
    blocked: str = ""

    def add(self, translator: Translator, task: Task, equation: Equation, is_needed: bool = True) -> None:
        try:
            reading = translator.read(task, equation)
        except Unsupported as reason:
            self.blocked = f"`{equation.name}` can't be proved: {reason}"
            return
        self.all += reading.statements
        if is_needed and not reading.caveat:
            self.exact += reading.statements


def decide(task: Task, claim: Claim, seconds: float) -> Verdict:
    """The verdict on a claim. If it isn't proved, the verdict may hint at an assumption that would prove it."""
    start = time.monotonic()
    try:
        verdict = _decide(task, claim, seconds, may_refute=True)
    except InvalidProof as reason:
        return Unknown(f"the checker rejected the proof: {reason}")
    except Unsupported as reason:
        return Unknown(str(reason))
    except RecursionError:
        return Unknown("the search met its bound on the depth of diagrams")
    if isinstance(verdict, Proved) or getattr(verdict, "reason", "").startswith("the premises contradict"):
        return verdict
    for hint in possible_hints(task):
        seconds_left = min(_QUICK_SECONDS, start + 1.25 * seconds - time.monotonic())
        with_hint = replace(task, assumptions=(*task.assumptions, hint.assumption))
        if seconds_left > 0 and is_provable(with_hint, claim, seconds_left):
            return replace(verdict, hint=hint)
    return verdict


def is_provable(task: Task, claim: Claim, seconds: float) -> bool:
    try:
        return isinstance(_decide(task, claim, seconds, may_refute=False), Proved)
    except (Unsupported, InvalidProof, RecursionError):
        return False


def _goals(task: Task, claim: Claim, theory: Theory) -> _Goals:
    translator = theory.translator
    if isinstance(claim, Equation):
        goals = _Goals()
        goals.add(translator, task, claim)
        return goals
    demands = demands_of(claim.goal)
    laws, games, unread = without_adversaries(claim.goal, demands, claim.excluding, translator)
    goals = _Goals(list(games), list(games), "; ".join(unread))
    for law in laws:
        if law in demands.opposed:
            goals.blocked = f"`{law.name}` can't be proved: {demands.caveat(law)}"
        else:
            goals.add(translator, claim.goal, law, is_needed=law in demands.needed)
    return goals


def _decide(task: Task, claim: Claim, seconds: float, may_refute: bool) -> Verdict:
    start = time.monotonic()
    theory = theory_of(task, demands_of(task), claim.excluding if isinstance(claim, Refinement) else ())
    goals = _goals(task, claim, theory)
    holes = claim.goal.holes if isinstance(claim, Refinement) else ()
    keys = {hole.key for hole in holes}

    def mentions_hole(goal: Statement) -> bool:
        return any((box := theory.signature.box_of(part)) and box.key in keys for part in parts_of(terms_of(goal)))

    attempt = Attempt(theory, goals.all, start + seconds)
    has_holes = any(map(mentions_hole, goals.all))
    # A goal that mentions no open hole fails whatever fills them.
    refuter = Refuter(theory, [goal for goal in goals.exact if may_refute and not mentions_hole(goal)])
    by_hole: Mapping[str, Diagram] = {}
    if attempt.can_contradict or has_holes:
        attempt.search((), _QUICK_STEPS, start + seconds / 4)
    rounds = _ROUNDS if may_refute else ((_QUICK_STEPS, 1.0, 0, 0.0),)
    for steps, search_until, size, refute_until in rounds:
        search_deadline = start + search_until * seconds
        witnesses: Mapping[BoxKey, Diagram] | None = {}
        if has_holes:
            witnesses = find_witnesses(theory, holes, goals.all, attempt.holds, search_deadline)
        if contradictory := attempt.contradiction():
            break
        if witnesses and isinstance(claim, Refinement):
            bodies = {
                path: replace(body, diagram=fill(body.diagram, witnesses)) for path, body in claim.goal.bodies.items()
            }
            filled = replace(claim, goal=replace(claim.goal, bodies=bodies))
            goals = _goals(task, filled, theory)
            has_holes = False
            by_hole = {name.rpartition(".")[2]: diagram for (_, name), diagram in witnesses.items()}
        succeeded = attempt.search(() if has_holes else goals.all, steps, search_deadline)
        is_proved = succeeded and not has_holes
        if contradictory := attempt.contradiction():
            break
        if is_proved and not goals.blocked:
            return Proved(tuple(map(attempt.checked, goals.all)), by_hole, tuple(theory.tables()))
        if model := refuter.search(size, start + refute_until * seconds, attempt.holds):
            return Refuted(model)
    if contradictory:
        return Unknown(f"the premises contradict each other: {listed(contradictory)}")
    no_witness = f"no filling of the open holes with up to {LARGEST_WITNESS} boxes was found to work"
    unproved = goals.blocked or (no_witness if has_holes else attempt.limit_met(start + seconds))
    reasons = [unproved, *theory.omitted[:1]]
    if refuter.limit_met:
        reasons.append(refuter.limit_met)
    return Unknown("; ".join(dict.fromkeys(reasons)))
