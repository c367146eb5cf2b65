"""Pictures of one shape on the 3 by 3 grid of the analogy paper."""

import numpy as np
import torch

from lossloom.compiler.diagnostics import noting, unknown, user_error
from lossloom.compiler.graph.diagram import Box, Spec
from lossloom.runtime.analogy.grid import SIDE, placed, sheared
from lossloom.runtime.analogy.shapes import characters, question_mark, shapes_in
from lossloom.runtime.data.splits import Context, Splits
from lossloom.runtime.data.streams import Generated, Rows, Source, Split
from lossloom.runtime.rng import RngKey, generator

_POOL, _BLOCK = 8192, 512


def glyphs(box: Box, spec: Spec, context: Context) -> Splits:
    return Splits(*(_glyphs(box, spec, split, context.device) for split in Split))


def _glyphs(box: Box, spec: Spec, split: Split, device: torch.device) -> Source:
    options = spec.options
    with noting(spec.span, "the shapes are named here"):
        shapes = shapes_in(options["dir"])
    for name in (*options["without"], *options["unlabelled"]):
        if name not in shapes:
            raise unknown("shape", name, shapes, spec.span)
    unseen = box.cod[1].size - 1 if len(box.cod) > 1 else len(shapes)
    if unseen < len(shapes):
        message = f"`{box.cod[1]}` has no room for {len(shapes)} shapes and the label for unseen ones"
        raise user_error("bad-data", message, spec.span, f"make it `class[{len(shapes) + 1}]`")
    drawn_shapes = [number for number, name in enumerate(shapes) if name not in options["without"]]
    if not drawn_shapes or not options["cells"]:
        raise user_error("bad-data", f"`{box.name}` has no shape or no cell left to draw", spec.span)
    seed = 2 if split is Split.HELD_OUT else 1
    strokes = characters(_POOL if options["strokes"] else 1, seed)
    pool = torch.cat([torch.stack(list(shapes.values())), strokes])
    labels = torch.full((len(pool),), unseen)
    for number, name in enumerate(shapes):
        labels[number] = unseen if name in options["unlabelled"] else number
    standard = torch.where((labels == unseen)[: len(shapes) + 1, None, None], question_mark(), pool[: len(shapes) + 1])

    def make(key: RngKey, rows: int) -> Rows:
        rng = generator(key)
        kind = rng.uniform(size=rows)
        cells = torch.from_numpy(rng.choice(options["cells"], rows))
        is_other = kind < options["strokes"] + options["speckle"]
        chosen = torch.from_numpy(
            np.where(is_other, rng.integers(len(shapes), len(pool), rows), rng.choice(drawn_shapes, rows))
        )
        leaning = rng.integers(-options["shears"], options["shears"] + 1, rows) * (rng.uniform(size=rows) < 0.5)
        drawn = pool.index_select(0, chosen)
        if options["shears"]:
            drawn = sheared(drawn, torch.from_numpy(leaning).view(-1, 1, 1))
        speckled = torch.from_numpy(kind < options["speckle"])
        dots = torch.from_numpy(rng.random((2, int(speckled.sum()), SIDE, SIDE), np.float32))
        drawn[speckled] = (dots[0] < 0.25) * (0.3 + 0.7 * dots[1])
        wires = [placed(drawn, cells)]
        if len(box.cod) > 1:
            wires += [labels[chosen], cells, placed(standard[chosen.clamp(max=len(shapes))], cells)]
        return tuple(wire.to(device) for wire in wires)

    return Generated(make, _BLOCK)
