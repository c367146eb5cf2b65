"""Reads each wire as a linear form: a weighted sum of data columns, unknowns and non-linear functions."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from lossloom.compiler.graph.diagram import Box, Diagram, Kind, Selection
from lossloom.compiler.graph.program import follows
from lossloom.compiler.graph.substitute import expand
from lossloom.compiler.types import REAL_KIND, Type
from lossloom.compiler.words import Divergence, record_of

_TOLERANCE = 1e-9


@dataclass(frozen=True)
class Data:
    """Columns of the data, by their numbers."""

    columns: tuple[int, ...]


@dataclass(frozen=True)
class Unknown:
    """A module's output, an input of a diagram, or a record's field: whatever the laws make it."""

    key: Hashable


@dataclass(frozen=True, eq=False)
class Function:
    """A box that is not linear, applied to forms. `Forms` makes each one once, so equal ones are identical."""

    name: str
    arguments: tuple[Form, ...]
    reads_data: bool


Atom = Data | Unknown | Function
# Atoms with their coefficients, in written order. A constant has none.
Form = tuple[tuple[Atom, float], ...]


def combination(terms: Iterable[tuple[Form, float]]) -> Form:
    """The sum of the forms, each times its factor."""
    total: dict[Atom, float] = {}
    for form, factor in terms:
        for atom, coefficient in form:
            total[atom] = total.get(atom, 0.0) + factor * coefficient
    return tuple((atom, round(value, 12)) for atom, value in total.items() if abs(value) > _TOLERANCE)


def as_atom(form: Form) -> Atom | None:
    """The form's only atom, if it has just one and its coefficient is 1."""
    return form[0][0] if len(form) == 1 and abs(form[0][1] - 1) < _TOLERANCE else None


def nested(form: Form) -> Iterator[Form]:
    """The form, and all those inside its functions."""
    stack, seen = [form], set()
    while stack:
        inner = stack.pop()
        yield inner
        for atom, _ in inner:
            if isinstance(atom, Function) and atom not in seen:
                seen.add(atom)
                stack += atom.arguments


def reads_data(form: Form) -> bool:
    return any(isinstance(atom, Data) or (isinstance(atom, Function) and atom.reads_data) for atom, _ in form)


class Forms:
    """Reads diagrams as forms. `data` has the columns of each wire of each source that has any.

    It records the forms that it meets on the way:

    - `module_inputs`: what each module is called on, by its name and the input's position
    - `fields`: each field of a record, with a value that is put into it
    - `compared`: the two sides of each divergence
    - `literals`: a form, with a number that is added to it or bounds it, and so is in its units
    """

    def __init__(self, data: Mapping[str, Sequence[tuple[int, ...]]]) -> None:
        self._data = data
        self._functions: dict[Hashable, Function] = {}
        self.module_inputs: dict[tuple[str, int], list[Form]] = {}
        self.fields: list[tuple[Form, Form]] = []
        self.compared: list[tuple[Form, Form]] = []
        self.literals: list[tuple[Form, float]] = []

    def outputs(self, diagram: Diagram, inputs: Sequence[Form] = ()) -> list[Form]:
        """The form of each of the diagram's outputs."""
        flat, forms = expand(diagram), list(inputs)
        constants: dict[int, float] = {}
        for node in flat.nodes:
            box, arguments = node.box, tuple(forms[wire] for wire in node.inputs)
            if box.kind is not Kind.BUILTIN:
                forms += self._call(box, arguments)
            elif box.name == "constant":
                forms.append(())
                if isinstance(value := dict(box.params)["value"], int | float):
                    constants[node.outputs[0]] = value
            elif box.name == "mix":
                width = len(box.cod)
                forms += (_average(arguments[output::width]) for output in range(width))
            else:
                forms.append(self._builtin(box, arguments, [constants.get(wire) for wire in node.inputs]))
        return [forms[wire] for wire in flat.outputs]

    def _call(self, box: Box, arguments: Sequence[Form]) -> list[Form]:
        if isinstance(box.spec, Selection):
            return self.outputs(box.spec.candidates)[: len(box.cod)]
        name = (follows(box) or box).name  # An EMA copy counts as its learner.
        for position, argument in enumerate(arguments):
            self.module_inputs.setdefault((name, position), []).append(argument)
        forms: list[Form] = []
        for position, wire in enumerate(box.cod):
            columns = self._data[name][position] if name in self._data else ()
            atom = Data(columns) if columns else Unknown((name, position))
            forms.append(((atom, 1.0),))
            for field, column in zip(wire.fields, columns, strict=False):
                self.fields.append((_field(wire, field), ((Data((column,)), 1.0),)))
        return forms

    def _builtin(self, box: Box, arguments: tuple[Form, ...], constants: Sequence[float | None]) -> Form:
        name, word = box.name, record_of(box)
        data = [atom for form in arguments if isinstance(atom := as_atom(form), Data)]
        numbers = [number for number in constants if number is not None]
        if name in ("min", "max", "clamp") or (name in ("add", "subtract") and any(numbers)):
            self.literals += ((_average(arguments), number) for number in numbers)
        if name in ("add", "subtract"):
            return combination(zip(arguments, (1, 1 if name == "add" else -1), strict=True))
        if name == "multiply" and (factor := constants[0]) is not None:
            return combination([(arguments[1], factor)])
        if name in ("multiply", "divide") and (factor := constants[1]):
            return combination([(arguments[0], factor if name == "multiply" else 1 / factor)])
        if word.units == "kept":
            return _average(arguments)
        if name == "field":
            field = dict(box.params)["name"]
            if data and len(data[0].columns) == len(box.dom[0].fields):
                column = data[0].columns[box.dom[0].fields.index(field)]
                return ((Data((column,)), 1.0),)
            return _field(box.dom[0], field)
        if name == "record":
            self.fields += zip((_field(box.cod[0], field) for field in box.cod[0].fields), arguments, strict=True)
            return ((Unknown(box.cod[0]), 1.0),)
        if name == "concat" and len(data) == len(arguments) and all(wire.kind == REAL_KIND for wire in box.dom):
            return ((Data(tuple(column for atom in data for column in atom.columns)), 1.0),)
        if isinstance(word, Divergence):
            half = len(arguments) // 2
            self.compared += zip(arguments[:half], arguments[half:], strict=True)
        if word.units == "none":
            return ()  # A score has no units.
        function = Function(name, arguments, any(map(reads_data, arguments)))
        interned = self._functions.setdefault((name, box.params, arguments), function)
        return ((interned, 1.0),)


def _field(record: Type, name: str) -> Form:
    return ((Unknown((record, name)), 1.0),)


def _average(forms: Sequence[Form]) -> Form:
    """The mean of the forms, leaving out constants such as the bounds of a `clamp`."""
    varying = [form for form in forms if form]
    return combination((form, 1 / len(varying)) for form in varying)
