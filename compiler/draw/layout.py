"""Places a figure. Graphviz orders each column and sets the heights, and wires bend only between columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import graphviz
import pygraphviz

from lossloom.compiler.draw.figure import End, Figure, Glyph, Shape
from lossloom.compiler.draw.glyphs import CAPTION_SIZE, DOTS, look, port_height, size, wire_depth
from lossloom.compiler.draw.palette import Palette
from lossloom.compiler.draw.scene import Path, Point, Scene, Text, text_width

_POINTS_PER_INCH = 72
_CLEARANCE = 10
_LARGE = 600


@dataclass(frozen=True)
class Layout:
    """`corners` has the top left of each glyph, and `wires` a path for each link."""

    scene: Scene
    corners: list[Point]
    wires: list[Path]


def lay_out(figure: Figure, palette: Palette) -> Layout:
    glyphs, routes = _with_lanes(figure)
    hops = [hop for route in routes for hop in route]
    tops = _tops(glyphs, hops)

    def height(end: End, ports: int) -> float:
        return tops[end[0]] + port_height(glyphs[end[0]], end[1], ports)

    def heights(start: End, end: End) -> tuple[float, float]:
        return height(start, len(glyphs[start[0]].outputs)), height(end, len(glyphs[end[0]].inputs))

    count = 1 + max(glyph.column for glyph in glyphs)
    widths, gaps = [0.0] * count, [8.0] * count
    for glyph in glyphs:
        caption = max((text_width(text, CAPTION_SIZE) + 7 for text in glyph.captions), default=0)
        widths[glyph.column] = max(widths[glyph.column], size(glyph)[0] + caption)
    for start, end in hops:
        column, (before, after) = glyphs[start[0]].column, heights(start, end)
        if abs(before - after) > 1:
            gaps[column] = max(gaps[column], min(70, 14 + 0.4 * abs(before - after)))
    lefts = [0.0]
    for width, gap in zip(widths, gaps, strict=True):
        lefts.append(lefts[-1] + width + gap)
    wires = []
    for route in routes:
        first, segments = glyphs[route[0][0][0]], list[tuple[Point, ...]]()
        for start, end in route:
            column, (before, after) = glyphs[start[0]].column, heights(start, end)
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
    scene = Scene(
        lefts[-1] - gaps[-1], max(top + size(glyph)[1] for glyph, top in zip(glyphs, tops, strict=True)), [*wires]
    )
    for glyph, (x, y) in zip(figure.glyphs, corners, strict=True):
        scene.shapes.append(((x, y), look(glyph, palette)))
        for port, (caption, wire) in enumerate(zip(glyph.captions, glyph.outputs, strict=False)):
            at = x + size(glyph)[0] + 5, y + port_height(glyph, port, len(glyph.outputs)) - CAPTION_SIZE / 2 - 2.5
            scene.shapes.append(Text(at, caption, CAPTION_SIZE, palette.of(wire), "start"))
    return Layout(scene, corners, wires)


def _with_lanes(figure: Figure) -> tuple[list[Glyph], list[list[tuple[End, End]]]]:
    """Reserves a place for each long wire in every column that it crosses, and cuts each link into hops."""
    glyphs, routes = list(figure.glyphs), []
    for start, end in figure.links:
        wire, stops = glyphs[end[0]].inputs[end[1]], [start]
        for column in range(glyphs[start[0]].column + 1, glyphs[end[0]].column):
            stops.append((len(glyphs), 0))
            glyphs.append(Glyph(Shape.LANE, column, (wire,), (wire,)))
        routes.append(list(zip(stops, [*stops[1:], end], strict=True)))
    return glyphs, routes


def _tops(glyphs: Sequence[Glyph], hops: Sequence[tuple[End, End]]) -> list[float]:
    effort = {"mclimit": "0.2", "nslimit": "1"} if len(glyphs) > _LARGE else {}
    graph = graphviz.Digraph(
        graph_attr={"rankdir": "LR", "nodesep": str(_CLEARANCE / _POINTS_PER_INCH), "splines": "none", **effort},
        node_attr={"shape": "box", "fixedsize": "true", "width": "0.5", "label": "", "fontsize": "1", "margin": "0"},
    )
    has_ports = [glyph.shape not in DOTS and max(len(glyph.inputs), len(glyph.outputs)) > 1 for glyph in glyphs]
    columns: dict[int, list[str]] = {}
    for number, glyph in enumerate(glyphs):
        sides = (
            "|".join(f"<{side}{port}>" for port in range(len(wires)))
            for side, wires in (("i", glyph.inputs), ("o", glyph.outputs))
        )
        record = {"shape": "record", "label": "{{" + "}|{".join(sides) + "}}"} if has_ports[number] else {}
        graph.node(str(number), height=f"{size(glyph)[1] / _POINTS_PER_INCH:.5f}", **record)
        columns.setdefault(glyph.column, []).append(str(number))
    graph.body += [f"{{rank=same {' '.join(members)}}}\n" for members in columns.values()]
    for (start, out), (end, into) in hops:
        # A long wire pulls hardest to run straight, and then one that has a box at each end.
        dots = [glyphs[at].shape for at in (start, end)]
        weight = 8 if dots == [Shape.LANE] * 2 else 1 if dots[0] is Shape.COPY else 4
        tail, head = (
            f"{at}:{side}{port}" if has_ports[at] else str(at)
            for at, side, port in ((start, "o", out), (end, "i", into))
        )
        graph.edge(tail, head, weight=str(weight))
    lines = (
        line.split()
        for line in pygraphviz.AGraph(string=graph.source).draw(format="plain", prog="dot").decode().splitlines()
    )
    centres = {int(words[1]): -float(words[3]) * _POINTS_PER_INCH for words in lines if words[0] == "node"}
    tops = [round(centres[number]) - size(glyph)[1] / 2 for number, glyph in enumerate(glyphs)]
    highest = min(tops)
    return [top - highest for top in tops]
