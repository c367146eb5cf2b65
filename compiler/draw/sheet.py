"""What a picture holds: rows of figures with the signs between them, before any layout."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from lossloom.compiler.draw.figure import Figure, figure_of, short
from lossloom.compiler.explain.formulas import divergence_of
from lossloom.compiler.explain.notation import Notation, Term
from lossloom.compiler.explain.terms import as_read, spell
from lossloom.compiler.explain.training import LawGradient, law_gradients
from lossloom.compiler.graph.diagram import Box, Diagram, Kind, Selection
from lossloom.compiler.graph.program import Stage
from lossloom.compiler.graph.substitute import expand
from lossloom.compiler.graph.task import Equation, Law, Task
from lossloom.compiler.types import Type, Types


@dataclass(frozen=True)
class Sign:
    """A harpoon points away from each side that it `moves`. With neither, it is an equals sign."""

    moves: tuple[bool, bool] = (False, False)
    above: tuple[str, ...] = ()
    below: tuple[str, ...] = ()


@dataclass(frozen=True)
class Row:
    """One row of a drawing: two figures with a sign between them.

    With no right side but a sign, the left side is minimised.
    """

    title: str
    left: Figure
    sign: Sign | None = None
    right: Figure | None = None

    @property
    def figures(self) -> list[Figure]:
        return [self.left, self.right] if self.right else [self.left]


@dataclass(frozen=True)
class Drawing:
    title: str
    rows: tuple[Row, ...]

    @property
    def types(self) -> list[Type]:
        glyphs = (glyph for row in self.rows for figure in row.figures for glyph in figure.glyphs)
        return list(dict.fromkeys(wire for glyph in glyphs for wire in glyph.outputs))


def sheet_of(subject: Task | Diagram, opened: bool = False) -> Drawing:
    if isinstance(subject, Task):
        return task_sheet(subject, equations(subject).values(), None, opened)
    if len(subject.nodes) == 1 and subject == Diagram.of(box := subject.nodes[0].box):
        return box_sheet(box, opened)
    return Drawing("diagram", (Row("", figure_of(expand(subject) if opened else subject)),))


def box_sheet(box: Box, opened: bool) -> Drawing:
    """A `def` beside its definition, a `where` source beside its conditions, and any other box alone."""
    title, alone = short(box.name), figure_of(Diagram.of(box))
    if box.body:
        return Drawing(title, (Row(title, alone, Sign(), figure_of(expand(box.body) if opened else box.body)),))
    if isinstance(box.spec, Selection):
        candidates, width, count = box.spec.candidates, len(box.cod), box.spec.conditions
        kept, left, right = (
            candidates.outputs[start:end] for start, end in ((0, width), (width, width + count), (width + count, None))
        )
        kept_figure, *sides = _sides(candidates, {}, [kept, left, right])
        conditions = (Row("where", sides[0], Sign(), sides[1]),) if count else ()
        return Drawing(title, (Row(title, alone, Sign(), kept_figure), *conditions))
    return Drawing(title, (Row(title, alone),))


def equations(task: Task) -> dict[str, Equation]:
    facts = (fact for fact in (*task.assumptions, *task.claims) if isinstance(fact, Equation))
    return {**task.laws, **{fact.name: fact for fact in facts}}


def task_sheet(task: Task, shown: Iterable[Equation], stage: Stage | None, opened: bool) -> Drawing:
    bodies = {
        path: replace(body, diagram=expand(body.diagram)) if opened else body for path, body in task.bodies.items()
    }
    gradients, rows = law_gradients(task, stage), []
    for equation in shown:
        body = bodies[equation.path]
        left, right = (body.wires(side, equation.label) for side in ("left", "right"))
        if isinstance(equation, Law):
            sign = _harpoon(task, equation, gradients[equation.name], tuple(body.diagram.types[wire] for wire in left))
        else:
            sign = Sign(above=("claimed" if equation in task.claims else "assumed",))
        if equation.sign == "~~":
            sign = replace(sign, below=("in distribution", *sign.below))
        figures = _sides(body.diagram, body.names, [left, right])
        rows.append(Row(short(equation.name), figures[0], sign, None if equation.sign == "minimize" else figures[1]))
    return Drawing(short(task.name), tuple(rows))


def _sides(whole: Diagram, names: Mapping[int, str], sides: Sequence[tuple[int, ...]]) -> list[Figure]:
    """Both sides show the samples that they read. Different samples of one box get primes."""
    counts: Counter[str] = Counter()
    marks = {}
    for node in sorted(whole.ancestors(sum(sides, ())), key=lambda node: node.outputs):
        if node.box.random and node.box.kind is not Kind.FORALL:
            count = counts[node.box.name]
            marks[node.outputs[0]] = "'" * count if count < 3 else f" #{count + 1}"
            counts[node.box.name] += 1

    def figure(wires: tuple[int, ...]) -> Figure:
        diagram, moved = whole.extract(wires)

        def carried(labels: Mapping[int, str]) -> dict[int, str]:
            return {new: labels[old] for old, new in moved.items() if old in labels}

        free = {wire: node.box.name for wire, node in diagram.producers.items() if node.box.kind is Kind.FORALL}
        return figure_of(diagram, free | carried(names), carried(marks))

    return list(map(figure, sides))


def _harpoon(task: Task, law: Law, gradient: LawGradient, types: Types) -> Sign:
    below = []
    if (
        law.sign != "minimize"
        and types
        and (law.divergence or law.sign == "~~" or all(wire.concrete for wire in types))
    ):
        sides = task.sides(law)[:: -1 if gradient.left_is_target else 1]
        cone = task.bodies[law.path].diagram.cone(sum(sides, ()))
        divergence = divergence_of(law, types)
        whole = cone.compose(divergence)
        calls = zip(divergence.nodes, whole.nodes[len(cone.nodes) :], strict=True)
        renamed = replace(divergence, nodes=tuple(replace(node, box=as_read(whole, placed)) for node, placed in calls))
        is_record = not law.divergence and law.sign == "~" and any(wire.fields for wire in types)
        below.append("field by field" if is_record else short(spell(renamed, {}, _Brief()).outputs[0].text))
    if law.reduce == "sum":
        below.append("summed")
    if law.weight not in (0, 1):
        below.append(f"weight {law.weight:g}")
    if task.row_weight(law):
        below.append("rows weighted")
    if not gradient.trains:
        return Sign(above=("watched" if law.name not in task.minimised_names else "frozen",), below=tuple(below))
    return Sign(
        gradient.moves if any(gradient.moves) else (True, True), tuple(map(short, gradient.trains)), tuple(below)
    )


class _Brief(Notation):
    """Leaves out the arguments of calls, so that a divergence reads `MSE + 0.5 · DSSIM`."""

    def call(self, name: str, arguments: Sequence[object], separator: str = "") -> Term:
        return self.word(name)
