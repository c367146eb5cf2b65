"""Optimal refinement (definitions 3.8 to 3.10): drops the laws of excluded learners, and reads each GAN as `~~`."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from lossloom.compiler.diagnostics import listed
from lossloom.compiler.graph.diagram import Box, BoxKey, Diagram, Kind
from lossloom.compiler.graph.substitute import expand
from lossloom.compiler.graph.task import Law, Task, trainable
from lossloom.compiler.reason.objective import Demands
from lossloom.compiler.reason.statements import Alike, Unsupported
from lossloom.compiler.reason.terms import Terms
from lossloom.compiler.reason.translate import Translator

_LOSSLESS = {(Kind.BUILTIN, name) for name in ("concat", "convert")}


class _Score(NamedTuple):
    """A law `judge(shown) ~ label`."""

    judge: Box
    shown: Terms
    label: object


def without_adversaries(
    task: Task, demands: Demands, excluding: Collection[BoxKey], translator: Translator
) -> tuple[list[Law], list[Alike], list[str]]:
    """The laws that mention no excluded learner, `fake ~~ real` for each GAN, and a reason for each other game."""
    kept: list[Law] = []
    dropped: dict[BoxKey, list[Law]] = {}
    for law in demands.laws:
        mentioned = sorted(_mentions(task, law).intersection(excluding))
        if len(mentioned) > 1:
            names = listed(name for _, name in mentioned)
            raise Unsupported(f"`{law.name}` mentions two excluded learners, {names}, which definition 3.8 forbids")
        if mentioned:
            dropped.setdefault(mentioned[0], []).append(law)
        else:
            kept.append(law)
    gans, unread = [], []
    for judge, judges_laws in dropped.items():
        judging = [law for law in judges_laws if law.trains is None or judge in law.trains]
        fooling = [law for law in judges_laws if law not in judging]
        judged = {key for law in judging for key in trainable(_mentions(task, law))}
        is_played = all(law in demands.needed for law in judges_laws)
        busy = {key for law in kept for key in _mentions(task, law)}
        if is_played and (gan := _gan(task, judge, judging, fooling, busy, translator)):
            gans.append(gan)
        elif any(judged.intersection(law.trains or ()) for law in fooling):
            unread.append(f"the laws of `{judge[1]}` are a game, but not one GAN")
    return kept, gans, unread


def _mentions(task: Task, law: Law) -> set[BoxKey]:
    return {key for diagram in task.diagrams(law) for key in diagram.mentions}


def _gan(
    task: Task,
    judge: BoxKey,
    judging: Sequence[Law],
    fooling: Sequence[Law],
    busy: Collection[BoxKey],
    translator: Translator,
) -> Alike | None:
    """`fake ~~ real`, if a judge's laws make one GAN.

    The judge is the box that was written, such as a filled hole, or else the learner at the end of it.
    `busy` are the boxes that laws outside the game mention.
    """
    if len(judging) != 2 or len(fooling) != 1:
        return None
    for unfolded in (False, True):
        scores = [score for law in (*fooling, *judging) if (score := _score(task, law, judge, translator, unfolded))]
        if len(scores) == 3 and len({score.judge for score in scores}) == 1:
            wanted = scores[0]
            fake, real = sorted(scores[1:], key=lambda score: score.label == wanted.label)
            is_same_fake = translator.signature.diagram(fake.shown) == translator.signature.diagram(wanted.shown)
            is_free = _is_free(wanted.judge, judging, busy)
            if is_same_fake and is_free and fake.label != real.label == wanted.label:
                return translator.alike(fooling[0].path or f"the GAN of {judge[1]}", fake.shown, real.shown)
    return None


def _is_free(judge: Box, judging: Sequence[Law], busy: Collection[BoxKey]) -> bool:
    """Whether the judge can become any function.

    A part that is fixed, or has other work, may hide what tells fakes apart.
    """
    parts = {node.box.key for node in expand(Diagram.of(judge)).nodes} - _LOSSLESS
    is_trained = all(law.trains is None or parts <= law.trains for law in judging)
    return parts == trainable(parts) and is_trained and parts.isdisjoint(busy)


def _score(task: Task, law: Law, judge: BoxKey, translator: Translator, unfolded: bool) -> _Score | None:
    body = task.bodies[law.path]
    written = replace(body, diagram=body.folded or body.diagram)
    left, right = written.wires("left", law.label), written.wires("right", law.label)
    if law.sign != "~" or len(left) != 1 or not translator.is_exact(task, law):
        return None
    sides = written.diagram.cone(left + right)
    sides = expand(sides) if unfolded else sides
    for verdict, other in (sides.outputs, sides.outputs[::-1]):
        node = next((node for node in sides.nodes if node.outputs == (verdict,)), None)
        if node and judge in Diagram.of(node.box).mentions and judge not in sides.cone(node.inputs).mentions:
            label = translator.signature.value_of(translator.terms(sides.cone([other]))[0])
            if label in (0, 1):
                return _Score(node.box, translator.terms(sides.cone(node.inputs)), label)
    return None
