"""Writes a sheet as a Graphviz graph, with a cluster for each row."""

from html import escape

import graphviz

from lossloom.compiler.draw.figure import Figure, Glyph, Shape, Tone
from lossloom.compiler.draw.palette import INK, PALE, PAPER, Palette
from lossloom.compiler.draw.sheet import Drawing, Sign

_FILLS = {Tone.LEARNER: INK, Tone.FIXED: PAPER, Tone.DEF: PALE}
_HARPOONS = {(True, False): "\u21c0", (False, True): "\u21bd", (True, True): "\u21cc", (False, False): "="}


def dot(sheet: Drawing, palette: Palette) -> str:
    font = {"fontname": "monospace", "fontsize": "11"}
    graph = graphviz.Digraph(
        graph_attr={"rankdir": "LR", "ranksep": "0.2", "bgcolor": PAPER, "labeljust": "l", **font},
        node_attr={"shape": "plain", **font},
        edge_attr={"arrowhead": "none", "penwidth": "1.6", **font, "fontsize": "8"},
    )
    # Graphviz stacks clusters from the bottom up.
    for number, row in reversed(list(enumerate(sheet.rows))):
        with graph.subgraph(name=f"cluster_{number}", graph_attr={"label": _html(row.title), "color": PALE}) as cluster:
            _, last = _add_figure(cluster, f"left{number}_", row.left, palette)
            if row.sign:
                cluster.node(f"sign{number}", _sign(row.sign))
                cluster.edge(last, f"sign{number}", style="invis")
                if row.right:
                    roots, _ = _add_figure(cluster, f"right{number}_", row.right, palette)
                    for root in roots:
                        cluster.edge(f"sign{number}", root, style="invis")
    source: str = graph.source
    return source


def _escaped(text: str) -> str:
    # Graphviz expands \N and its kin even in HTML labels.
    return escape(text).replace("\\", "\\\\") or " "


def _html(text: str) -> str:
    return f"<{_escaped(text)}>"


def _sign(sign: Sign) -> str:
    above, below = (_escaped(", ".join(words)) for words in (sign.above, sign.below))
    return f'<{above}<br/><font point-size="24">{_HARPOONS[sign.moves]}</font><br/>{below}>'


def _add_figure(graph: graphviz.Digraph, prefix: str, figure: Figure, palette: Palette) -> tuple[list[str], str]:
    """Adds a figure to the graph. Returns the names of its nodes that have no inputs, and of its rightmost node."""
    for number, glyph in enumerate(figure.glyphs):
        if glyph.shape in (Shape.COPY, Shape.DISCARD):
            colour = palette.of(glyph.inputs[0])
            fill = colour if glyph.shape is Shape.COPY else PAPER
            graph.node(
                f"{prefix}{number}", "", shape="circle", width="0.08", style="filled", color=colour, fillcolor=fill
            )
        elif glyph.shape is Shape.TRIANGLE and len(glyph.outputs) == 1:
            paint = {
                "style": "filled",
                "fillcolor": _FILLS[glyph.tone],
                "fontcolor": PAPER if glyph.tone is Tone.LEARNER else INK,
            }
            graph.node(f"{prefix}{number}", _html(glyph.label), shape="triangle", orientation="90", margin="0", **paint)
        else:
            graph.node(f"{prefix}{number}", _table(glyph))

    def end(number: int, side: str, port: int) -> str:
        glyph = figure.glyphs[number]
        is_plain = glyph.shape in (Shape.COPY, Shape.DISCARD) or (
            glyph.shape is Shape.TRIANGLE and len(glyph.outputs) == 1
        )
        if is_plain:
            return f"{prefix}{number}"
        return f"{prefix}{number}:{side}{port}:{'w' if side == 'i' else 'e'}"

    for (start, out), (finish, into) in figure.links:
        glyph = figure.glyphs[start]
        colour = palette.of(glyph.outputs[out])
        caption = _html(glyph.captions[out]) if glyph.captions else None
        graph.edge(end(start, "o", out), end(finish, "i", into), caption, color=colour, fontcolor=colour)
    rightmost = max(range(len(figure.glyphs)), key=lambda number: figure.glyphs[number].column)
    roots = [f"{prefix}{number}" for number, glyph in enumerate(figure.glyphs) if not glyph.inputs]
    return roots, f"{prefix}{rightmost}"


def _table(glyph: Glyph) -> str:
    """The glyph as an HTML label, with a cell for each port."""

    def ports(side: str, count: int, fill: str = "") -> str:
        rows = "".join(f'<tr><td port="{side}{port}" width="4" height="18"></td></tr>' for port in range(count))
        return f'<td{fill}><table border="0" cellspacing="0" cellpadding="0">{rows}</table></td>' if count else ""

    is_boxed = glyph.shape not in (Shape.BAR, Shape.ENDS)
    if glyph.hole:
        style = "dashed"
    elif glyph.random or glyph.shape is Shape.OPERATOR:
        style = "rounded"
    else:
        style = "solid"
    frame = f'border="1" style="{style}" bgcolor="{_FILLS[glyph.tone]}"' if is_boxed else 'border="0"'
    ink = PAPER if glyph.tone is Tone.LEARNER else INK
    label = f'<td cellpadding="3"><font color="{ink}">{_escaped(glyph.label)}</font></td>'
    bar_fill = f' bgcolor="{INK}"' if glyph.shape is Shape.BAR else ""
    cells = ports("i", len(glyph.inputs)) + label + ports("o", len(glyph.outputs), bar_fill)
    return f'<<table {frame} cellborder="0" cellspacing="0" cellpadding="0"><tr>{cells}</tr></table>>'
