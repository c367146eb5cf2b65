"""Writes the prover's diagrams as terms."""

import json
import re
from collections import Counter
from collections.abc import Iterable

from lossloom.compiler.explain.notation import Notation, Term
from lossloom.compiler.explain.terms import constant_label
from lossloom.compiler.graph.diagram import Box, Diagram, Kind
from lossloom.compiler.types import UNIT_GAUSSIAN, Type
from lossloom.compiler.words import record_of


def letter(wire: Type, among: Iterable[Type] = ()) -> str:
    """The type's initial, or its whole name if a shorter one `among` the others has that initial."""
    stem, *others = (
        re.split(r"\W", other.name)[0].lower() or "x"
        for other in (wire, *among)
        if not other.kind.is_sample or other is wire
    )
    return stem if any(other[0] == stem[0] and (len(other), other) < (len(stem), stem) for other in others) else stem[0]


def output_name(box: Box, output: int) -> str:
    return f"{box.name}.{output + 1}" if box.cod[1:] else box.name


class Worded:
    """A diagram, written out in a proof.

    `terms` are a diagram's outputs, and `context` says what their letters range over.
    """

    def __init__(self, diagram: Diagram) -> None:
        self._counts: Counter[str] = Counter()
        self._types = list(dict.fromkeys(diagram.types))
        self._taken = {node.box.name for node in diagram.nodes}
        self.draws: list[str] = []
        notation = Notation()
        free = []
        words: list[Term] = []
        samples: Counter[Type] = Counter()
        for wire in diagram.dom:
            words.append(Term("'" * samples[wire] if wire.kind.is_sample else self._fresh(wire)))
            samples[wire] += 1
            if not wire.kind.is_sample:
                free.append(f"{words[-1].text} : {wire}")
        for node in diagram.nodes:
            box, given = node.box, [words[wire] for wire in node.inputs]
            # A prime tells a random box's calls apart.
            prime = given.pop().text if box.dom and box.dom[-1].kind.is_sample else ""
            if box.role is Kind.SOURCE:
                words += [Term(self._fresh(wire)) for wire in box.cod]
                self.draws.append(f"{', '.join(words[wire].text for wire in node.outputs)} ~ {box.name}")
            elif box.cod[0].kind.is_sample:
                words.append(Term(prime + "*"))
            elif box.key == (Kind.BUILTIN, "constant"):
                words.append(notation.word(constant_label(box)))
            elif record_of(box).sign:
                words.append(notation.binary(record_of(box).sign, *given))
            else:
                names = (
                    str(box.cod[0]) if box.key == (Kind.BUILTIN, "convert") else output_name(box, output)
                    for output in range(len(box.cod))
                )
                words += [
                    notation.call(name + prime, given) if given else notation.word(name + prime) for name in names
                ]
        self.terms = [words[wire].text for wire in diagram.outputs]
        self.context = ";  ".join([*self.draws, *([f"all {', '.join(free)}"] if free else [])])

    def _fresh(self, wire: Type) -> str:
        stem = letter(wire, self._types)
        while (name := stem + str(self._counts[stem] or "")) in self._taken:
            self._counts[stem] += 1
        self._taken.add(name)
        return name

    @property
    def together(self) -> str:
        return self.terms[0] if len(self.terms) == 1 else f"({', '.join(self.terms)})"


def as_def(name: str, witness: Diagram) -> str:
    """The `.diag` statement that defines a diagram."""
    taken = {node.box.name for node in witness.nodes} | {name, *(abstract.name for abstract in witness.types)}
    read = {*witness.outputs, *(wire for node in witness.nodes for wire in node.inputs)}

    def fresh(wire: int) -> str:
        stem = letter(witness.types[wire])
        fresh_name = stem
        number = 0
        while fresh_name in taken:
            number += 1
            fresh_name = f"{stem}{number}"
        taken.add(fresh_name)
        return fresh_name if wire in read or wire < len(witness.dom) else "_"

    words = [fresh(wire) for wire in range(len(witness.dom))]
    lets = []
    head = f"def {name}({', '.join(f'{word} : {wire}' for word, wire in zip(words, witness.dom, strict=True))})"
    for node in witness.nodes:
        box, given = node.box, [words[wire] for wire in node.inputs]
        call = f"{box.cod[0] if box.key == (Kind.BUILTIN, 'convert') else box.name}({', '.join(given)})"
        if box.key == (Kind.BUILTIN, "constant"):
            value = dict(box.params)["value"]
            is_word = value == UNIT_GAUSSIAN and box.cod[0].kind.is_distribution
            call = f"{box.cod[0]}({value if is_word else json.dumps(value, ensure_ascii=False)})"
        elif record_of(box).sign:
            call = f"({given[0]} {record_of(box).sign} {given[1]})"
        words += list(map(fresh, node.outputs)) if box.cod[1:] else [call]
        if len(box.cod) > 1:
            lets.append(f"let {', '.join(words[wire] for wire in node.outputs)} = {call}  ")
    result = ", ".join(words[wire] for wire in witness.outputs)
    return f"{head} {{ {''.join(lets)}return {result} }}" if lets or witness.outputs[1:] else f"{head} = {result}"
