"""Sets a sheet's rows one below another, lined up on their signs, above a legend."""

import textwrap
from collections.abc import Iterator, Sequence

from lossloom.compiler.draw.glyphs import harpoon
from lossloom.compiler.draw.layout import lay_out
from lossloom.compiler.draw.legend import legend
from lossloom.compiler.draw.palette import GREY, INK, PALE, PAPER, Palette
from lossloom.compiler.draw.scene import Path, Scene, Text, rounded, text_width
from lossloom.compiler.draw.sheet import Drawing, Row, Sign

_MARGIN, _GAP = 16, 14
_TITLE_SIZE, _SIGN_SIZE = 12, 9
_LINE_HEIGHT = 11
_SIGN_COLUMNS = 22
_MIN_WIDTH = 420


def compose(sheet: Drawing, palette: Palette) -> Scene:
    """The whole page of a drawing. It has a white ground of its own, so that black learners show on a dark page too."""
    cells = [list(_cells(row, palette)) for row in sheet.rows]
    widths = [max((row[column][0].width for row in cells if column < len(row)), default=0) for column in range(3)]
    title_width = max((text_width(row.title, _TITLE_SIZE) for row in sheet.rows), default=0)
    inner_width = max(sum(widths) + 2 * _GAP, title_width, _MIN_WIDTH)
    key = legend(sheet, palette, inner_width)
    page = Scene(max(inner_width, key.width) + 2 * _MARGIN, 0, title=sheet.title)
    y = float(_MARGIN)
    for row, scenes in zip(sheet.rows, cells, strict=True):
        if row.title:
            page.shapes.append(Text((_MARGIN, y + _TITLE_SIZE / 2), row.title, _TITLE_SIZE, anchor="start", bold=True))
            y += _TITLE_SIZE + 8
        axis = max(level for _, level in scenes)
        left_side_end = _MARGIN + widths[0]
        height = axis + max(scene.height - level for scene, level in scenes)
        for column, (scene, level) in enumerate(scenes):
            if column == 0:
                x = left_side_end - scene.width
            elif column == 1:
                x = left_side_end + _GAP + (widths[1] - scene.width) / 2
            else:
                x = left_side_end + 2 * _GAP + widths[1]
            page.shapes.append(((x, y + axis - level), scene))
        y += height + _GAP
        page.shapes.append(Path((_MARGIN, y), (((page.width - _MARGIN, y),),), PALE, width=0.6))
        y += _GAP - 3
    if not sheet.rows:
        page.shapes.append(Text((_MARGIN, y + _TITLE_SIZE / 2), "nothing to draw", _TITLE_SIZE, GREY, "start"))
        y += _TITLE_SIZE
    page.shapes.append(((_MARGIN, y), key))
    page.height = y + key.height + _MARGIN
    page.shapes.insert(0, rounded(0, 0, page.width, page.height, 8, PAPER, None))
    return page


def _cells(row: Row, palette: Palette) -> Iterator[tuple[Scene, float]]:
    """A row's left side, sign and right side, each with the height at which it lines up with the others."""
    left, *right = (lay_out(figure, palette) for figure in row.figures)
    yield left.scene, left.level
    if row.sign:
        sign = _sign(row.sign)
        yield sign, sign.height / 2
        if right:
            yield right[0].scene, right[0].level
        else:
            yield Scene(text_width("minimum", 11), 12, [Text((0, 6), "minimum", 11, anchor="start")]), 6


def _wrapped(words: Sequence[str]) -> list[str]:
    return textwrap.wrap(", ".join(words), _SIGN_COLUMNS, break_long_words=False, break_on_hyphens=False)


def _sign(sign: Sign) -> Scene:
    above, below = _wrapped(sign.above), _wrapped(sign.below)
    arrow = harpoon(sign.moves)
    width = max([arrow.width, *(text_width(line, _SIGN_SIZE) for line in above + below)])
    middle = 10 + _LINE_HEIGHT * max(len(above), len(below))
    arrow_corner = (width - arrow.width) / 2, middle - arrow.height / 2
    scene = Scene(width, 2 * middle, [(arrow_corner, arrow)])
    colour = INK if any(sign.moves) else GREY
    for number, line in enumerate(reversed(above)):
        scene.shapes.append(Text((width / 2, middle - 15 - _LINE_HEIGHT * number), line, _SIGN_SIZE, colour))
    for number, line in enumerate(below):
        scene.shapes.append(Text((width / 2, middle + 15 + _LINE_HEIGHT * number), line, _SIGN_SIZE, GREY))
    return scene
