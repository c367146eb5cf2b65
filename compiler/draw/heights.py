"""The height of each glyph: Graphviz orders and spaces each column, and then wires are pulled straight."""

import math
import zlib
from collections.abc import Sequence
from itertools import combinations, pairwise
from statistics import fmean

import graphviz
import pygraphviz

from lossloom.compiler.draw.figure import End, Glyph, Shape
from lossloom.compiler.draw.glyphs import DOTS, pitch, port_height, size

Hops = Sequence[tuple[End, End]]
_POINTS_PER_INCH = 72
_CLEARANCE, _LEAST_CLEARANCE = 12, 7
_SMALL, _LARGE, _HUGE, _ATTEMPTS = 80, 600, 2500, 5


def tops_of(glyphs: Sequence[Glyph], hops: Hops) -> list[float]:
    """Each hop joins two neighbouring columns."""
    tops = _by_sweep(glyphs, hops) if len(glyphs) > _HUGE else _by_graphviz(glyphs, hops, 0)
    # Graphviz keeps the first good order that it finds, which depends on the order that it is given.
    for shuffle in range(1, _ATTEMPTS if len(glyphs) <= _SMALL else 0):
        if crossings := _crossings(glyphs, hops, tops):
            other = _by_graphviz(glyphs, hops, shuffle)
            tops = other if _crossings(glyphs, hops, other) < crossings else tops
    _straighten(glyphs, hops, tops)
    highest = min(tops)
    return [top - highest for top in tops]


def hop_heights(glyphs: Sequence[Glyph], tops: Sequence[float], start: End, end: End) -> tuple[float, float]:
    before, after = glyphs[start[0]], glyphs[end[0]]
    return (
        tops[start[0]] + port_height(before, start[1], len(before.outputs)),
        tops[end[0]] + port_height(after, end[1], len(after.inputs)),
    )


def _crossings(glyphs: Sequence[Glyph], hops: Hops, tops: Sequence[float]) -> int:
    placed = [(glyphs[start[0]].column, *hop_heights(glyphs, tops, start, end)) for start, end in hops]
    return sum(a[0] == b[0] and (a[1] - b[1]) * (a[2] - b[2]) < 0 for a, b in combinations(placed, 2))


def _pull(glyphs: Sequence[Glyph], start: End, end: End) -> int:
    """A long wire pulls hardest to run straight, and a branch of a copy least."""
    first, last = glyphs[start[0]].shape, glyphs[end[0]].shape
    return 1 if first is Shape.COPY else 8 if last in DOTS else 4


def _ports(glyph: Glyph) -> str:
    """A table with a cell for each port. It has no text, so Graphviz needs no fonts."""
    columns = []
    for side, count in (("i", len(glyph.inputs)), ("o", len(glyph.outputs))):
        cells = (
            f'<tr><td port="{side}{port}" width="9" height="{pitch(glyph)}" fixedsize="true"></td></tr>'
            for port in range(count)
        )
        extent = f'width="9" height="{pitch(glyph) * count}" fixedsize="true"'
        if count:
            columns.append(
                f'<td><table border="0" cellspacing="0" cellpadding="0" {extent}>{"".join(cells)}</table></td>'
            )
    return f'<<table border="0" cellspacing="0" cellpadding="0"><tr>{"".join(columns)}</tr></table>>'


def _by_graphviz(glyphs: Sequence[Glyph], hops: Hops, shuffle: int) -> list[float]:
    def place(item: object) -> int:
        return shuffle and zlib.crc32(f"{shuffle}{item}".encode())

    effort = {"mclimit": "0.2", "nslimit": "1"} if len(glyphs) > _LARGE else {}
    graph = graphviz.Digraph(
        graph_attr={"rankdir": "LR", "nodesep": str(_CLEARANCE / _POINTS_PER_INCH), "splines": "none", **effort},
        node_attr={"shape": "box", "fixedsize": "shape", "width": "0.25", "label": ""},
    )
    has_ports = [glyph.shape not in DOTS and max(len(glyph.inputs), len(glyph.outputs)) > 1 for glyph in glyphs]
    columns: dict[int, list[str]] = {}
    for number, glyph in sorted(enumerate(glyphs), key=lambda pair: place(pair[0])):
        table = {"label": _ports(glyph), "margin": "0"} if has_ports[number] else {}
        graph.node(str(number), height=f"{size(glyph)[1] / _POINTS_PER_INCH:.5f}", **table)
        columns.setdefault(glyph.column, []).append(str(number))
    graph.body += [f"{{rank=same {' '.join(members)}}}\n" for members in columns.values()]
    for start, end in sorted(hops, key=place):
        tail, head = (
            f"{at}:{side}{port}" if has_ports[at] else str(at) for side, (at, port) in (("o", start), ("i", end))
        )
        graph.edge(tail, head, weight=str(_pull(glyphs, start, end)))
    lines = map(
        str.split, pygraphviz.AGraph(string=graph.source).draw(format="plain", prog="dot").decode().splitlines()
    )
    centres = {int(words[1]): -float(words[3]) * _POINTS_PER_INCH for words in lines if words[:1] == ["node"]}
    return [round(centres[number]) - size(glyph)[1] / 2 for number, glyph in enumerate(glyphs)]


def _by_sweep(glyphs: Sequence[Glyph], hops: Hops) -> list[float]:
    """Where Graphviz would take seconds: from left to right, each glyph goes as near as it can to its inputs' level."""
    tops = [0.0] * len(glyphs)
    columns: dict[int, list[int]] = {}
    arriving: dict[int, list[tuple[End, End]]] = {}
    for number, glyph in enumerate(glyphs):
        columns.setdefault(glyph.column, []).append(number)
    for hop in hops:
        arriving.setdefault(hop[1][0], []).append(hop)
    for _, members in sorted(columns.items()):
        levels = {at: [hop_heights(glyphs, tops, *hop) for hop in arriving.get(at, ())] for at in members}
        wanted = {at: fmean([before - after for before, after in levels[at]] or [0.0]) for at in members}
        floor = -math.inf
        for at in sorted(members, key=lambda at: wanted[at] + size(glyphs[at])[1] / 2):
            tops[at] = max(floor, wanted[at])
            floor = tops[at] + size(glyphs[at])[1] + _CLEARANCE
        pushed = fmean(tops[at] - wanted[at] for at in members)
        for at in members:
            tops[at] -= pushed
    return tops


def _straighten(glyphs: Sequence[Glyph], hops: Hops, tops: list[float]) -> None:
    """Glyphs that straight wires join move as one block, which slides to straighten another wire, if there is room."""
    heights = [size(glyph)[1] for glyph in glyphs]
    order = sorted(range(len(glyphs)), key=lambda number: (glyphs[number].column, tops[number]))
    below = {upper: lower for upper, lower in pairwise(order) if glyphs[upper].column == glyphs[lower].column}
    above = {lower: upper for upper, lower in below.items()}
    # Graphviz prints five digits, which in a tall picture can bring neighbours too close.
    for upper, lower in below.items():
        tops[lower] = max(tops[lower], tops[upper] + heights[upper] + _LEAST_CLEARANCE)
    blocks = [[number] for number in range(len(glyphs))]

    def slide(block: list[int], distance: float) -> bool:
        for member in block if distance else ():
            other = (below if distance > 0 else above).get(member)
            if other is not None and blocks[other] is not block:
                upper, lower = (member, other) if distance > 0 else (other, member)
                if tops[lower] - tops[upper] - heights[upper] - abs(distance) < _LEAST_CLEARANCE:
                    return False
        for member in block if distance else ():
            tops[member] += distance
        return True

    def drop(hop: tuple[End, End]) -> float:
        before, after = hop_heights(glyphs, tops, *hop)
        return after - before

    for hop in sorted(hops, key=lambda hop: (-_pull(glyphs, *hop), abs(drop(hop)))):
        moves = [(blocks[hop[0][0]], drop(hop)), (blocks[hop[1][0]], -drop(hop))]
        (smaller, distance), (larger, _) = sorted(moves, key=lambda move: len(move[0]))
        if smaller is not larger and (slide(smaller, distance) or slide(larger, -distance)):
            larger += smaller
            for member in smaller:
                blocks[member] = larger
