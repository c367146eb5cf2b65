"""A task's objective and laws as conventional formulas."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

from lossloom.compiler.explain.notation import Notation, Term
from lossloom.compiler.explain.terms import as_read, spell
from lossloom.compiler.graph.diagram import Box, Builder, Diagram, Selection
from lossloom.compiler.graph.task import Formula, Law, Task
from lossloom.compiler.types import REAL, Types
from lossloom.compiler.words import default_divergence

_MINUS_ONE = Formula("number", value=-1)


@dataclass(frozen=True)
class LawFormula:
    """One law, written as a formula.

    `value` is an expectation over `draws`, and `steps` define the names in it. `uses` are its built-in boxes.
    """

    value: Term
    draws: list[str]
    steps: list[str]
    uses: list[Box]


def divergence_of(law: Law, types: Types) -> Diagram:
    return law.divergence or default_divergence(law.sign, types)


def law_formula(task: Task, law: Law, left_is_target: bool, notation: Notation) -> LawFormula:
    body = task.bodies[law.path]
    left, right = task.sides(law)
    model_first = right + left if left_is_target else left + right
    sides, moved = body.diagram.extract(model_first + task.row_weight(law))
    builder = Builder(())
    wires = builder.splice(sides, ())
    wires, weight = wires[: len(left + right)], wires[len(left + right) :]
    if right:
        wires = builder.splice(divergence_of(law, sides.cod[: len(left)]), wires)
    whole = builder.finish(wires + weight)
    names = {moved[wire]: name for wire, name in body.names.items() if wire in moved}
    spelling = spell(whole, names, notation)
    term = spelling.outputs[0] if spelling.outputs else notation.number(0)
    if not right and whole.cod[: len(wires)] != (REAL,):
        term = notation.call(law.reduce, spelling.outputs[: len(wires)])
    if weight:
        term = notation.binary("*", spelling.outputs[-1], term)
    uses = [as_read(whole, node) for node in whole.nodes]
    return LawFormula(notation.expectation(term), spelling.draws, spelling.steps, uses)


def objective_terms(task: Task, notation: Notation) -> list[Term]:
    """The terms whose sum is the objective, in written order."""

    def term(formula: Formula) -> Term:
        match formula.head:
            case "number":
                return notation.number(float(formula.value))
            case "law":
                law = task.laws[str(formula.value)]
                if not law.weight:
                    return notation.number(0)
                if law.weight == 1:
                    return notation.loss(law.name)
                return notation.binary("*", notation.number(law.weight), notation.loss(law.name))
            case "step" | "const":
                return notation.word(str(formula.value or formula.head))
            case "power":
                return notation.power(*map(term, formula.arguments))
            case "sum" | "product":
                parts = list(addends(formula)) if formula.head == "sum" else formula.arguments
                first = term(parts[0]) if parts else notation.number(0)
                return reduce(lambda so_far, part: joined(formula.head, so_far, part), parts[1:], first)
        return notation.call(formula.head, list(map(term, formula.arguments)))

    def joined(head: str, so_far: Term, part: Formula) -> Term:
        """Appends `part` to a sum or a product, writing `a + b * -1` as `a - b`, and `a * b ** -1` as `a / b`."""
        sign, inverse, inverse_head = ("+", "-", "product") if head == "sum" else ("*", "/", "power")
        if part.head == inverse_head and part.arguments[1:] == (_MINUS_ONE,):
            return notation.binary(inverse, so_far, term(part.arguments[0]))
        return notation.binary(sign, so_far, term(part))

    def addends(formula: Formula) -> Iterator[Formula]:
        if formula.head == "sum":
            for part in formula.arguments:
                yield from addends(part)
        elif formula.head != "law" or task.laws[str(formula.value)].weight:
            yield formula

    def signed(part: Formula) -> Term:
        is_negated = part.head == "product" and part.arguments[1:] == (_MINUS_ONE,)
        return notation.binary("*", notation.number(-1), term(part.arguments[0])) if is_negated else term(part)

    return list(map(signed, addends(task.objective))) or [notation.number(0)]


def definitions(task: Task, notation: Notation) -> list[tuple[str, list[str]]]:
    """Each `def` and derived source that the laws call, with the lines that its own formula needs."""
    boxes: list[Box] = []
    for law in task.laws.values():
        left, right = task.sides(law)
        ancestors = task.bodies[law.path].diagram.ancestors(task.row_weight(law) + left + right)
        boxes += [node.box for node in ancestors]
    boxes += [node.box for law in task.laws.values() if law.divergence for node in law.divergence.nodes]
    seen: set[int] = set()
    entries: dict[tuple[str, ...], None] = {}  # An ordered set.
    for box in boxes:  # The list grows with the boxes inside each.
        body = box.spec.candidates if isinstance(box.spec, Selection) else box.body
        if body is None or id(body) in seen:
            continue
        seen.add(id(body))
        boxes += [node.box for node in body.nodes]
        spelled = spell(body.cone(body.outputs), {}, notation)
        results, tested = spelled.outputs[: len(box.cod)], spelled.outputs[len(box.cod) :]
        conditions = [f"{a.text} = {b.text}" for a, b in zip(tested, tested[len(tested) // 2 :], strict=False)]
        head = notation.call(box.name, spelled.inputs) if box.dom else notation.word(box.name)
        result = results[0] if len(results) == 1 else notation.call("", results)
        lines = [
            *spelled.draws,
            *spelled.steps,
            *(condition + notation.word(" required").text for condition in conditions),
        ]
        entries[f"{head.text} = {result.text}", *lines] = None
    return [(head, lines) for head, *lines in entries]
