"""Optimal refinement (definitions 3.8 to 3.10): drops the laws of excluded learners, and reads each GAN as `~~`."""

from collections.abc import Collection, Iterable

from lossloom.compiler.diagnostics import listed
from lossloom.compiler.graph.diagram import Key
from lossloom.compiler.graph.task import Law, Task, trainable
from lossloom.compiler.reason.statements import Alike, Unsupported
from lossloom.compiler.reason.terms import Terms, parts_of
from lossloom.compiler.reason.translate import Translator


def without_adversaries(
    task: Task, laws: Iterable[Law], excluding: Collection[Key], translator: Translator, are_goals: bool = False
) -> tuple[list[Law], list[Alike]]:
    """The laws that mention no excluded learner, and `fake ~~ real` for each GAN among the others."""
    kept: list[Law] = []
    scores: dict[Key, dict[str, list[tuple[Law, Terms]]]] = {}
    for law in laws:
        diagrams = filter(None, (task.bodies[law.path].diagram.cone(sum(task.sides(law), ())), law.divergence))
        mentioned = sorted({key for diagram in diagrams for key in diagram.mentions if key in excluding})
        if len(mentioned) > 1:
            names = listed(name for _, name in mentioned)
            raise Unsupported(f"`{law.name}` mentions two excluded learners, {names}, which definition 3.8 forbids")
        if not mentioned:
            kept.append(law)
        elif score := _score(task, law, mentioned[0], translator):
            scores.setdefault(mentioned[0], {}).setdefault(score[0], []).append((law, score[1]))
    games = []
    for (_, judge), roles in scores.items():
        if all(len(roles.get(role, ())) == 1 for role in ("real", "fake", "fooling")) and len(roles) == 3:
            (_, real), (_, fake), (law, fooling) = (roles[role][0] for role in ("real", "fake", "fooling"))
            if translator.signature.diagram(fake) == translator.signature.diagram(fooling):
                games.append(translator.alike(law.path or f"the GAN of {judge}", fake, real))
                continue
        # A judge that sees several kinds of fake says nothing of each, and such a goal must not pass for nothing.
        if are_goals and "fooling" in roles:
            raise Unsupported(f"the laws of `{judge}` don't form one GAN")
    return kept, games


def _score(task: Task, law: Law, judge: Key, translator: Translator) -> tuple[str, Terms] | None:
    """The part that a law `judge(x) ~ 0` or `judge(x) ~ 1` plays, and its `x`."""
    left, right = translator.sides(task, law)
    if law.sign != "~" or len(left) != 1 or law.weight < 0:
        return None
    for verdict, label in ((left[0], right[0]), (right[0], left[0])):
        box, value = translator.signature.box_of(verdict), translator.value_of(label)
        inner = (translator.signature.box_of(part) for part in parts_of(verdict[1:] if box else ()))
        if box and box.key == judge and value in (0, 1) and not any(other and other.key == judge for other in inner):
            trains_judge = law.trains is None or judge in trainable(law.trains)
            return ("real" if value else "fake") if trains_judge else "fooling" if value else "other", verdict[1:]
    return None
