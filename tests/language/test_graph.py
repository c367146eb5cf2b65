import pytest
from hypothesis import given
from hypothesis import strategies as st

from lossloom.compiler.graph.diagram import Box, Builder, Diagram, Kind, named
from lossloom.compiler.graph.substitute import expand, fill
from lossloom.compiler.types import ABSTRACT_KIND, Type

A, B = Type("A", ABSTRACT_KIND), Type("B", ABSTRACT_KIND)
TYPES = st.lists(st.sampled_from([A, B]), min_size=1, max_size=3).map(tuple)


@st.composite
def diagrams(draw, dom=None):
    types = list(dom or draw(TYPES))
    builder = Builder(tuple(types))
    wires = st.deferred(lambda: st.lists(st.integers(0, 99), min_size=1, max_size=3))
    for _ in range(draw(st.integers(0, 4))):
        inputs, cod = [wire % len(types) for wire in draw(wires)], draw(TYPES)
        builder.add(Box(Kind.LEARNER, draw(st.sampled_from("fg")), tuple(types[wire] for wire in inputs), cod), inputs)
        types += cod
    return builder.finish(wire % len(types) for wire in draw(wires))


@given(st.data())
def test_composition_is_associative_and_has_identities(data):
    f = data.draw(diagrams())
    g = data.draw(diagrams(f.cod))
    h = data.draw(diagrams(g.cod))
    assert f.compose(g).compose(h) == f.compose(g.compose(h))
    assert Diagram.identity(f.dom).compose(f) == f == f.compose(Diagram.identity(f.cod))


@given(st.data())
def test_interchange(data):
    f, g = data.draw(diagrams()), data.draw(diagrams())
    h, k = data.draw(diagrams(f.cod)), data.draw(diagrams(g.cod))
    assert f.tensor(g).compose(h.tensor(k)) == f.compose(h).tensor(g.compose(k))


@given(diagrams())
def test_copy_and_discard(f):
    assert Diagram.copy(f.dom).compose(Diagram.discard(f.dom).tensor(f)) == f
    assert f.compose(Diagram.discard(f.cod)) == Diagram.discard(f.dom)


@given(diagrams())
def test_folding_then_expanding_changes_nothing(f):
    assert expand(Diagram.of(named("outer", Diagram.of(named("inner", f))))) == f


def test_one_sample_copied_is_not_two_samples():
    source = Diagram.of(Box(Kind.SOURCE, "s", (), (A,), random=True))
    assert source.compose(Diagram.copy((A,))) != source.tensor(source)


def test_filling_is_simultaneous_and_reaches_inside_defs():
    f, g = (Diagram.of(Box(Kind.LEARNER, name, (A,), (A,))) for name in "fg")
    swapped = fill(Diagram.of(named("both", f.compose(g))), {(Kind.LEARNER, "f"): g, (Kind.LEARNER, "g"): f})
    assert swapped.nodes[0].box.name == "both"
    assert expand(swapped) == g.compose(f)


BOXES = """
type A = real[2] type B = real[3]
learner f : A -> B  learner g : B -> A  learner h : (A, B) -> A  learner split : A -> (A, B)
"""


@pytest.mark.parametrize(
    ("point_free", "with_names"),
    [
        ("f ; g", "(x) = g(f(x))"),
        ("f @ g ; g @ f", "(x, y) = (g(f(x)), f(g(y)))"),
        ("copy ; id @ f ; h", "(x) = h(x, f(x))"),
        ("swap ; h", "(y, x) = h(x, y)"),
        ("split ; discard @ g", "(x) { let _, y = split(x) return g(y) }"),
        ("id + (f ; g)", "(x) = x + g(f(x))"),
        ("id ; h", "(x, y) = h(x, y)"),
        ("split ; copy ; h @ h", "(x) { let p = split(x) return h(p), h(p) }"),
        ("h(id, B(0))", "(x) = h(x, 0)"),
    ],
)
def test_both_notations_give_the_same_graph(program, point_free, with_names):
    checked = program(f"{BOXES} def one = {point_free} def other{with_names}")
    assert expand(checked.diagram("one")) == expand(checked.diagram("other"))


def test_a_def_is_one_box_until_it_is_expanded(program):
    diagram = program(f"{BOXES} def there = f ; g def twice = there ; there").boxes["twice"].body
    assert [node.box.name for node in diagram.nodes] == ["there", "there"]
    assert [node.span.text for node in expand(diagram).nodes] == ["f", "g", "f", "g"]
