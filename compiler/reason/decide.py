"""Settles a claim, by turns looking for a proof and for a countermodel."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from lossloom.compiler.diagnostics import listed
from lossloom.compiler.graph.diagram import Diagram, Key, Kind
from lossloom.compiler.graph.substitute import fill
from lossloom.compiler.graph.task import Equation, Property, Refinement, Task
from lossloom.compiler.reason.adversaries import without_adversaries
from lossloom.compiler.reason.attempt import Attempt, Checked
from lossloom.compiler.reason.checker import InvalidProof
from lossloom.compiler.reason.countermodel import Countermodel
from lossloom.compiler.reason.refute import Refuter
from lossloom.compiler.reason.statements import Statement, Unsupported
from lossloom.compiler.reason.terms import parts_of
from lossloom.compiler.reason.theory import Theory, theory_of
from lossloom.compiler.reason.universe import terms_of
from lossloom.compiler.reason.witnesses import LARGEST_WITNESS, find_witnesses

Claim = Equation | Refinement
# Each round: more steps of the proof search, with the share of the time by which they must end. Then countermodels
# up to a size, with theirs.
_ROUNDS = ((12, 0.05, 2, 0.1), (40, 0.15, 3, 0.3), (150, 0.4, 4, 0.55), (10**9, 0.85, 5, 1.0), (10**9, 1.0, 8, 1.0))
_QUICK_STEPS, _QUICK_SECONDS = 150, 0.5


@dataclass(frozen=True)
class Proved:
    proofs: tuple[Checked, ...]
    witnesses: Mapping[str, Diagram] = field(default_factory=dict)


@dataclass(frozen=True)
class Refuted:
    countermodel: Countermodel
    hint: str = ""


@dataclass(frozen=True)
class Unknown:
    reason: str
    hint: str = ""


Verdict = Proved | Refuted | Unknown


@dataclass
class _Goals:
    """The `exact` ones fail only where the claim does. `blocked` says why `all` are not enough to prove it."""

    all: list[Statement] = field(default_factory=list)
    exact: list[Statement] = field(default_factory=list)
    blocked: str = ""


def decide(task: Task, claim: Claim, seconds: float) -> Verdict:
    start = time.monotonic()
    try:
        verdict = _decide(task, claim, seconds, may_refute=True)
    except (Unsupported, InvalidProof) as reason:
        return Unknown(f"the checker rejected the proof: {reason}" if isinstance(reason, InvalidProof) else str(reason))
    except RecursionError:
        return Unknown("the search met its bound on the depth of diagrams")
    if isinstance(verdict, Proved) or getattr(verdict, "reason", "").startswith("the premises contradict"):
        return verdict
    for assumption in _helpful(task):
        left = min(_QUICK_SECONDS, start + 1.25 * seconds - time.monotonic())
        if left > 0 and is_provable(replace(task, assumptions=(*task.assumptions, assumption)), claim, left):
            return replace(verdict, hint=assumption.name)
    return verdict


def is_provable(task: Task, claim: Claim, seconds: float) -> bool:
    try:
        return isinstance(_decide(task, claim, seconds, may_refute=False), Proved)
    except (Unsupported, InvalidProof, RecursionError):
        return False


def _helpful(task: Task) -> Iterator[Property]:
    """The single assumptions that might be missing. To cover several wires at once would make any label meaningless."""
    for box in task.mentions.values():
        half = len(box.dom) // 2
        if box.role is Kind.SOURCE and len(box.cod) == 1:
            yield Property(f"covers({box.name})", "covers", Diagram.of(box), task.span)
        elif half and box.dom[:half] == box.dom[half:] and len(box.cod) == 1 and box.cod[0].scalar and not box.random:
            yield Property(f"positive({box.name})", "positive", Diagram.of(box), task.span)


def _goals(task: Task, claim: Claim, theory: Theory) -> _Goals:
    goals = _Goals()
    equations: Sequence[Equation] = [claim] if isinstance(claim, Equation) else []
    if isinstance(claim, Refinement):
        task = claim.goal
        equations, games, unread = without_adversaries(task, task.minimised, claim.excluding, theory.translator)
        goals.blocked = "; ".join(unread)
        goals.all += games
        goals.exact += games
    for equation in equations:
        try:
            statements, is_exact = theory.translator.read(task, equation)
        except Unsupported as reason:
            goals.blocked = f"`{equation.name}` can't be proved: {reason}"
        else:
            goals.all += statements
            goals.exact += statements if is_exact else []
    return goals


def _decide(task: Task, claim: Claim, seconds: float, may_refute: bool) -> Verdict:
    start = time.monotonic()
    theory = theory_of(task, excluding=claim.excluding if isinstance(claim, Refinement) else ())
    goals, holes = _goals(task, claim, theory), claim.goal.holes if isinstance(claim, Refinement) else ()
    keys = {hole.key for hole in holes}

    def is_open(goal: Statement) -> bool:
        return any((box := theory.signature.box_of(part)) and box.key in keys for part in parts_of(terms_of(goal)))

    attempt, has_holes = Attempt(theory, goals.all, start + seconds), any(map(is_open, goals.all))
    # A goal that mentions no open hole fails whatever fills them.
    refuter = Refuter(theory, [goal for goal in goals.exact if may_refute and not is_open(goal)])
    found: Mapping[str, Diagram] = {}
    if attempt.can_contradict or has_holes:
        attempt.search((), _QUICK_STEPS, start + seconds / 4)
    for steps, search_until, size, refute_until in _ROUNDS if may_refute else ((_QUICK_STEPS, 1.0, 0, 0.0),):
        witnesses: Mapping[Key, Diagram] | None = {}
        if has_holes:
            witnesses = find_witnesses(theory, holes, goals.all, attempt.holds, start + search_until * seconds)
        if names := attempt.contradiction():
            break
        if witnesses and isinstance(claim, Refinement):
            bodies = {
                path: replace(body, diagram=fill(body.diagram, witnesses)) for path, body in claim.goal.bodies.items()
            }
            goals, has_holes = _goals(task, replace(claim, goal=replace(claim.goal, bodies=bodies)), theory), False
            found = {name.rpartition(".")[2]: diagram for (_, name), diagram in witnesses.items()}
        is_proved = (
            attempt.search(() if has_holes else goals.all, steps, start + search_until * seconds) and not has_holes
        )
        if names := attempt.contradiction():
            break
        if is_proved and not goals.blocked:
            return Proved(tuple(map(attempt.checked, goals.all)), found)
        if model := refuter.search(size, start + refute_until * seconds, attempt.holds):
            return Refuted(model)
    if names:
        return Unknown(f"the premises contradict each other: {listed(names)}")
    no_witness = f"no filling of the open holes with up to {LARGEST_WITNESS} boxes was found to work"
    unproved = goals.blocked or (no_witness if has_holes else attempt.limit_met(start + seconds))
    return Unknown("; ".join(dict.fromkeys([unproved, *theory.omitted[:1], *filter(None, [refuter.limit_met])])))
