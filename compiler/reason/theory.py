"""The premises of a claim."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from lossloom.compiler.graph.diagram import Box, Key, Kind, Recipe
from lossloom.compiler.graph.task import Equation, Law, Property, Task
from lossloom.compiler.graph.types import REAL
from lossloom.compiler.reason.adversaries import without_adversaries
from lossloom.compiler.reason.statements import Alike, Equal, Statement, Unsupported
from lossloom.compiler.reason.terms import Signature, Term, Terms, parts_of, replaced, variables_of
from lossloom.compiler.reason.translate import Translator

AXIOMS = ("commutativity", "arithmetic")


@dataclass
class Theory:
    """`statements` are as written. `covers` are the terms that take every value, each with its assumption's name.

    A countermodel must respect all the premises, so `omitted` says why it can't be trusted if any was left out.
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
            self._selections.add(waiting[0])
            try:
                facts, sample, origins, conditions = self.translator.selection_facts(
                    *self.translator.selections[waiting[0]]
                )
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
        written = [self._generalised(found) for found in self.statements if isinstance(found, Equal)]
        terms = [*goals, *(side for found in written for side in (found.left, found.right))]
        boxes = dict.fromkeys(self.signature.box_of(part) for part in parts_of(terms))
        return [*written, *self._energy_axioms(), *(found for box in boxes if box for found in self._axioms(box))]

    def covering(self, term: Term) -> tuple[str, set[int]] | None:
        """If `term` is an output of a draw: why that source covers its type, and on which outputs together."""
        box = self.signature.box_of(term)
        if box is None or box.role is not Kind.SOURCE:
            return None
        if covers_by_itself(box):
            return "", set(range(len(box.cod)))
        for name, terms in self.covers:
            if len(set(terms)) == len(terms) and all(
                self.signature.box_of(each) == box and each[1:] == terms[0][1:] for each in terms
            ):
                return name, {self.signature.symbols[each[0]][1] for each in terms}
        return None

    def _generalised(self, found: Equal) -> Equal:
        """A law on a source that covers its type holds for every value."""
        signature, table, reasons = self.signature, dict[Term, Term](), dict[str, None]()
        parts = list(dict.fromkeys(parts_of((found.left, found.right))))
        for sample in variables_of(parts):
            reads = [part for part in parts if not isinstance(part, int) and sample in part[1:]]
            covered = self.covering(reads[0]) if reads and signature.is_sample(sample) else None
            if covered and all(
                signature.box_of(read) == signature.box_of(reads[0]) and signature.symbols[read[0]][1] in covered[1]
                for read in reads
            ):
                table |= {read: signature.variable(signature.type_of(read)) for read in reads}
                reasons[covered[0]] = None
        return Equal(
            " and ".join(filter(None, (found.name, *reasons))),
            replaced(found.left, table),
            replaced(found.right, table),
        )

    def _energy_axioms(self) -> Iterator[Equal]:
        for inputs, energy in self.translator.energies:
            half = len(inputs) // 2
            on_equals = replaced(energy, dict(zip(inputs[half:], inputs[:half], strict=True)))
            yield Equal("positivity", on_equals, self.translator.constant(0, self.signature.type_of(energy)))

    def _axioms(self, box: Box) -> Iterator[Equal]:
        if box.kind is not Kind.BUILTIN or not box.cod[0].concrete or box.name not in ("add", "subtract", "multiply"):
            return
        signature, constant = self.signature, self.translator.constant
        x, y = map(signature.variable, box.dom)
        if box.dom[0] == box.dom[1] and box.name != "subtract":
            yield Equal("commutativity", signature.call(box, (x, y))[0], signature.call(box, (y, x))[0])
        unit = constant(int(box.name == "multiply"), REAL)
        for arguments in ((x, unit), (unit, y))[: 1 if box.name == "subtract" else 2]:
            if (
                signature.types_of(arguments) == box.dom
                and signature.type_of(kept := x if arguments[0] == x else y) == box.cod[0]
            ):
                yield Equal("arithmetic", signature.call(box, arguments)[0], kept)

    @property
    def alikes(self) -> list[Alike]:
        return [found for found in self.statements if isinstance(found, Alike)]


def covers_by_itself(box: Box) -> bool:
    provider = box.recipe.name if isinstance(box.recipe, Recipe) else ""
    return provider == "uniform" and all(wire.discrete for wire in box.cod)


def theory_of(task: Task, laws: Sequence[Law] | None = None, excluding: Collection[Key] = ()) -> Theory:
    """The assumptions and the `laws`, by default all that are trained."""
    properties = [found for found in task.assumptions if isinstance(found, Property)]
    energies = [found for found in properties if found.predicate == "positive"]
    theory = Theory(Translator(Signature()))
    for energy in energies:
        try:
            theory.translator.add_energy(energy.subject)
        except Unsupported as reason:
            theory.omitted.append(f"`{energy.name}` is left out: {reason}")
    covers = [(found.name, found.subject) for found in properties if found.predicate == "covers"]
    for name, subject in covers:
        try:
            theory.covers.append((name, theory.translator.terms(subject)))
        except Unsupported as reason:
            theory.omitted.append(f"`{name}` is left out: {reason}")
    kept, games, unread = without_adversaries(
        task, task.minimised if laws is None else laws, excluding, theory.translator
    )
    theory.statements += games
    theory.omitted += unread
    for equation in (*kept, *(found for found in task.assumptions if isinstance(found, Equation))):
        if equation.sign == "minimize" or (isinstance(equation, Law) and equation.weight < 0):
            continue
        try:
            statements, is_exact = theory.translator.read(task, equation)
        except Unsupported as reason:
            theory.omitted.append(f"`{equation.name}` is left out: {reason}")
            continue
        # A divergence that can vanish on unequal values gives no premise.
        theory.statements += statements if is_exact else []
    return theory
