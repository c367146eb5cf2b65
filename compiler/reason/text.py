"""The text of `lossloom prove` and `lossloom audit`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lossloom.compiler.diagnostics import listed
from lossloom.compiler.explain.document import table
from lossloom.compiler.explain.notation import printable
from lossloom.compiler.explain.terms import constant_label
from lossloom.compiler.graph.diagram import Kind
from lossloom.compiler.reason import proofs
from lossloom.compiler.reason.attempt import Checked
from lossloom.compiler.reason.audit import Audit, Cheat
from lossloom.compiler.reason.countermodel import Countermodel, Row, Value
from lossloom.compiler.reason.decide import Proved, Refuted, Unknown, Verdict
from lossloom.compiler.reason.labels import label_count
from lossloom.compiler.reason.proofs import Cases, Derived, Rule
from lossloom.compiler.reason.statements import Equal
from lossloom.compiler.reason.terms import Term
from lossloom.compiler.reason.wording import Worded, as_def, letter, output_name
from lossloom.compiler.types import Type

_SOFT = "soft"


def verdict_name(verdict: Verdict) -> str:
    return type(verdict).__name__.lower()


def assumptions_of(verdict: Proved) -> list[str]:
    """What a proof takes for granted of data that the prover never reads."""
    return [f"`{name}` has no missing cells" for name in verdict.tables]


def verdict_text(name: str, verdict: Verdict) -> str:
    lines: list[str] = []
    if isinstance(verdict, Proved):
        lines += [f"assuming that {assumption}" for assumption in assumptions_of(verdict)]
        lines += [as_def(hole, witness) for hole, witness in verdict.witnesses.items()]
        lines += [line for checked in verdict.proofs for line in _proof(checked)] or ["it has no law left to meet"]
    else:
        lines += _countermodel(verdict.countermodel) if isinstance(verdict, Refuted) else [verdict.reason]
        if verdict.hint:
            lines.append(f"hint: {verdict.hint.advice}")
    return "\n".join(
        [f"{name}: {verdict_name(verdict)}", *(f"  {printable(line)}" for text in lines for line in text.split("\n"))]
    )


def rule_name(checked: Checked, number: int) -> str:
    rules = checked.premises.rules
    return rules[number].name if number < len(rules) else f"lemma {number - len(rules) + 1}"


def _proof(checked: Checked) -> Iterator[str]:
    if not isinstance(checked.goal, Rule):
        yield from _distributions(checked)
        return
    for number, lemma in enumerate(checked.proof.lemmas, 1):
        chain = Worded(lemma.chain)
        title = checked.goal.name if number == len(checked.proof.lemmas) else f"Lemma {number} of {checked.goal.name}"
        yield f"{title}, for {chain.context}" if chain.context else title
        rows = [
            (f"= {term}", f"by {rule_name(checked, step.rule)}")
            for term, step in zip(chain.terms[1:], lemma.steps, strict=True)
        ]
        yield table([(f"  {chain.terms[0]}", "" if rows else "is on both sides"), *rows])


def _mixture(cases: Cases) -> str:
    texts = []
    for weight, case in cases:
        worded = Worded(case)
        text = f"{weight} of {worded.together}" if len(cases) > 1 else worded.together
        texts.append(f"{text} [{worded.context}]" if worded.context else text)
    return " or ".join(texts)


def fact_name(checked: Checked, number: int) -> str:
    facts = checked.premises.facts
    return facts[number].name if number < len(facts) else f"({number - len(facts) + 1})"


def reason_text(checked: Checked, derived: Derived) -> str:
    source = "" if derived.source is None else fact_name(checked, derived.source)
    match derived.reason:
        case proofs.Mapped():
            return f"map both sides of {source}"
        case proofs.Conditioned(label):
            return f"condition {source} on {Worded(label).together}"
        case proofs.Cancelled():
            return f"cancel the common part of {source}"
        case proofs.Chained(then):
            return f"{source}, then {fact_name(checked, then)}"
        case proofs.Rewritten(cases):
            used = _premises_behind(checked, [rule for side in cases for _, rules in side for rule in rules])
            return f"rewrite {source} by {', '.join(used)}".replace("  ", " ")
    return f"{source}, turned round" if isinstance(derived.reason, proofs.Swapped) else source


def _premises_behind(checked: Checked, rules: list[int]) -> list[str]:
    """The names of the premises that these rules rest on, directly or through lemmas."""
    premise_count = len(checked.premises.rules)
    seen = set(rules)
    for rule in rules:  # The list grows with the rules of each lemma.
        if rule >= premise_count:
            lemma = checked.proof.lemmas[rule - premise_count]
            unseen = {step.rule for step in lemma.steps} - seen
            rules += sorted(unseen)
            seen |= unseen
    return list(dict.fromkeys(rule_name(checked, rule) for rule in sorted(seen) if rule < premise_count))


def _distributions(checked: Checked) -> Iterator[str]:
    yield checked.goal.name if checked.proof.derived else f"{checked.goal.name}: both sides are the same"
    for number, derived in enumerate(checked.proof.derived, 1):
        yield f"  ({number}) {reason_text(checked, derived)}"
        yield f"         {_mixture(derived.fact.left)}\n      ~~ {_mixture(derived.fact.right)}"


class _Naming:
    """Names the values of a countermodel."""

    def __init__(self, model: Countermodel) -> None:
        self._model = model
        self._universe = model.universe
        self._signature = model.universe.signature
        self._stems = {wire: letter(wire, model.sizes) for wire in model.sizes}

    def value(self, value: Value, wire: Type) -> str:
        constants = self._universe.constants.get(wire, [])
        if wire.kind.is_sample:
            return f"sample {value + 1}"
        if wire.discrete and value == label_count(wire):
            return _SOFT
        if wire in self._universe.numeric or wire.discrete:
            return wire.labels[int(value)] if wire.labels else str(value)
        if value < len(constants):
            symbol = constants[int(value)][0]
            box, _ = self._signature.symbols[symbol]
            return constant_label(box)
        return f"{self._stems[wire]}{value}"

    def row(self, values: Row, types: Sequence[Type]) -> str:
        names = list(map(self.value, values, types))
        return names[0] if len(names) == 1 else f"({', '.join(names)})"

    def term(self, term: Term) -> str:
        """A term's text, with the values at which the goal fails in the place of its variables and draws."""
        box = self._signature.box_of(term)
        if box is None or box.role is Kind.SOURCE or not term[1:]:
            return self.value(self._model.value(term, self._model.witness), self._signature.type_of(term))
        return f"{output_name(*self._signature.symbols[term[0]])}({', '.join(map(self.term, term[1:]))})"


def _countermodel(model: Countermodel) -> Iterator[str]:
    signature, goal = model.universe.signature, model.goal
    naming = _Naming(model)
    yield f"Every premise holds in this model, but `{goal.name}` fails."
    for wire, size in model.sizes.items():
        if not wire.kind.is_sample and not wire.discrete:
            values = ", ".join(naming.value(value, wire) for value in range(size))
            yield f"{wire} {'includes' if wire.concrete else '='} {{{values}}}"
        elif wire.discrete and size > label_count(wire):
            yield f"{wire} includes {_SOFT}: probabilities that favour {naming.value(0, wire)}, but are no hard label"
    for box in dict.fromkeys(signature.symbols[symbol][0] for symbol in list(model.tables)):
        tables = [model.tables.get(signature.symbol(box, output), {}) for output in range(len(box.cod))]
        rows = sorted({row for cells in tables for row in cells})
        results = {
            row: ", ".join(
                naming.value(cells[row], wire) if row in cells else "_"
                for cells, wire in zip(tables, box.cod, strict=True)
            )
            for row in rows
        }
        if box.role is Kind.SOURCE:
            yield f"{box.name} draws {' or '.join(f'({text})' if box.cod[1:] else text for text in results.values())}"
        elif not box.cod[0].kind.is_sample:
            yield _function(box.name, box.dom, results, naming)
    if isinstance(goal, Equal):
        sides = []
        for side in (goal.left, goal.right):
            value = naming.value(model.value(side, model.witness), signature.type_of(side))
            text = naming.term(side)
            sides.append(text if text == value else f"{text} = {value}")
        yield f"The left side is {sides[0]}, but the right side is {sides[1]}."
    else:
        left, right = model.distribution(goal.left), model.distribution(goal.right)
        _, first_case = goal.left[0]
        types = signature.types_of(first_case)
        cells = [
            (naming.row(row, types), str(left.get(row, 0)), str(right.get(row, 0))) for row in sorted({*left, *right})
        ]
        comparison = table([("value", "left", "right"), *cells])
        yield f"The two sides give these values with different probabilities:\n{comparison}"


def _function(name: str, dom: Sequence[Type], results: Mapping[Row, str], naming: _Naming) -> str:
    """A box's values in a countermodel: a grid if it has two inputs, or else a list."""
    if len(dom) != 2:
        entries = (f"{naming.row(row, dom)} -> {text}" if dom else text for row, text in results.items())
        return f"{name}: " + ",  ".join(entries)
    firsts, seconds = (sorted({row[axis] for row in results}) for axis in (0, 1))
    rows = [
        (naming.value(first, dom[0]), *(results.get((first, second), "_") for second in seconds)) for first in firsts
    ]
    lines = table([(name, *(naming.value(second, dom[1]) for second in seconds)), *rows]).split("\n")
    return "\n".join(line[2:] for line in lines)


def cheat_text(cheat: Cheat) -> str:
    name = f"`{cheat.box.name}`"
    if cheat.passes is None:
        who = f"a constant {name}"
    elif cheat.passes == tuple(range(len(cheat.box.dom))):
        who = f"a {name} that changes nothing"
    else:
        who = f"a {name} that changes nothing (it returns input {' and '.join(str(wire + 1) for wire in cheat.passes)})"
    if len(cheat.fails) <= len(cheat.meets) + 1:
        return f"{who} meets every law but {listed(cheat.fails)}" if cheat.fails else f"{who} meets every law"
    return f"{who} meets {listed(cheat.meets)}"


def audit_text(name: str, audit: Audit) -> str:
    sections = {
        "Laws that the others imply": [
            f"`{law}` " + (f"follows from {listed(used)}" if used else "always holds")
            for law, used in audit.implied.items()
        ],
        "Laws that contradict each other": [
            f"{listed(names)} can't hold together, yet train the same learner" for names in audit.conflicts
        ],
        "Cheap cheats": list(map(cheat_text, sorted(audit.cheats, key=lambda cheat: len(cheat.fails)))),
    }
    if audit.skipped:
        sections["Laws that give no premise"] = [listed(audit.skipped)]
    return "\n\n".join(
        [f"Audit of {name}", *("\n  ".join([title, *(lines or ["none found"])]) for title, lines in sections.items())]
    )


def verdict_record(verdict: Verdict) -> dict[str, Any]:
    """A verdict as `prove --json` gives it."""
    record: dict[str, Any] = {"verdict": verdict_name(verdict)}
    if isinstance(verdict, Proved):
        record["witnesses"] = [as_def(name, witness) for name, witness in verdict.witnesses.items()]
        record["assuming"] = assumptions_of(verdict)
    else:
        record["hint"] = verdict.hint.assumption.name if verdict.hint else ""
        record["reason"] = verdict.reason if isinstance(verdict, Unknown) else ""
    return {key: value for key, value in record.items() if value}
