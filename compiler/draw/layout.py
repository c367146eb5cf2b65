"""Places a figure. Wires bend only between columns, so they never cross a box or a label."""

from dataclasses import dataclass
from functools import partial

from lossloom.compiler.draw.figure import End, Figure, Glyph, Shape
from lossloom.compiler.draw.glyphs import CAPTION_SIZE, look, port_height, size, wire_depth
from lossloom.compiler.draw.heights import hop_heights, tops_of
from lossloom.compiler.draw.palette import Palette
from lossloom.compiler.draw.scene import Path, Point, Scene, Text, text_width


@dataclass(frozen=True)
class Layout:
    """Where a figure's glyphs and wires lie on the page.

    `corners` has the top left of each glyph, and `wires` a path for each link. `level` is the outputs' height.
    """

    scene: Scene
    corners: list[Point]
    wires: list[Path]
    level: float


def lay_out(figure: Figure, palette: Palette) -> Layout:
    glyphs, routes = _with_lanes(figure)
    hops = [hop for route in routes for hop in route]
    tops = tops_of(glyphs, hops)
    heights = partial(hop_heights, glyphs, tops)

    # A column fits its glyphs and their captions, and the gap after it fits its wires' bends.
    columns = 1 + max(glyph.column for glyph in glyphs)
    widths = [0.0] * columns
    gaps = [8.0] * columns
    for glyph in glyphs:
        caption_width = max((text_width(text, CAPTION_SIZE) + 7 for text in glyph.captions), default=0)
        widths[glyph.column] = max(widths[glyph.column], size(glyph)[0] + caption_width)
    for start, end in hops:
        column = glyphs[start[0]].column
        before, after = heights(start, end)
        if abs(before - after) > 1:
            gaps[column] = max(gaps[column], min(70, 14 + 0.4 * abs(before - after)))
    lefts = [0.0]
    for width, gap in zip(widths, gaps, strict=True):
        lefts.append(lefts[-1] + width + gap)

    wires = []
    for route in routes:
        first_start, _ = route[0]
        first = glyphs[first_start[0]]
        segments: list[tuple[Point, ...]] = []
        for start, end in route:
            column = glyphs[start[0]].column
            before, after = heights(start, end)
            # A copy's wires fan out from the dot itself.
            bend = lefts[column] + (wire_depth(first) if glyphs[start[0]].shape is Shape.COPY else widths[column])
            middle = (bend + lefts[column + 1]) / 2
            if before != after:
                segments += [((bend, before),), ((middle, before), (middle, after), (lefts[column + 1], after))]
        last = glyphs[end[0]]
        segments.append(((lefts[last.column] + wire_depth(last), after),))
        origin = lefts[first.column] + wire_depth(first), heights(*route[0])[0]
        wires.append(Path(origin, tuple(segments), palette.of(last.inputs[end[1]]), width=1.6))

    corners = [(lefts[glyph.column], top) for glyph, top in zip(figure.glyphs, tops, strict=False)]
    bottom = max(top + size(glyph)[1] for glyph, top in zip(glyphs, tops, strict=True))
    scene = Scene(lefts[-1] - gaps[-1], bottom, [*wires])
    for glyph, (x, y) in zip(figure.glyphs, corners, strict=True):
        scene.shapes.append(((x, y), look(glyph, palette)))
        for port, (caption, wire) in enumerate(zip(glyph.captions, glyph.outputs, strict=False)):
            caption_x = x + size(glyph)[0] + 5
            caption_y = y + port_height(glyph, port, len(glyph.outputs)) - CAPTION_SIZE / 2 - 2.5
            scene.shapes.append(Text((caption_x, caption_y), caption, CAPTION_SIZE, palette.of(wire), "start"))
    output_levels = (
        top + size(glyph)[1] / 2
        for glyph, top in zip(glyphs, tops, strict=True)
        if glyph.shape is Shape.ENDS and glyph.inputs
    )
    return Layout(scene, corners, wires, next(output_levels, scene.height / 2))


def _with_lanes(figure: Figure) -> tuple[list[Glyph], list[list[tuple[End, End]]]]:
    """Reserves a place for each long wire in every column that it crosses, and cuts each link into hops."""
    glyphs = list(figure.glyphs)
    routes = []
    for start, end in figure.links:
        wire = glyphs[end[0]].inputs[end[1]]
        stops = [start]
        for column in range(glyphs[start[0]].column + 1, glyphs[end[0]].column):
            stops.append((len(glyphs), 0))
            glyphs.append(Glyph(Shape.LANE, column, (wire,), (wire,)))
        routes.append(list(zip(stops, [*stops[1:], end], strict=True)))
    return glyphs, routes
