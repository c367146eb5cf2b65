"""The size and the look of each glyph."""

from dataclasses import replace

from lossloom.compiler.draw.figure import Glyph, Shape, Tone
from lossloom.compiler.draw.palette import GREY, HIGHLIGHT, INK, PALE, PAPER, Palette
from lossloom.compiler.draw.scene import Circle, Path, Scene, Text, polygon, rounded, text_width

LABEL_SIZE, CAPTION_SIZE = 11, 8
_PITCH = 24
_BAR_WIDTH = 5
_SLOPE = 5
_DIE_WIDTH = 13  # A random box shows a die beside its label.
DOTS = (Shape.COPY, Shape.DISCARD, Shape.LANE)
_FILLS = {Tone.LEARNER: INK, Tone.FIXED: PAPER, Tone.DEF: PALE}


def size(glyph: Glyph) -> tuple[float, float]:
    """The width and height of the glyph itself. Its captions stand to its right, within that height."""
    label_width = text_width(glyph.label, LABEL_SIZE)
    height = _PITCH * max(len(glyph.inputs), len(glyph.outputs), 1)
    match glyph.shape:
        case Shape.COPY | Shape.DISCARD | Shape.LANE:
            return 7, 8
        case Shape.ENDS:
            return 4 if glyph.outputs else 18, height
        case Shape.OPERATOR:
            return 20, _PITCH
        case Shape.BAR:
            return label_width + 5 + _BAR_WIDTH, height
        case Shape.TRIANGLE:
            return max(22, 1.7 * label_width + 12), height + 6
        case Shape.NARROWING | Shape.WIDENING:
            return label_width + 16, height + 2 * _SLOPE
    return label_width + 16 + (_DIE_WIDTH if glyph.random else 0), height


def pitch(glyph: Glyph) -> int:
    """The distance between ports. It is the same on most glyphs, so that parallel wires can run straight."""
    if glyph.shape in DOTS:
        return 0
    return _PITCH // 2 if glyph.shape is Shape.OPERATOR else _PITCH


def port_height(glyph: Glyph, port: int, ports: int) -> float:
    """How far a port is below the glyph's top. `ports` is the number on its side."""
    return size(glyph)[1] / 2 + pitch(glyph) * (port - (ports - 1) / 2)


def wire_depth(glyph: Glyph) -> float:
    """How far from the glyph's left edge its wires end, out of sight beneath it."""
    width = size(glyph)[0]
    return width if glyph.shape in (Shape.BAR, Shape.TRIANGLE, Shape.ENDS) else width / 2


def look(glyph: Glyph, palette: Palette) -> Scene:
    """The shapes that draw a glyph, measured from its top left corner."""
    width, height = size(glyph)
    middle = height / 2
    fill = _FILLS[glyph.tone]
    text = Text((width / 2, middle), glyph.label, LABEL_SIZE, PAPER if glyph.tone is Tone.LEARNER else INK)
    scene = Scene(width, height)
    shapes = scene.shapes
    if glyph.marked:
        shapes.append(rounded(-3.5, -3.5, width + 3.5, height + 3.5, 4, HIGHLIGHT, None))
    match glyph.shape:
        case Shape.ENDS | Shape.LANE:
            return scene
        case Shape.COPY:
            shapes.append(Circle((width / 2, middle), 3.2, palette.of(glyph.inputs[0])))
            return scene
        case Shape.DISCARD:
            shapes.append(Circle((width / 2, middle), 2.9, PAPER, palette.of(glyph.inputs[0])))
            return scene
        case Shape.OPERATOR:
            shapes += [Circle((width / 2, middle), 9.5, PAPER, INK), replace(text, size=13)]
            return scene
        case Shape.BAR:
            corners = [(width - _BAR_WIDTH, 1), (width, 1), (width, height - 1), (width - _BAR_WIDTH, height - 1)]
            fill = GREY if glyph.tone is Tone.DEF else INK
            text = replace(text, at=(0, middle), anchor="start")
        case Shape.TRIANGLE:
            corners = [(0, middle), (width, 0), (width, height)]
            text = replace(text, at=(width - 3 - text_width(glyph.label, LABEL_SIZE) / 2, middle))
        case _:
            left = _SLOPE if glyph.shape is Shape.WIDENING else 0
            right = _SLOPE if glyph.shape is Shape.NARROWING else 0
            corners = [(0, 1.4 * left), (width, 1.4 * right), (width, height - 1.4 * right), (0, height - 1.4 * left)]
    outline: Path = rounded(0, 0, width, height, 9, fill, INK) if glyph.random else polygon(corners, fill)
    if glyph.hole:  # A dashed halo, which shows on a black box too.
        shapes += [
            replace(outline, fill=None, width=5.8, stroke=GREY, dashed=True),
            replace(outline, width=4.4, stroke=PAPER),
        ]
    shapes.append(outline)
    if glyph.random:
        text = replace(text, at=((width - _DIE_WIDTH) / 2, middle))
        x = width - _DIE_WIDTH / 2 - 5
        shapes.append(replace(rounded(x - 4.5, middle - 4.5, x + 4.5, middle + 4.5, 1.5, None, text.colour), width=0.7))
        shapes += [Circle((x + offset, middle + offset), 0.9, text.colour) for offset in (-2.2, 0, 2.2)]
    if glyph.label:
        shapes.append(text)
    return scene


def harpoon(moves: tuple[bool, bool]) -> Scene:
    """The arrow between a law's sides. It points away from each trained side, or is an equals sign if neither is."""
    width, middle = 44, 8
    apart = 2.2 if moves[0] == moves[1] else 0.0
    scene = Scene(width, 2 * middle)
    upper, lower = middle - apart, middle + apart
    if moves[0]:
        scene.shapes.append(Path((0, upper), (((width, upper),), ((width - 8, upper - 5.5),)), width=1.4))
    if moves[1]:
        scene.shapes.append(Path((width, lower), (((0, lower),), ((8, lower + 5.5),)), width=1.4))
    if not any(moves):
        scene.shapes += [Path((12, y), (((width - 12, y),),), width=1.4) for y in (upper, lower)]
    return scene
