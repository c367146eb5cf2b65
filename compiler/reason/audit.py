"""Looks for weaknesses in a task before it is trained, as in appendix B of the pattern-language paper."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations

from lossloom.compiler.explain.training import law_gradients
from lossloom.compiler.graph.diagram import Box, Diagram, Kind, Node
from lossloom.compiler.graph.substitute import expand, substitute
from lossloom.compiler.graph.task import Body, Law, Task, trainable
from lossloom.compiler.reason.attempt import Attempt
from lossloom.compiler.reason.objective import Demands, demands_of
from lossloom.compiler.reason.statements import Unsupported
from lossloom.compiler.reason.theory import AXIOMS, Theory, theory_of
from lossloom.compiler.reason.translate import Translator

_STEPS = 200
_MAX_INPUTS = 4


@dataclass(frozen=True)
class Cheat:
    """A trivial box that meets laws.

    `passes` are the inputs that the box returns, or None if it is constant. The laws are those that call it.
    """

    box: Box
    passes: tuple[int, ...] | None
    meets: tuple[str, ...]
    fails: tuple[str, ...]


@dataclass(frozen=True)
class Audit:
    """The findings of an audit of a task.

    `implied` has each redundant law with the premises that give it. `skipped` laws give no premise.
    """

    implied: dict[str, list[str]]
    conflicts: list[list[str]]
    cheats: list[Cheat]
    skipped: list[str]


def audit(task: Task, seconds: float) -> Audit:
    """Looks for redundant laws, and for trivial boxes that meet the laws. `seconds` bounds each of its questions."""
    demands, implied = demands_of(task), {}
    for law in demands.laws:
        others = [other for other in demands.needed if other is not law]
        if law not in demands.opposed and (used := _follows(task, others, task, law, seconds)) is not None:
            implied[law.name] = used
    translator = Translator.of(task)[0]
    skipped = [law.name for law in task.minimised if law not in demands.needed or not translator.is_exact(task, law)]
    return Audit(implied, _conflicts(task, demands.needed, seconds), list(_cheats(task, demands, seconds)), skipped)


def _theory(task: Task, needed: Sequence[Law]) -> Theory:
    """The premises that some of the objective's needed laws give."""
    return theory_of(task, Demands(laws=tuple(needed), needed=tuple(needed)))


def _follows(task: Task, premises: Sequence[Law], goal_task: Task, goal: Law, seconds: float) -> list[str] | None:
    """The premises that a checked proof uses, if there is one and they are not contradictory."""
    deadline, theory = time.monotonic() + seconds, _theory(task, premises)
    try:
        statements = theory.translator.read(goal_task, goal).statements
    except Unsupported:
        return None
    attempt = Attempt(theory, statements, deadline)
    if not attempt.search(statements, _STEPS, deadline):
        return None
    used: list[str] = []
    for checked in map(attempt.checked, statements):
        rules, facts = checked.premises.rules, checked.premises.facts
        used += [
            rules[step.rule].name for lemma in checked.proof.lemmas for step in lemma.steps if step.rule < len(rules)
        ]
        used += [
            facts[lemma.source].name
            for lemma in checked.proof.derived
            if lemma.source is not None and lemma.source < len(facts)
        ]
    # What rests on a contradiction is no finding: keep to the laws that the proof needs, and test those.
    needed = [law for law in premises if any(law.name in name.split(" and ") for name in used)]
    if _contradiction(task, needed, seconds):
        return None
    return [name for name in dict.fromkeys(used) if name not in AXIOMS]


def _contradiction(task: Task, laws: Sequence[Law], seconds: float) -> list[str]:
    deadline = time.monotonic() + seconds
    attempt = Attempt(_theory(task, laws), (), deadline)
    if attempt.can_contradict:
        attempt.search((), _STEPS, deadline)
    return attempt.contradiction()


def _conflicts(task: Task, laws: Sequence[Law], seconds: float) -> list[list[str]]:
    """Laws that can't all hold, and that pull on one learner. With separate `trains` they would be a game."""
    gradients = law_gradients(task)
    learners = dict.fromkeys(name for gradient in gradients.values() for name in gradient.trains)
    groups = dict.fromkeys(tuple(law for law in laws if name in gradients[law.name].trains) for name in learners)
    conflicts = list(dict.fromkeys(filter(None, (frozenset(_contradiction(task, group, seconds)) for group in groups))))
    return [sorted(names) for names in conflicts if not any(other < names for other in conflicts)]


def _cheats(task: Task, demands: Demands, seconds: float) -> Iterator[Cheat]:
    """It tries each learner, `def` and filled hole that a law calls. Two that are the same diagram are one."""
    folded = _with_diagrams(task, lambda body: body.folded or body.diagram)
    called = (node.box for law in demands.laws for node in folded.cone(law).nodes)
    boxes: dict[Diagram, Box] = {}
    for box in called:
        if box.dom and box.role in (Kind.LEARNER, Kind.DEF) and trainable(Diagram.of(box).mentions):
            boxes.setdefault(expand(Diagram.of(box)), box)
    for meaning, box in boxes.items():
        for passes, stand_in in _stand_ins(box):
            cheated = _with_diagrams(folded, partial(_cheated, meaning, stand_in))
            changed = [law for law in demands.laws if cheated.cone(law) != expand(task.cone(law))]
            others = [law for law in demands.needed if law not in changed]
            wanted = [law for law in changed if law not in demands.opposed]
            meets = tuple(law.name for law in wanted if _follows(task, others, cheated, law, seconds) is not None)
            if meets:
                yield Cheat(box, passes, meets, tuple(law.name for law in changed if law.name not in meets))


def _with_diagrams(task: Task, diagram: Callable[[Body], Diagram]) -> Task:
    return replace(task, bodies={path: replace(body, diagram=diagram(body)) for path, body in task.bodies.items()})


def _cheated(meaning: Diagram, stand_in: Diagram, body: Body) -> Diagram:
    def rule(node: Node) -> Diagram | None:
        fits = (node.box.dom, node.box.cod) == (meaning.dom, meaning.cod)
        return stand_in if fits and expand(Diagram.of(node.box)) == meaning else node.box.body

    return substitute(body.diagram, rule, repeat=True)


def _stand_ins(box: Box) -> Iterator[tuple[tuple[int, ...] | None, Diagram]]:
    for passes in permutations(range(len(box.dom)), len(box.cod)) if len(box.dom) <= _MAX_INPUTS else ():
        if tuple(box.dom[wire] for wire in passes) == box.cod:
            yield passes, Diagram(box.dom, (), passes)
    constant = Box(Kind.PROCESS, f"the value of {box.name}", (), box.cod)
    yield None, Diagram.discard(box.dom).compose(Diagram.of(constant))
