"""The premises of a claim."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from lossloom.compiler.graph.diagram import Box, BoxKey, Kind
from lossloom.compiler.graph.task import Equation, Property, Task
from lossloom.compiler.reason.adversaries import without_adversaries
from lossloom.compiler.reason.labels import HARD_LABELS, any_value, hardness, label_axioms, label_count
from lossloom.compiler.reason.objective import Demands
from lossloom.compiler.reason.statements import Alike, Equal, Reading, Statement, Unsupported
from lossloom.compiler.reason.terms import Signature, Term, Terms, parts_of, replaced, variables_of
from lossloom.compiler.reason.translate import Translator
from lossloom.compiler.types import REAL, Type
from lossloom.compiler.words import source_record

AXIOMS = ("commutativity", "arithmetic", HARD_LABELS)
# How many of a class's labels a distribution is conditioned on.
MAX_CONDITIONS = 16


@dataclass
class Theory:
    """The premises that a task gives the prover.

    `statements` are as written. `covers` are the terms that take every value, each with its assumption's name. A
    countermodel must respect all the premises, so `omitted` says why it can't be trusted if any was left out.
    """

    translator: Translator
    statements: list[Statement] = field(default_factory=list)
    covers: list[tuple[str, Terms]] = field(default_factory=list)
    origins: list[tuple[int, dict[Term, Term], Terms]] = field(default_factory=list)
    omitted: list[str] = field(default_factory=list)
    _selections: set[str] = field(default_factory=set)

    @property
    def signature(self) -> Signature:
        return self.translator.signature

    def close(self) -> None:
        """Adds what is known of the `where` sources that the premises or the goals have mentioned so far."""
        while waiting := [name for name in self.translator.selections if name not in self._selections]:
            name = waiting[0]
            self._selections.add(name)
            box, selection = self.translator.selections[name]
            try:
                facts, sample, origins, conditions = self.translator.selection_facts(box, selection)
            except Unsupported as reason:
                self.omitted.append(str(reason))
            else:
                self.statements += facts
                self.origins.append((sample, origins, conditions))

    def filters(self) -> Iterator[tuple[dict[Term, Term], Terms]]:
        """For each `where` source: the origin of each candidate's sample, and its conditions' sides by turns."""
        return ((origins, conditions) for _, origins, conditions in self.origins)

    def equations(self, goals: Iterable[Term] = ()) -> list[Equal]:
        """The equations that a proof may use, with those of the built-in boxes that they or the `goals` mention."""
        written = [form for equal in self.statements if isinstance(equal, Equal) for form in self._forms(equal)]
        terms = [*goals, *(side for equal in written for side in (equal.left, equal.right))]
        parts = list(dict.fromkeys(parts_of(terms)))
        boxes = dict.fromkeys(filter(None, map(self.signature.box_of, parts)))
        axioms = [axiom for box in boxes for axiom in self._axioms(box)]
        if self.alikes:
            parts += [label for wire in dict.fromkeys(self.signature.types_of(parts)) for label in self.labels(wire)]
        return [*written, *self._energy_axioms(), *axioms, *label_axioms(self.signature, parts)]

    def labels(self, wire: Type) -> list[Term]:
        """The first labels of a class or a bit, as constants. Any other type has none."""
        values = (wire.labels or range(label_count(wire))) if wire.discrete else ()
        return [self.translator.constant(value, wire) for value in values[:MAX_CONDITIONS]]

    def tables(self) -> list[str]:
        """The `table` sources that the theory reads. A row with a missing cell escapes their laws."""
        names = (
            box.name.removeprefix("all of ")
            for box, _ in self.signature.symbols
            if source_record(box).has_missing_values
        )
        return list(dict.fromkeys(names))

    def covering(self, term: Term) -> tuple[str, set[int]] | None:
        """If `term` is an output of a draw: why that source covers its type, and on which outputs together."""
        box = self.signature.box_of(term)
        if box is None or box.role is not Kind.SOURCE:
            return None
        if covers_by_itself(box):
            return "", set(range(len(box.cod)))
        for name, terms in self.covers:
            if len(set(terms)) == len(terms) and all(
                self.signature.box_of(term) == box and term[1:] == terms[0][1:] for term in terms
            ):
                return name, {self.signature.symbols[term[0]][1] for term in terms}
        return None

    def _forms(self, equal: Equal) -> list[Equal]:
        """An equation generalised over draws, and also over labels.

        A source may draw more than labels, so a law on every label doesn't replace the law on that source.
        """
        on_draws = self._generalised(equal, over_labels=False)
        on_labels = self._generalised(on_draws, over_labels=True)
        return list(dict.fromkeys([on_draws, on_labels]))

    def _generalised(self, equation: Equal, over_labels: bool) -> Equal:
        """The equation with a variable for each draw from a source that covers its type.

        Such a law holds for every value. Of a class or a bit, that is every label.
        """
        signature = self.signature
        table: dict[Term, Term] = {}
        reasons: dict[str, None] = {}
        parts = list(dict.fromkeys(parts_of((equation.left, equation.right))))
        for sample in variables_of(parts):
            reads = [part for part in parts if not isinstance(part, int) and sample in part[1:]]
            if not over_labels and any(wire.discrete for wire in signature.types_of(reads)):
                continue
            covered = self.covering(reads[0]) if reads and signature.is_sample(sample) else None
            if not covered:
                continue
            reason, outputs = covered
            if all(
                signature.box_of(read) == signature.box_of(reads[0]) and signature.symbols[read[0]][1] in outputs
                for read in reads
            ):
                table |= {read: any_value(signature, signature.type_of(read)) for read in reads}
                reasons[reason] = None
        return Equal(
            " and ".join(filter(None, (equation.name, *reasons))),
            replaced(equation.left, table),
            replaced(equation.right, table),
        )

    def _energy_axioms(self) -> Iterator[Equal]:
        for inputs, energy in self.translator.energies:
            half = len(inputs) // 2
            on_equals = replaced(energy, dict(zip(inputs[half:], inputs[:half], strict=True)))
            yield Equal("positivity", on_equals, self.translator.constant(0, self.signature.type_of(energy)))

    def _axioms(self, box: Box) -> Iterator[Equal]:
        """The commutativity and unit laws of an arithmetic box."""
        if box.kind is not Kind.BUILTIN or not box.cod[0].concrete or box.name not in ("add", "subtract", "multiply"):
            return
        signature, constant = self.signature, self.translator.constant
        x, y = map(signature.variable, box.dom)
        if box.dom[0] == box.dom[1] and box.name != "subtract":
            yield Equal("commutativity", signature.call(box, (x, y))[0], signature.call(box, (y, x))[0])
        unit = constant(1 if box.name == "multiply" else 0, REAL)
        with_unit = [((x, unit), x)]
        if box.name != "subtract":
            with_unit.append(((unit, y), y))
        for arguments, kept in with_unit:
            if signature.types_of(arguments) == box.dom and signature.type_of(kept) == box.cod[0]:
                yield Equal("arithmetic", signature.call(box, arguments)[0], kept)

    @property
    def alikes(self) -> list[Alike]:
        return [statement for statement in self.statements if isinstance(statement, Alike)]


def covers_by_itself(box: Box) -> bool:
    return source_record(box).covers == "values" and all(wire.discrete for wire in box.cod)


def theory_of(task: Task, demands: Demands, excluding: Collection[BoxKey] = ()) -> Theory:
    """The task's assumptions, and the laws that its objective needs."""
    translator, omitted = Translator.of(task)
    theory = Theory(translator, omitted=omitted)
    for assumption in task.assumptions:
        if isinstance(assumption, Property):
            _add_property(theory, assumption)
    kept, games, unread = without_adversaries(task, demands, excluding, translator)
    theory.statements += games
    theory.omitted += unread
    for law in kept:
        _add_equation(theory, task, law, demands.caveat(law))
    for assumption in task.assumptions:
        if isinstance(assumption, Equation):
            _add_equation(theory, task, assumption)
    return theory


def _add_property(theory: Theory, assumption: Property) -> None:
    """Adds a `covers` or a "hard" assumption. Only a hint says "hard": that a box's classes and bits are labels."""
    signature, name, subject = theory.signature, assumption.name, assumption.subject
    try:
        if assumption.predicate == "covers":
            theory.covers.append((name, theory.translator.terms(subject)))
        elif assumption.predicate == "hard":
            outputs = theory.translator.terms(subject, tuple(map(signature.variable, subject.dom)))
            discrete = [output for output in outputs if signature.type_of(output).discrete]
            theory.statements += [hardness(signature, name, output) for output in discrete]
    except Unsupported as reason:
        theory.omitted.append(f"`{name}` is left out: {reason}")


def _add_equation(theory: Theory, task: Task, equation: Equation, caveat: str = "") -> None:
    try:
        reading = theory.translator.read(task, equation)
    except Unsupported as reason:
        reading = Reading((), str(reason))
    if reading.caveat or caveat:
        theory.omitted.append(f"`{equation.name}` is left out: {reading.caveat or caveat}")
    else:
        theory.statements += reading.statements
