"""A diagram as glyphs in columns, with every copy and discard made visible. It has no coordinates."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import groupby

from lossloom.compiler.explain.notation import printable
from lossloom.compiler.explain.terms import builtin_label, constant_label
from lossloom.compiler.graph.diagram import Box, Diagram, Kind
from lossloom.compiler.types import Type, Types
from lossloom.compiler.words import record_of

_TYPESET_SIGNS = {"-": "\u2212", "*": "\u00d7", "/": "\u00f7", "**": "^"}
_LONGEST_LABEL = 40


class Shape(StrEnum):
    BOX = "box"
    NARROWING = "narrowing"
    WIDENING = "widening"
    BAR = "bar"
    TRIANGLE = "triangle"
    OPERATOR = "operator"
    COPY = "copy"
    DISCARD = "discard"
    ENDS = "ends"
    LANE = "lane"


class Tone(StrEnum):
    LEARNER = "learner"
    FIXED = "fixed"
    DEF = "def"


@dataclass(frozen=True)
class Glyph:
    """One drawn element of a figure, such as a box or a copy dot.

    `node` is its place among the diagram's nodes, and `captions` label its outputs.
    """

    shape: Shape
    column: int
    inputs: Types
    outputs: Types
    label: str = ""
    captions: tuple[str, ...] = ()
    tone: Tone = Tone.FIXED
    random: bool = False
    hole: bool = False
    node: int | None = None
    marked: bool = False


# A glyph's number, and the number of one of its ports.
End = tuple[int, int]


@dataclass(frozen=True)
class Figure:
    """Glyphs in columns, and the links between them. Each link joins an output to an input further right."""

    glyphs: tuple[Glyph, ...]
    links: tuple[tuple[End, End], ...]


def short(text: str) -> str:
    """The text as a label: printable, and cut off if it is long."""
    return printable(text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "\u2026")


def figure_of(diagram: Diagram, names: Mapping[int, str] = {}, marks: Mapping[int, str] = {}) -> Figure:
    """The figure of a diagram.

    `names` are those of wires. `marks` tell samples apart, by their first wire. Each box stands as far right as its
    readers allow, so data enters just before its first use. Boxes take the even columns, which leaves the odd ones for
    dots.
    """

    def captions(wires: range | tuple[int, ...]) -> tuple[str, ...]:
        return tuple(
            short(f"{names[wire]} : {diagram.types[wire]}" if wire in names else str(diagram.types[wire]))
            for wire in wires
        )

    # Columns count down from 0, where the outputs are. Each wire is needed at its leftmost reader's.
    needed: dict[int, int] = {}
    columns = []
    for node in reversed(diagram.nodes):
        columns.append(min((needed.get(wire, 0) for wire in node.outputs), default=0) - 2)
        needed.update({wire: min(needed.get(wire, 0), columns[-1]) for wire in node.inputs})
    glyphs: list[Glyph] = []
    producers: list[End] = []
    readers: list[list[End]] = [[] for _ in diagram.types]

    def add(glyph: Glyph, inputs: tuple[int, ...]) -> None:
        for port, wire in enumerate(inputs):
            readers[wire].append((len(glyphs), port))
        producers.extend((len(glyphs), port) for port in range(len(glyph.outputs)))
        glyphs.append(glyph)

    if diagram.dom:
        first_column = min(columns, default=0) - 2
        input_captions = captions(range(len(diagram.dom)))
        add(Glyph(Shape.ENDS, first_column, (), diagram.dom, captions=input_captions), ())
    for number, (node, column) in enumerate(zip(diagram.nodes, columns[::-1], strict=True)):
        glyph = _glyph(node.box, column)
        label = short(glyph.label) + marks.get(node.outputs[0] if node.outputs else -1, "")
        add(replace(glyph, label=label, captions=captions(node.outputs), node=number), node.inputs)
    if diagram.outputs or not glyphs:
        add(Glyph(Shape.ENDS, 0, diagram.cod, ()), diagram.outputs)
    links = []
    for producer, wire_readers, wire in zip(producers, readers, diagram.types, strict=True):
        links += _route(glyphs, producer, wire_readers, wire)
    dense = {column: number for number, column in enumerate(sorted({glyph.column for glyph in glyphs}))}
    return Figure(tuple(replace(glyph, column=dense[glyph.column]) for glyph in glyphs), tuple(links))


def _route(glyphs: list[Glyph], producer: End, readers: list[End], wire: Type) -> list[tuple[End, End]]:
    """The links that carry one wire to its readers. It appends their copy and discard dots to `glyphs`.

    The wire runs on to its last reader, and a dot branches off just before each of the others.
    """
    if not readers:
        glyphs.append(Glyph(Shape.DISCARD, glyphs[producer[0]].column + 1, (wire,), ()))
        return [(producer, (len(glyphs) - 1, 0))]
    links: list[tuple[End, End]] = []
    remaining = len(readers)
    ordered = sorted(readers, key=lambda reader: glyphs[reader[0]].column)
    for column, group in groupby(ordered, lambda reader: glyphs[reader[0]].column):
        in_column = list(group)
        if remaining == 1:
            return [*links, (producer, in_column[0])]
        remaining -= len(in_column)
        branches = len(in_column) + 1 if remaining else len(in_column)
        glyphs.append(Glyph(Shape.COPY, column - 1, (wire,), (wire,) * branches))
        dot = len(glyphs) - 1
        links.append((producer, (dot, 0)))
        links += [((dot, port), reader) for port, reader in enumerate(in_column)]
        producer = dot, len(in_column)
    return links


def _glyph(box: Box, column: int) -> Glyph:
    role = box.role
    tone = {Kind.LEARNER: Tone.LEARNER, Kind.DEF: Tone.DEF}.get(role, Tone.FIXED)
    glyph = Glyph(Shape.BOX, column, box.dom, box.cod, box.name, (), tone, box.random, box.kind is Kind.HOLE)
    if box.kind is Kind.BUILTIN:
        glyph = replace(glyph, label=builtin_label(box))
    if sign := record_of(box).sign:
        return replace(glyph, shape=Shape.OPERATOR, label=_TYPESET_SIGNS.get(sign, sign))
    if box.key == (Kind.BUILTIN, "constant"):
        return replace(glyph, shape=Shape.TRIANGLE, label=constant_label(box))
    if box.key == (Kind.BUILTIN, "convert"):
        return replace(glyph, label=f"as {box.cod[0]}")
    if box.dom:
        return replace(glyph, shape=_outline(box)) if tone is Tone.LEARNER and not box.random else glyph
    if not box.random:
        return replace(glyph, shape=Shape.TRIANGLE)
    if role in (Kind.LEARNER, Kind.PROCESS):
        return glyph
    return replace(glyph, shape=Shape.BAR, label="any" if role == Kind.FORALL else box.name, random=False)


def _outline(box: Box) -> Shape:
    """A learner's shape: an encoder narrows and a decoder widens. Where sizes are not known, its name decides."""
    if all(wire.concrete for wire in box.dom + box.cod):
        before, after = (sum(wire.size for wire in side) for side in (box.dom, box.cod))
        if not all(wire.discrete for wire in box.cod) and max(before, after) >= 4 * min(before, after):
            return Shape.NARROWING if before > after else Shape.WIDENING
        return Shape.BOX
    return {"enc": Shape.NARROWING, "dec": Shape.WIDENING}.get(box.name.rpartition(".")[2], Shape.BOX)
