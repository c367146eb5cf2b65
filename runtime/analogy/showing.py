"""A program as a diagram: in `.diag`, and drawn with the decoded picture at each step."""

import base64
import io
import json
from collections.abc import Iterator, Sequence

from PIL import Image
from torch import Tensor

from lossloom.compiler.draw.figure import figure_of
from lossloom.compiler.draw.layout import lay_out
from lossloom.compiler.draw.palette import PALE, PAPER, palette_of
from lossloom.compiler.draw.scene import Picture, Scene, polygon, rounded
from lossloom.compiler.draw.svg import svg
from lossloom.compiler.elaborate.files import LIBRARY
from lossloom.compiler.graph.diagram import Builder
from lossloom.compiler.words import builtin
from lossloom.runtime.analogy.puzzles import Look
from lossloom.runtime.analogy.space import OUT, RESET, Space

_SIDE, _GAP, _MARGIN = 56, 5, 14


def _steps(space: Space, program: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """Each box after the encoder, with the step whose code it reads and the place of its word.

    The encoder is step 0.
    """
    memory = 0
    calls = 0
    for place, word in enumerate(program):
        if word == RESET:
            memory = 0
            continue
        calls += 1
        if word == OUT:
            yield space.analogy.decoder, memory, place
        else:
            yield space.analogy.primitives[space.words.index(word)], memory, place
            memory = calls


def as_diag(space: Space, program: Sequence[str]) -> str:
    """A program's effect on one object, as a whole `.diag` file that `apply --file` can run."""
    path, analogy = space.run.program.files[0].path, space.analogy
    home = f"examples/{path.stem}" if path.parent == LIBRARY / "examples" else path.as_posix()
    lines, outputs = [f"  let z0 = {analogy.encoder}(x)"], []
    for step, (box, reads, place) in enumerate(_steps(space, program), 1):
        if program[place] == OUT:
            outputs.append(f"{box}(z{reads})")
        else:
            lines.append(f"  let z{step} = {box}(z{reads})")
    whole = outputs[-1]
    for output in reversed(outputs[:-1]):
        whole = f"max({output}, {whole})"
    return "\n".join(
        [f"import {json.dumps(home, ensure_ascii=False)}", "", "def solution(x) {", *lines, f"  return {whole}", "}\n"]
    )


def as_svg(space: Space, program: Sequence[str], query: Tensor, look: Look) -> str:
    """Draws a program as a string diagram. Under each box is what its output decodes to."""
    run = space.run
    memories = space.execute(program, query)
    encoder = run.diagram(space.analogy.encoder).nodes[0].box
    builder = Builder(encoder.dom)
    codes = [builder.add(encoder, builder.inputs)[0]]
    pictures = [space.picture(memories[0])]
    output: tuple[int, Tensor] | None = None  # The wire and the picture of all the `out`s so far.
    for box, reads, place in _steps(space, program):
        codes.append(builder.add(run.diagram(box).nodes[0].box, [codes[reads]])[0])
        picture = space.picture(memories[place + 1])
        pictures.append(picture)
        if program[place] == OUT and output:
            output_wire, output_picture = output
            joined = builder.add(builtin("max", encoder.dom * 2, encoder.dom), [output_wire, codes[-1]])[0]
            pictures.append(output_picture.maximum(picture))
            output = joined, pictures[-1]
        elif program[place] == OUT:
            output = codes[-1], picture
    assert output
    figure = figure_of(builder.finish([output[0]]))
    layout = lay_out(figure, palette_of(run.program))
    # Pictures stand in their box's column, in the order of the boxes from the top.
    shown = sorted(
        (corner, glyph.node)
        for glyph, corner in zip(figure.glyphs, layout.corners, strict=True)
        if glyph.node is not None
    )
    page = Scene(layout.scene.width + 2 * _SIDE + 2 * _MARGIN, 0, title="solution")
    top = layout.scene.height + 2 * _MARGIN
    page.shapes.append(((_MARGIN + _SIDE / 2, _MARGIN), layout.scene))
    rights: list[float] = []  # The right edge of each row of pictures.
    for x, picture in [(-_SIDE / 2, query), *((x, pictures[node]) for (x, _), node in shown if node is not None)]:
        row = next((index for index, right in enumerate(rights) if right <= x), len(rights))
        rights[row : row + 1] = [x + _SIDE + 2]
        left, y = x + _MARGIN + _SIDE / 2, top + row * (_SIDE + _GAP)
        page.shapes.append(Picture((left, y), _SIDE, _png_uri(Look(look.on_white).image(picture))))
        page.shapes.append(
            polygon([(left, y), (left + _SIDE, y), (left + _SIDE, y + _SIDE), (left, y + _SIDE)], None, PALE)
        )
    page.height = top + len(rights) * (_SIDE + _GAP) + _MARGIN
    page.shapes.insert(0, rounded(0, 0, page.width, page.height, 8, PAPER, None))
    return svg(page)


def _png_uri(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "png")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
