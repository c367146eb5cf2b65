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

# A hop is the part of a wire between two neighbouring columns.
Hops = Sequence[tuple[End, End]]
_POINTS_PER_INCH = 72
_CLEARANCE, _LEAST_CLEARANCE = 12, 7
# Numbers of glyphs. The more a figure has, the less effort its layout gets.
_SMALL, _LARGE, _HUGE = 80, 600, 2500
_ATTEMPTS = 5


def tops_of(glyphs: Sequence[Glyph], hops: Hops) -> list[float]:
    """The y coordinate of each glyph's top edge. The highest is 0."""
    tops = _by_sweep(glyphs, hops) if len(glyphs) > _HUGE else _by_graphviz(glyphs, hops, 0)
    # Graphviz keeps the first good order that it finds, which depends on the order that it is given.
    attempts = _ATTEMPTS if len(glyphs) <= _SMALL else 1
    for shuffle in range(1, attempts):
        if crossings := _crossings(glyphs, hops, tops):
            other = _by_graphviz(glyphs, hops, shuffle)
            tops = other if _crossings(glyphs, hops, other) < crossings else tops
    _straighten(glyphs, hops, tops)
    highest = min(tops)
    return [top - highest for top in tops]


def hop_heights(glyphs: Sequence[Glyph], tops: Sequence[float], start: End, end: End) -> tuple[float, float]:
    """The y coordinates at which a hop starts and ends."""
    before, after = glyphs[start[0]], glyphs[end[0]]
    return (
        tops[start[0]] + port_height(before, start[1], len(before.outputs)),
        tops[end[0]] + port_height(after, end[1], len(after.inputs)),
    )


def _crossings(glyphs: Sequence[Glyph], hops: Hops, tops: Sequence[float]) -> int:
    placed = [(glyphs[start[0]].column, *hop_heights(glyphs, tops, start, end)) for start, end in hops]
    return sum(
        column == other_column and (left - other_left) * (right - other_right) < 0
        for (column, left, right), (other_column, other_left, other_right) in combinations(placed, 2)
    )


def _pull(glyphs: Sequence[Glyph], start: End, end: End) -> int:
    """How much it matters that a hop runs straight: most for a long wire, and least for a branch of a copy."""
    first, last = glyphs[start[0]].shape, glyphs[end[0]].shape
    if first is Shape.COPY:
        return 1
    return 8 if last in DOTS else 4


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
    """Each glyph's top, as Graphviz places it. `shuffle` seeds the order of its input, and 0 leaves that as it is."""

    def sort_key(item: object) -> int:
        return zlib.crc32(f"{shuffle}{item}".encode()) if shuffle else 0

    effort = {"mclimit": "0.2", "nslimit": "1"} if len(glyphs) > _LARGE else {}
    graph = graphviz.Digraph(
        graph_attr={"rankdir": "LR", "nodesep": str(_CLEARANCE / _POINTS_PER_INCH), "splines": "none", **effort},
        node_attr={"shape": "box", "fixedsize": "shape", "width": "0.25", "label": ""},
    )
    has_ports = [glyph.shape not in DOTS and max(len(glyph.inputs), len(glyph.outputs)) > 1 for glyph in glyphs]
    columns: dict[int, list[str]] = {}
    for number, glyph in sorted(enumerate(glyphs), key=lambda pair: sort_key(pair[0])):
        table = {"label": _ports(glyph), "margin": "0"} if has_ports[number] else {}
        graph.node(str(number), height=f"{size(glyph)[1] / _POINTS_PER_INCH:.5f}", **table)
        columns.setdefault(glyph.column, []).append(str(number))
    graph.body += [f"{{rank=same {' '.join(members)}}}\n" for members in columns.values()]

    def endpoint(side: str, number: int, port: int) -> str:
        return f"{number}:{side}{port}" if has_ports[number] else str(number)

    for start, end in sorted(hops, key=sort_key):
        graph.edge(endpoint("o", *start), endpoint("i", *end), weight=str(_pull(glyphs, start, end)))
    output = pygraphviz.AGraph(string=graph.source).draw(format="plain", prog="dot").decode()
    lines = [line.split() for line in output.splitlines()]
    centres = {int(words[1]): -float(words[3]) * _POINTS_PER_INCH for words in lines if words[:1] == ["node"]}
    return [round(centres[number]) - size(glyph)[1] / 2 for number, glyph in enumerate(glyphs)]


def _by_sweep(glyphs: Sequence[Glyph], hops: Hops) -> list[float]:
    """Each glyph's top, in a figure for which Graphviz would take seconds.

    From left to right, each glyph goes as near as it can to its inputs' level.
    """
    tops = [0.0] * len(glyphs)
    columns: dict[int, list[int]] = {}
    arriving: dict[int, list[tuple[End, End]]] = {}
    for number, glyph in enumerate(glyphs):
        columns.setdefault(glyph.column, []).append(number)
    for start, end in hops:
        arriving.setdefault(end[0], []).append((start, end))
    for _, members in sorted(columns.items()):
        wanted = {}
        for member in members:
            levels = [hop_heights(glyphs, tops, *hop) for hop in arriving.get(member, ())]
            wanted[member] = fmean([before - after for before, after in levels] or [0.0])
        floor = -math.inf
        for member in sorted(members, key=lambda member: wanted[member] + size(glyphs[member])[1] / 2):
            tops[member] = max(floor, wanted[member])
            floor = tops[member] + size(glyphs[member])[1] + _CLEARANCE
        mean_push = fmean(tops[member] - wanted[member] for member in members)
        for member in members:
            tops[member] -= mean_push
    return tops


def _straighten(glyphs: Sequence[Glyph], hops: Hops, tops: list[float]) -> None:
    """Changes `tops` so that more wires run straight.

    Glyphs that straight wires join move as one block, which slides to straighten another wire, if there is room.
    """
    heights = [size(glyph)[1] for glyph in glyphs]
    order = sorted(range(len(glyphs)), key=lambda number: (glyphs[number].column, tops[number]))
    below = {upper: lower for upper, lower in pairwise(order) if glyphs[upper].column == glyphs[lower].column}
    above = {lower: upper for upper, lower in below.items()}
    # Graphviz prints five digits, which in a tall picture can bring neighbours too close.
    for upper, lower in below.items():
        tops[lower] = max(tops[lower], tops[upper] + heights[upper] + _LEAST_CLEARANCE)
    blocks = [[number] for number in range(len(glyphs))]

    def slide(block: list[int], distance: float) -> bool:
        """Moves the block down by `distance` if there is room, and says whether there was."""
        if not distance:
            return True
        for member in block:
            other = (below if distance > 0 else above).get(member)
            if other is not None and blocks[other] is not block:
                upper, lower = (member, other) if distance > 0 else (other, member)
                if tops[lower] - tops[upper] - heights[upper] - abs(distance) < _LEAST_CLEARANCE:
                    return False
        for member in block:
            tops[member] += distance
        return True

    def drop(hop: tuple[End, End]) -> float:
        before, after = hop_heights(glyphs, tops, *hop)
        return after - before

    for start, end in sorted(hops, key=lambda hop: (-_pull(glyphs, *hop), abs(drop(hop)))):
        fall = drop((start, end))
        moves = [(blocks[start[0]], fall), (blocks[end[0]], -fall)]
        (smaller, distance), (larger, _) = sorted(moves, key=lambda move: len(move[0]))
        if smaller is not larger and (slide(smaller, distance) or slide(larger, -distance)):
            larger += smaller
            for member in smaller:
                blocks[member] = larger
