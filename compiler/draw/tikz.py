"""Writes a scene as a LaTeX document with one TikZ picture."""

from lossloom.compiler.draw.scene import Circle, Path, Picture, Point, Scene, Text, number
from lossloom.compiler.explain.notation import tex_text

# TeX can't hold a length above 16,383 points.
_LONGEST = 14_000


def tikz(scene: Scene) -> str:
    factor = min(1, _LONGEST / max(scene.width, scene.height))
    shapes = [shape for shape in scene.flat(factor=factor) if not isinstance(shape, Picture)]
    painted = ((shape.colour,) if isinstance(shape, Text) else (shape.fill, shape.stroke) for shape in shapes)
    colours = dict.fromkeys(colour for pair in painted for colour in pair if colour)
    return "\n".join(
        [
            r"\documentclass[tikz]{standalone}",
            r"\begin{document}",
            r"\begin{tikzpicture}[x=1pt, y=-1pt, line join=round, inner sep=0pt]",
            *(rf"\definecolor{{{_colour(colour)}}}{{HTML}}{{{colour[1:].upper()}}}" for colour in colours),
            *map(_command, shapes),
            r"\end{tikzpicture}",
            "\\end{document}\n",
        ]
    )


def _colour(colour: str | None) -> str:
    return f"loom{colour[1:]}" if colour else "none"


def _point(point: Point) -> str:
    return f"({number(point[0])},{number(point[1])})"


def _command(shape: Path | Circle | Text) -> str:
    if isinstance(shape, Text):
        size, anchor = number(shape.size), "mid west" if shape.anchor == "start" else "mid"
        font = rf"\fontsize{{{size}}}{{{size}}}\selectfont\ttfamily"
        style = f"anchor={anchor}, text={_colour(shape.colour)}, font={font}"
        return rf"\node[{style}] at {_point(shape.at)} {{{tex_text(shape.text)}}};"
    paint = f"draw={_colour(shape.stroke)}, fill={_colour(shape.fill)}"
    if isinstance(shape, Circle):
        return rf"\path[{paint}, line width=1.2pt] {_point(shape.centre)} circle[radius={number(shape.radius)}pt];"
    steps = (
        ".. controls {} and {} .. {}".format(*map(_point, segment)) if segment[1:] else f"-- {_point(segment[0])}"
        for segment in shape.segments
    )
    style = f"{paint}, line width={number(shape.width)}pt"
    if shape.dashed:
        style += ", dash pattern=on 3pt off 2.5pt"
    closing = " -- cycle" if shape.closed else ""
    return rf"\path[{style}] {_point(shape.start)} {' '.join(steps)}{closing};"
