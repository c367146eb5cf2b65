"""The text of `lossloom explain`."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence

from lossloom.compiler.diagnostics import listed
from lossloom.compiler.explain.formulas import LawFormula, definitions, law_formula, objective_terms
from lossloom.compiler.explain.notation import Latex, Notation, Term, printable
from lossloom.compiler.explain.terms import formula_name
from lossloom.compiler.explain.training import LawGradient, law_gradients, learners_of, side_effects
from lossloom.compiler.explain.work import draws, text_calls, work
from lossloom.compiler.graph.diagram import Box, Kind, Selection
from lossloom.compiler.graph.program import Stage
from lossloom.compiler.graph.task import Law, Task
from lossloom.compiler.words import Divergence, record_of

_WIDTH = 110
_WIDEST_GRID = 10


def table(rows: Sequence[Sequence[str]]) -> str:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def explain(task: Task, stage: Stage | None) -> str:
    gradients = law_gradients(task, stage)
    heading = f"{'Pattern' if task.is_pattern else 'Task'} {task.name}" + (
        f", as stage {stage.name} trains it" if stage else ""
    )
    sections = [
        heading,
        formulas_text(task, stage),
        *_training(task, stage, gradients),
        *_texts(task, stage),
        *_batches(task, stage),
        *_calls(task, stage),
    ]
    return "\n\n".join(sections)


def _signed(terms: Sequence[Term]) -> list[str]:
    return [
        terms[0].text,
        *(f"- {term.text[1:]}" if term.text.startswith("-") else f"+ {term.text}" for term in terms[1:]),
    ]


def _remarks(task: Task, law: Law) -> list[str]:
    remarks = ["summed over elements"] if law.reduce == "sum" else []
    if law.name not in task.minimised_names:
        remarks.append("only measured")
    return remarks


def _laws(task: Task, stage: Stage | None, notation: Notation) -> dict[Law, LawFormula]:
    gradients = law_gradients(task, stage)
    return {law: law_formula(task, law, gradients[name].left_is_target, notation) for name, law in task.laws.items()}


def formulas_text(task: Task, stage: Stage | None) -> str:
    notation = Notation()
    first, *rest = _signed(objective_terms(task, notation))
    lines = ["Objective", f"  total = {first}"]
    for term in rest:
        if len(lines[-1]) + len(term) < _WIDTH:
            lines[-1] += f" {term}"
        else:
            lines.append(f"        {term}")
    laws = _laws(task, stage, notation)
    for law, formula in laws.items():
        lines += ["", f"  {law.name} = {formula.value.text}" + "".join(f", {remark}" for remark in _remarks(task, law))]
        if formula.draws:
            lines.append(f"      over  {';  '.join(formula.draws)}")
        lines += [f"      with  {step}" for step in formula.steps]
    defined = [
        line
        for head, steps in definitions(task, notation)
        for line in (f"  {head}", *(f"      with  {step}" for step in steps))
    ]
    meanings = dict.fromkeys(
        f"  {_meaning(box)}" for formula in laws.values() for box in formula.uses if _is_divergence(box)
    )
    if defined or meanings:
        lines += ["", "where", *defined, *meanings]
    return "\n".join(lines)


def _is_divergence(box: Box) -> bool:
    return isinstance(record_of(box), Divergence)


def _meaning(box: Box) -> str:
    if box.name == "kl":
        if box.dom[0].kind.is_distribution:
            return "KL(p \u2016 t) between Gaussians is in closed form, for each element"
        return "KL(t \u2016 p) is the sum of t log(t / p)"
    return f"{formula_name(box)}(p, t) is {record_of(box).help}"


def formulas_latex(task: Task, stage: Stage | None) -> str:
    """One `align*` environment, for amsmath and amssymb."""
    notation = Latex()
    terms = _signed(objective_terms(task, notation))
    rows = [" ".join(terms[start : start + 3]) for start in range(0, len(terms), 3)]
    lines = [rf"\mathcal{{L}} &= {rows[0]}", *(rf"&\quad {row}" for row in rows[1:])]

    def below(word: str, items: Sequence[str]) -> list[str]:
        return [rf"&\qquad \text{{{word} }} " + r",\quad ".join(items)] if items else []

    for law, formula in _laws(task, stage, notation).items():
        remarks = "".join(rf" \quad \text{{({remark})}}" for remark in _remarks(task, law))
        lines += [f"{notation.loss(law.name).text} &= {formula.value.text}{remarks}", *below("over", formula.draws)]
        lines += [line for step in formula.steps for line in below("with", [step])]
    for head, steps in definitions(task, notation):
        lines += [head.replace(" = ", " &= ", 1), *(line for step in steps for line in below("with", [step]))]
    return "\\begin{align*}\n" + " \\\\\n".join(f"  {line}" for line in lines) + "\n\\end{align*}"


def _paragraph(text: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent="  ", subsequent_indent="  ", break_long_words=False)


def _training(task: Task, stage: Stage | None, gradients: Mapping[str, LawGradient]) -> Iterator[str]:
    learners = list(learners_of(task).values())
    if len(learners) > _WIDEST_GRID:
        rows = [
            ("law", "trains", "flows through"),
            *((name, ", ".join(e.trains), ", ".join(e.passes_through)) for name, e in gradients.items()),
        ]
        yield f"Who trains what\n{table(rows)}"
    elif learners:
        marks = (
            (
                name,
                *(
                    "trains" if box in gradient.trains else "through" if box in gradient.passes_through else "-"
                    for box in learners
                ),
            )
            for name, gradient in gradients.items()
        )
        key = ""
        if any(gradient.passes_through for gradient in gradients.values()):
            key = "\n  through: the law's value depends on it, but the law doesn't update it"
        yield f"Who trains what\n{table([('law', *learners), *marks])}{key}"
    notes = []
    if stage and stage.freeze:
        notes.append(f"Frozen in this stage: {listed(stage.freeze)}.")
    if stage and stage.phases:
        notes.append(f"A step updates {', then '.join(map(listed, stage.phases))}.")
    for name, law in task.laws.items():
        for box, shared in side_effects(task, law, gradients[name].trains).items():
            notes.append(
                f"Note: `{name}` doesn't name `{box}`, but changes it through the shared weights of {listed(shared)}."
            )
    if notes:
        yield "\n".join(map(_paragraph, notes))


def _texts(task: Task, stage: Stage | None) -> Iterator[str]:
    if rows := [(*call, ", ".join(dict.fromkeys(laws))) for call, laws in text_calls(task, stage).items()]:
        yield f"How text is written\n{table([('box', 'is', 'for'), *rows])}"


def _batches(task: Task, stage: Stage | None) -> Iterator[str]:
    rows = [
        (
            f"{source} #{number}",
            "every law" if len(laws) == len(task.minimised) > 1 else listed(laws, 5).replace("`", ""),
        )
        for (source, number), laws in draws(task).items()
    ]
    if rows:
        has_own_batch = any(isinstance(box.spec, Selection) and box.spec.batch for box in task.mentions.values())
        caveat = " unless a source sets its own" if has_own_batch else ""
        size = f", {stage.batch} rows each{caveat}" if stage else ""
        yield f"Batches that a step draws{size}\n{table([('draw', 'read by'), *rows])}"


def _calls(task: Task, stage: Stage | None) -> Iterator[str]:
    if (counts := work(task, stage)) is None:
        yield "Calls are counted once every hole is filled and every type has a shape."
        return
    boxes = [name for name in task.boxes(Kind.LEARNER, Kind.PROCESS) if counts[0].calls[name]]
    rows = [
        ("", "each law alone", "shared", "stacked*"),
        *((box, *(str(count.calls[box]) for count in counts)) for box in boxes),
        ("all calls", *(str(count.calls.total()) for count in counts)),
        ("backward passes", *(str(count.backwards) for count in counts)),
    ]
    note = (
        "* Depends on the modules. Independent calls are joined into one taller batch, as far as it fits the cache, "
        "if the module treats each row alone: no batch norm or dropout in training, and no hooks."
    )
    yield f"Calls that a step makes\n{table(rows)}\n{_paragraph(note)}"
