"""Finds the columns whose units a trained diagram's wires have, from what the laws compare them with.

Each comparison is a linear equation between forms. A wire has the units of some columns if the equations make it
equal to them: under `x + f(x) ~ y`, the sum is in the units of `y`, and `f(x)` alone is in those of no column.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from lossloom.compiler.graph.diagram import Diagram
from lossloom.compiler.graph.task import Task
from lossloom.compiler.units.forms import (
    Atom,
    Data,
    Form,
    Forms,
    Function,
    Unknown,
    as_atom,
    combination,
    nested,
    reads_data,
)

Equation = tuple[Form, Form]


@dataclass(frozen=True)
class Tie:
    """The columns that a wire may stand for. With none, `is_derived` says that it is computed from some.

    One that `is_difference` is between two values of its columns. `literals` are numbers in the diagram that meet it.
    """

    candidates: tuple[Data, ...] = ()
    is_derived: bool = False
    is_difference: bool = False
    literals: tuple[float, ...] = ()


class Ties:
    """The equations of some tasks. The laws that train count before the others, and then earlier tasks first."""

    def __init__(self, tasks: Collection[Task], data: Mapping[str, Sequence[tuple[int, ...]]]) -> None:
        self._forms = Forms(data)
        self._solved: dict[Atom, Form] = {}
        self._compared_with: dict[frozenset[tuple[Atom, float]], list[Data]] = {}
        self._derived: set[Atom] = set()
        self._module_inputs: dict[tuple[str, int], list[Form]] = {}
        groups = [self._equations(task, is_trained) for is_trained in (True, False) for task in tasks]
        for group in groups:
            self._note_comparisons(group)
        equations = [equation for group in groups for equation in group]
        # A comparison with a column comes first, and so prevails over any that contradicts it.
        equations.sort(key=lambda sides: not any(isinstance(as_atom(side), Data) for side in sides))
        # A discriminator ties what it is shown: a generator's output is then in the units of the data.
        shown = [
            (first, other)
            for first, *others in self._module_inputs.values()
            for other in others
            if as_atom(first) and as_atom(other)
        ]
        for left, right in [*equations, *self._forms.fields, *shown]:
            self._solve(combination([(left, 1), (right, -1)]))
        for sides in equations:
            if any(reads_data(self._reduced(side)) for side in sides):
                self._derived.update(atom for side in sides for form in nested(side) for atom, _ in form)

    def _equations(self, task: Task, is_trained: bool) -> list[Equation]:
        """Those of the laws that train, or of the others."""
        forms, equations = self._forms, list[Equation]()
        forms.compared, forms.module_inputs = [], {}
        for path, body in task.bodies.items():
            laws = [law for law in task.laws.values() if law.path == path]
            sides = [task.sides(law) for law in laws if (law.name in task.minimised_names) == is_trained]
            wires = [wire for left, right in sides for wire in left + right]
            outputs = dict(zip(wires, forms.outputs(body.diagram.cone(wires)), strict=True))
            for left, right in sides:
                equations += _equated([outputs[wire] for wire in left], [outputs[wire] for wire in right])
        self._module_inputs = forms.module_inputs | self._module_inputs
        return equations + [sides for sides in forms.compared if all(sides)]

    def _note_comparisons(self, equations: Sequence[Equation]) -> None:
        noted: dict[frozenset[tuple[Atom, float]], list[Data]] = {}
        for sides in equations:
            for side, other in (sides, sides[::-1]):
                if isinstance(data := as_atom(other), Data) and data not in noted.setdefault(frozenset(side), []):
                    noted[frozenset(side)].append(data)
        self._compared_with = noted | self._compared_with

    def _reduced(self, form: Form) -> Form:
        """With each atom that has been solved for replaced by its solution."""
        while any(atom in self._solved for atom, _ in form):
            form = combination((self._solved.get(atom, ((atom, 1.0),)), factor) for atom, factor in form)
        return form

    def _solve(self, zero: Form) -> None:
        """One step of Gaussian elimination. Columns are never solved for."""
        zero = self._reduced(zero)
        unknowns = [(atom, factor) for atom, factor in zero if not reads_data(((atom, factor),))]
        if pivot := next(iter(unknowns or [term for term in zero if isinstance(term[0], Function)]), None):
            atom, factor = pivot
            self._solved[atom] = combination([(zero, -1 / factor), (((atom, 1.0),), 1)])

    def _tie(self, form: Form) -> Tie:
        if isinstance(data := as_atom(form), Data):
            return Tie((data,))
        if compared := self._compared_with.get(frozenset(form)):
            return Tie(tuple(compared))
        if any(self._compared_with.get(frozenset({(atom, 1.0)}), [])[1:] for atom, _ in form):
            return Tie(is_derived=True)
        # Noise, or the output of a learner that no law ties to the data, changes no units.
        terms = tuple(term for term in self._reduced(form) if self._is_from_data(term[0]))
        if isinstance(data := as_atom(terms), Data):
            return Tie((data,))
        if terms:
            return Tie(is_derived=True)
        added = tuple(term for term in form if term[1] > 0 and self._is_from_data(term[0]))
        if isinstance(data := as_atom(self._reduced(added)), Data):
            return Tie((data,), is_difference=True)
        return Tie(is_derived=any(reads_data(self._reduced((term,))) for term in form))

    def _is_from_data(self, atom: Atom) -> bool:
        atoms = (inner for form in nested(((atom, 1.0),)) for inner, _ in form)
        return any(isinstance(inner, Data) or inner in self._derived for inner in atoms)

    def of_inputs(self, diagram: Diagram) -> list[Tie]:
        """An input stands for whatever was in its place when the modules that it feeds were trained."""
        inputs = [Unknown(("input", position)) for position in range(len(diagram.dom))]
        self._forms.module_inputs = {}
        outputs = self._forms.outputs(diagram, [((atom, 1.0),) for atom in inputs])
        ties: dict[Atom, list[Tie]] = {atom: [] for atom in inputs}
        for port, forms in self._forms.module_inputs.items():
            for form in dict.fromkeys(forms):
                for trained in dict.fromkeys(self._module_inputs.get(port, ())):
                    matches = dict(_matches(form, trained))
                    for atom in {atom for inner in nested(form) for atom, _ in inner}.intersection(ties):
                        unmatched = Tie(is_derived=self._tie(trained) != Tie())
                        ties[atom].append(self._tie(matches[atom]) if atom in matches else unmatched)
        sums = [form for output in outputs for form in nested(output)]
        return [_joined(ties[atom] or list(self._by_subtraction(atom, sums))) for atom in inputs]

    def _by_subtraction(self, atom: Atom, sums: Iterable[Form]) -> Iterator[Tie]:
        """An input that feeds no module has the units of what it is subtracted from, as in `f(x) - y`."""
        for form in sums:
            if factor := dict(form).get(atom):
                rest = tuple(term for term in form if term[0] != atom)
                yield self._tie(combination([(rest, -1 / factor)]))

    def of_outputs(self, diagram: Diagram, inputs: Sequence[Data | None]) -> list[Tie]:
        """The tie of each of a diagram's outputs. `inputs` are the columns that its inputs stand for."""
        forms = [((data or Unknown(("input", position)), 1.0),) for position, data in enumerate(inputs)]
        self._forms.literals = []
        ties = []
        for output in self._forms.outputs(diagram, forms):
            literals = (number for form, number in self._forms.literals if form == output)
            ties.append(replace(self._tie(output), literals=tuple(literals)))
        return ties


def _joined(ties: Sequence[Tie]) -> Tie:
    """The tie of an input that is used in several places."""
    candidates = (data for tie in ties if not tie.is_difference for data in tie.candidates)
    return Tie(tuple(dict.fromkeys(candidates)), any(tie.is_derived or tie.is_difference for tie in ties))


def _equated(left: Sequence[Form], right: Sequence[Form]) -> Iterator[Equation]:
    """What a law makes equal. `f(x) - y ~ 0` and `minimize square(f(x) - y)` say the same as `f(x) ~ y`."""
    for one, other in zip(left, right or [()] * len(left), strict=True):
        if one and other:
            yield one, other
            continue
        for form in nested(one or other):
            data = tuple(term for term in form if isinstance(term[0], Data))
            rest = tuple(term for term in form if term not in data)
            if data and rest:
                yield combination([(rest, -1 / data[0][1])]), combination([(data, 1 / data[0][1])])


def _matches(pattern: Form, form: Form) -> Iterator[tuple[Atom, Form]]:
    """What stands in `form` at the place of each atom of `pattern`, as far as the two are built alike."""
    waiting, seen = [(pattern, form)], set()
    while waiting:
        if (pair := waiting.pop()) in seen:
            continue
        seen.add(pair)
        pattern, form = pair
        if len(pattern) == 1 and isinstance(pattern[0][0], Unknown):
            yield pattern[0][0], combination([(form, 1 / pattern[0][1])])
        elif [factor for _, factor in pattern] == [factor for _, factor in form]:
            for (ours, _), (theirs, _) in zip(pattern, form, strict=True):
                if isinstance(ours, Unknown):
                    yield ours, ((theirs, 1.0),)
                elif isinstance(ours, Function) and isinstance(theirs, Function) and ours.name == theirs.name:
                    waiting += zip(ours.arguments, theirs.arguments, strict=False)
