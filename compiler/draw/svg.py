"""Writes a scene as SVG."""

from html import escape

from lossloom.compiler.draw.scene import Circle, Path, Picture, Point, Scene, Text, number

_FONTS = "DejaVu Sans Mono, Menlo, Consolas, Liberation Mono, monospace"


def svg(scene: Scene) -> str:
    """The scene as SVG text. It has no ids and no style sheet, so several can stand in one page."""
    width, height = number(scene.width), number(scene.height)
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'role="img" font-family="{_FONTS}" stroke-linejoin="round">'
    )
    return "\n".join([opening, f"<title>{escape(scene.title)}</title>", *map(_element, scene.flat()), "</svg>\n"])


def _point(point: Point) -> str:
    return f"{number(point[0])},{number(point[1])}"


def _element(shape: Path | Circle | Text | Picture) -> str:
    if isinstance(shape, Picture):
        place = (
            f'x="{number(shape.at[0])}" y="{number(shape.at[1])}" '
            f'width="{number(shape.side)}" height="{number(shape.side)}"'
        )
        return f'<image {place} href="{escape(shape.uri)}"/>'
    if isinstance(shape, Text):
        x, y = shape.at[0], shape.at[1] + 0.34 * shape.size  # SVG places text by its baseline.
        style = f'font-size="{number(shape.size)}" fill="{shape.colour}" text-anchor="{shape.anchor}"'
        if shape.bold:
            style += ' font-weight="bold"'
        return f'<text x="{number(x)}" y="{number(y)}" {style}>{escape(shape.text)}</text>'
    paint = f'fill="{shape.fill or "none"}" stroke="{shape.stroke or "none"}"'
    if isinstance(shape, Circle):
        x, y = shape.centre
        return f'<circle cx="{number(x)}" cy="{number(y)}" r="{number(shape.radius)}" {paint} stroke-width="1.2"/>'
    steps = " ".join(("C" if len(segment) > 1 else "L") + " ".join(map(_point, segment)) for segment in shape.segments)
    dashes = ' stroke-dasharray="3 2.5"' if shape.dashed else ""
    outline = f"M{_point(shape.start)} {steps}"
    if shape.closed:
        outline += " Z"
    return f'<path d="{outline}" {paint} stroke-width="{number(shape.width)}"{dashes}/>'
