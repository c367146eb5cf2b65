import itertools
import os
import subprocess
import sys
from unittest.mock import patch
from xml.etree import ElementTree

import pygraphviz
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lossloom.compiler import load_program
from lossloom.compiler.draw import heights
from lossloom.compiler.draw.figure import Shape, figure_of
from lossloom.compiler.draw.glyphs import port_height, size
from lossloom.compiler.draw.layout import lay_out
from lossloom.compiler.draw.page import compose
from lossloom.compiler.draw.palette import Palette
from lossloom.compiler.draw.scene import Text
from lossloom.compiler.draw.sheet import sheet_of
from lossloom.compiler.elaborate.files import LIBRARY
from lossloom.compiler.graph.diagram import Box, Builder, Kind
from lossloom.compiler.types import ABSTRACT_KIND, REAL, REAL_KIND, Type

TYPES = st.lists(
    st.sampled_from([REAL, Type("Wide", REAL_KIND, (64,)), Type("長い名前の型" * 2, ABSTRACT_KIND)]), max_size=3
).map(tuple)
NAMES = st.sampled_from(["f", "enc", "a_rather_long_name_for_a_box", "識別器"])
KINDS = st.sampled_from([Kind.LEARNER, Kind.PROCESS, Kind.DEF])
SHIPPED = [
    (path, task)
    for path in sorted(LIBRARY.rglob("*.diag"))
    for task, found in load_program(path).tasks.items()
    if found.span.file.path == path
]


@st.composite
def diagrams(draw):
    types = list(draw(TYPES))
    builder = Builder(tuple(types))

    def wires(most):
        return draw(st.lists(st.integers(0, len(types) - 1), max_size=most)) if types else []

    for _ in range(draw(st.integers(0, 9))):
        inputs, cod = wires(4), draw(TYPES)
        builder.add(
            Box(draw(KINDS), draw(NAMES), tuple(types[wire] for wire in inputs), cod, draw(st.booleans())), inputs
        )
        types += cod
    return builder.finish(wires(4))


def overlap(a, b):
    return min(a[2], b[2]) - max(a[0], b[0]) > 0.01 and min(a[3], b[3]) - max(a[1], b[1]) > 0.01


def extents(figure, layout):
    return [
        (x, y, x + size(glyph)[0], y + size(glyph)[1])
        for glyph, (x, y) in zip(figure.glyphs, layout.corners, strict=True)
    ]


@settings(max_examples=150)
@given(diagrams(), st.sampled_from([heights._HUGE, 0]))
def test_nothing_overlaps_and_no_wire_crosses_a_box_or_a_label(diagram, huge):
    with patch.object(heights, "_HUGE", huge):
        layout = lay_out(figure := figure_of(diagram), Palette([]))
    boxes = extents(figure, layout)
    captions = [shape.bounds for shape in layout.scene.shapes if isinstance(shape, Text)]
    assert not any(itertools.starmap(overlap, itertools.combinations(boxes + captions, 2)))
    labels = [shape.bounds for shape in layout.scene.flat() if isinstance(shape, Text)]
    assert not any(itertools.starmap(overlap, itertools.combinations(labels, 2)))
    for wire, (start, end) in zip(layout.wires, figure.links, strict=True):
        others = [box for number, box in enumerate(boxes) if number not in (start[0], end[0])] + captions
        for before, segment in zip(
            [wire.start, *(segment[-1] for segment in wire.segments)], wire.segments, strict=False
        ):
            controls = (before, *segment) if segment[1:] else (before, before, *segment, *segment)
            for t in (step / 16 for step in range(17)):
                weights = ((1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t * t * (1 - t), t**3)
                x, y = (
                    sum(weight * point[axis] for weight, point in zip(weights, controls, strict=True))
                    for axis in (0, 1)
                )
                assert not any(overlap((x - 0.5, y - 0.5, x + 0.5, y + 0.5), box) for box in others)


@settings(max_examples=150)
@given(diagrams())
def test_the_drawn_wires_are_the_graphs(diagram):
    """Follows each wire on the page from where it ends to where it starts, through any copies."""
    layout = lay_out(figure := figure_of(diagram), Palette([]))
    placed = list(zip(figure.glyphs, extents(figure, layout), strict=True))

    def at(point, side):
        for glyph, (left, top, right, _) in placed:
            ports = len(getattr(glyph, side))
            for port in range(ports):
                if left <= point[0] <= right + 0.01 and point[1] == pytest.approx(
                    top + port_height(glyph, port, ports)
                ):
                    return (glyph, top), port
        raise AssertionError(f"a wire ends in the air at {point}")

    arriving = {at(wire.segments[-1][-1], "inputs"): at(wire.start, "outputs") for wire in layout.wires}
    assert len(arriving) == len(layout.wires) == sum(len(glyph.inputs) for glyph in figure.glyphs)

    def origin(end):
        (glyph, top), port = arriving[end]
        return (
            origin(((glyph, top), 0))
            if glyph.shape is Shape.COPY
            else port
            if glyph.node is None
            else diagram.nodes[glyph.node].outputs[port]
        )

    discarded = []
    for glyph, (_, top, _, _) in placed:
        read = tuple(origin(((glyph, top), port)) for port in range(len(glyph.inputs)))
        if glyph.shape is Shape.DISCARD:
            discarded += read
        elif glyph.node is not None or (glyph.shape is Shape.ENDS and read):
            assert read == (diagram.outputs if glyph.node is None else diagram.nodes[glyph.node].inputs)
    used = {*diagram.outputs, *(wire for node in diagram.nodes for wire in node.inputs)}
    assert sorted(discarded) == [wire for wire in range(len(diagram.types)) if wire not in used]


@pytest.mark.parametrize(("path", "task"), SHIPPED, ids=[task for _, task in SHIPPED])
def test_every_shipped_task_draws_with_no_label_on_another(path, task):
    for opened in (False, True):
        page = compose(sheet_of(load_program(path).task(task), opened), Palette([]))
        labels = [shape.bounds for shape in page.flat() if isinstance(shape, Text)]
        assert not any(itertools.starmap(overlap, itertools.combinations(labels, 2)))
        assert all(
            0 < left < right < page.width and 0 < top < bottom < page.height for left, top, right, bottom in labels
        )


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


def test_a_def_is_one_box_unless_it_is_expanded(cli):
    folded, opened = (
        texts(cli("render", "digits", "--law", "Overwriting.PutPut", *more).stdout) for more in ([], ["--expand"])
    )
    assert (folded.count("put"), folded.count("edit"), opened.count("put"), opened.count("edit")) == (3, 0, 0, 3)
    assert [text for text in folded if text.startswith("targets")] == ["targets", "targets'", "targets'"]
    assert {"put", "enc", "edit", "dec"} <= set(texts(cli("render", "digits", "--box", "put").stdout))


def test_a_harpoon_carries_what_its_law_trains():
    rows = sheet_of(load_program(LIBRARY / "std/gan.diag").task("GAN")).rows
    assert [(row.sign.above, row.sign.moves) for row in rows] == [
        ((name,), (True, False)) for name in ("dsc", "dsc", "gen")
    ]


ODD = r"""type C = class["<b>\"&", "\\N $x$ 100%_{}"] type S type Nothing = ()
source s : C source any_s : S learner f : C -> C learner blank : () -> (C, S) random process noisy : S -> gaussian[S]
source some { draw c from s where c ~ C("<b>\"&") return c }
        source more : S = mix(any_s, more ; noisy ; sample) with depth = 2
def plus(x, y) = x + y  def drop(x) = ()  def twice = copy ; concat  def drawn = sample
task Empty { }
task P[X](source data : X, learner g : X -> X, const k) { law Scaled on data: k * g ~ id with weight = k
        objective = k * Scaled }
task T { forall a : S  law One: f(C("<b>\"&")) ~ C(1)  law Low: minimize entropy(f(some))
        watch Alike: (more, s) ~~ swap(blank)
  use P[Nothing](data = (), g = (), k = 0) assume Same: a ~ a claim Less: minimize mse(a, a) }"""


@pytest.mark.parametrize("suffix", ["svg", "dot", "tex"])
def test_whatever_type_checks_can_be_drawn(cli, write, tmp_path, suffix):
    path = write(ODD)
    program = load_program(path)
    for option, name in [*(("--task", task) for task in program.tasks), *(("--box", box) for box in program.boxes)]:
        cli("render", path, option, name, "--expand", "-o", f"{name}.{suffix}")
        assert (tmp_path / f"{name}.{suffix}").read_text("utf-8").endswith(("</svg>\n", "}\n"))
    for task in program.tasks:
        assert "total" in cli("explain", path, "--task", task).stdout
        assert "align*" in cli("explain", path, "--task", task, "--latex").stdout


def test_a_users_text_stays_text(cli, write, tmp_path):
    for suffix in ("svg", "dot", "tex"):
        cli("render", write(ODD), "-o", f"out.{suffix}")
    through_dot = pygraphviz.AGraph(string=(tmp_path / "out.dot").read_text("utf-8")).draw(format="svg", prog="dot")
    for svg in ((tmp_path / "out.svg").read_text("utf-8"), through_dot):
        assert {'<b>"&', "\\N $x$ 100%_{}"} <= set(texts(svg))
    assert r"{\textbackslash{}N \$x\$ 100\%\_\{\}}" in (tmp_path / "out.tex").read_text("utf-8")


def test_the_same_file_gives_the_same_bytes_without_torch():
    script = """import sys; from lossloom.runtime.apps.cli import main
for command in ("render", "explain"): main([command, "sprites"], standalone_mode=False)
assert "torch" not in sys.modules"""
    runs = (
        subprocess.run(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}, capture_output=True, check=True
        )
        for seed in "12"
    )
    first, second = ((run.stdout, run.stderr) for run in runs)
    assert first == second == (first[0], b"")


def test_tasks_diagrams_and_objectives_draw_themselves(objective):
    program = load_program("digits")
    assert "Lens.Undo" in texts(program.task()._repr_svg_())
    assert "edit" in texts(program.diagram("put")._repr_svg_())
    assert "A" in texts(
        objective("source s : real learner f : real -> real task T { law A on s: f ~ id }")._repr_svg_()
    )


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--law", "PutGet"], 1, "did you mean `Lens.PutGet`"),
        (["--box", "pt"], 1, "did you mean `put`"),
        (["-o", "a.png"], 2, ".svg"),
    ],
)
def test_wrong_use(cli, arguments, status, message):
    assert message in cli("render", "digits", *arguments, status=status).stderr
