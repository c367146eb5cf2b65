"""The key to a picture, which lists only what the picture uses."""

from collections.abc import Iterator
from dataclasses import replace

from lossloom.compiler.draw.figure import Glyph, Shape, Tone, short
from lossloom.compiler.draw.glyphs import harpoon, look
from lossloom.compiler.draw.palette import GREY, Palette
from lossloom.compiler.draw.scene import Path, Scene, Text, text_width
from lossloom.compiler.draw.sheet import Drawing
from lossloom.compiler.types import REAL

_TEXT_SIZE, _LINE_HEIGHT, _GAP = 9, 24, 18
_BLANK = Glyph(Shape.BOX, 0, (REAL,), (REAL,))
_SHAPES = {Shape.BAR: "source", Shape.TRIANGLE: "constant", Shape.COPY: "copy", Shape.DISCARD: "discard"}
_TONES = {Tone.LEARNER: "learner", Tone.FIXED: "fixed", Tone.DEF: "def"}


def legend(sheet: Drawing, palette: Palette, width: float) -> Scene:
    scene = Scene(0, 0)
    for entries in (_symbols(sheet, palette), _wires(sheet, palette)):
        x = float("inf")  # Each group starts a new line.
        for sample, words in entries:
            length = sample.width + 6 + text_width(words, _TEXT_SIZE)
            if x + length > width:
                x = 0
                scene.height += _LINE_HEIGHT
            middle = scene.height - _LINE_HEIGHT / 2
            scene.shapes += [
                ((x, middle - sample.height / 2), sample),
                Text((x + sample.width + 6, middle), words, _TEXT_SIZE, GREY, "start"),
            ]
            scene.width = max(scene.width, x + length)
            x = x + length + _GAP
    return scene


def _symbols(sheet: Drawing, palette: Palette) -> Iterator[tuple[Scene, str]]:
    """A sample of each kind of glyph in the picture, with its meaning."""
    glyphs = [glyph for row in sheet.rows for figure in row.figures for glyph in figure.glyphs]
    boxes = [
        glyph
        for glyph in glyphs
        if glyph.shape in (Shape.BOX, Shape.NARROWING, Shape.WIDENING) or glyph.tone is Tone.LEARNER
    ]
    tones = {glyph.tone for glyph in boxes}
    shapes = {glyph.shape for glyph in glyphs}
    samples = [(replace(_BLANK, tone=tone), words) for tone, words in _TONES.items() if tone in tones]
    if any(glyph.random for glyph in glyphs):
        samples.append((replace(_BLANK, random=True), "random"))
    if any(glyph.marked for glyph in glyphs):
        samples.append((replace(_BLANK, marked=True), "rewritten"))
    if any(glyph.hole for glyph in glyphs):
        samples.append((replace(_BLANK, hole=True), "hole"))
    samples += [(replace(_BLANK, shape=shape), words) for shape, words in _SHAPES.items() if shape in shapes]
    for glyph, words in samples:
        if glyph.shape is Shape.BAR and any(row.right for row in sheet.rows):
            words += " (same name, same sample)"
        yield look(glyph, palette).scaled(1 if glyph.shape in (Shape.COPY, Shape.DISCARD) else 0.62), words
    if any(any(row.sign.moves) for row in sheet.rows if row.sign):
        yield harpoon((True, False)).scaled(0.62), "trains the learners above it"


def _wires(sheet: Drawing, palette: Palette) -> Iterator[tuple[Scene, str]]:
    """A sample of each type's wire, with its name."""
    for wire in sheet.types:
        label = short(wire.name)
        if wire.concrete and wire.name.isidentifier() and wire.name != wire.kind:
            label += f" = {wire.kind}{list(wire.shape)}"
        line = Path((0, 1), (((18, 1),),), palette.of(wire), width=1.6)
        yield Scene(18, 2, [line]), label
