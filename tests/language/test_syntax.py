import contextlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lossloom.compiler import LossloomError, load_program
from lossloom.compiler.diagnostics import SourceFile
from lossloom.compiler.elaborate.files import LIBRARY
from lossloom.compiler.syntax import tree
from lossloom.compiler.syntax.parse import parse, parse_expression


def expression(text):
    return parse_expression(SourceFile(Path("test"), text))


def statements(text):
    return parse(SourceFile(Path("test"), text))


def several(parts):
    return st.lists(parts, min_size=2, max_size=3).map(tuple)


NAMES = st.sampled_from(["f", "law", "from", "x.y", "é", "_a1", "settle"]).map(lambda text: tree.Name(None, text))
LITERALS = (st.integers(0, 10**9) | st.floats(0, 1e30) | st.text('a\\" #;', max_size=5)).map(
    lambda v: tree.Literal(None, v)
)
EXPRESSIONS = st.recursive(
    NAMES | LITERALS,
    lambda inner: st.one_of(
        *(
            several(inner).map(lambda parts, kind=kind: kind(None, parts))
            for kind in (tree.Then, tree.Beside, tree.List)
        ),
        st.builds(
            lambda a, sign, b: tree.Arithmetic(None, (a, b), (sign,)),
            inner,
            st.sampled_from(["+", "-", "*", "/", "**"]),
            inner,
        ),
        st.builds(lambda head, parts: tree.Call(None, head, parts, ()), inner, several(inner)),
    ),
    max_leaves=12,
)


def printed(expr):
    parts = [printed(child) for child in expr.children]
    match expr:
        case tree.Name():
            return expr.text
        case tree.Literal(value=str(text)):
            return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
        case tree.Literal():
            return repr(abs(expr.value))
        case tree.Call():
            return f"({parts[0]})({', '.join(parts[1:])},)"
        case tree.List():
            return f"[{', '.join(parts)}]"
    sign = {tree.Then: "# then\n;", tree.Beside: "@"}.get(type(expr)) or expr.operators[0]
    return "(" + f" {sign} ".join(parts) + ")"


@given(EXPRESSIONS)
def test_printing_then_parsing_gives_the_same_tree(expr):
    assert expression(printed(expr)) == expr


@pytest.mark.parametrize(
    ("plain", "bracketed"),
    [
        ("a ; b @ c ; d", "a ; (b @ c) ; d"),
        ("a @ b + c", "a @ (b + c)"),
        ("a + b * f(c)", "a + (b * (f(c)))"),
        ("-a ** 2", "-(a ** 2)"),
        ("a ** b ** c", "a ** (b ** c)"),
        ("(a, b)", "a @ b"),
    ],
)
def test_precedence(plain, bracketed):
    assert expression(plain) == expression(bracketed)


def test_line_breaks_are_white_space():
    text = "type A = real source s : A task T { draw x from s law L: f(x) ~ x with weight = 2, law M on s: f ~ id }"
    assert statements(text) == statements(text.replace(" ", "\n"))
    assert [type(member) for member in statements(text)[2].members] == [tree.Bind, tree.Law, tree.Law]


def test_a_keyword_is_a_name_where_no_keyword_could_stand():
    found = statements("type Switch = class[on, off] learner set : A -> B def use = set ; law")
    assert [statement.name.text for statement in found] == ["Switch", "set", "use"]


def test_a_keyword_must_be_a_whole_word():
    with pytest.raises(LossloomError, match="`typeA`"):
        statements("typeA = real")


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    (tmp_path / "w.diag").write_bytes("type Größe = real[2]\r\nsource\ts : Größe # é\r\n".encode("utf-8-sig"))
    assert load_program("w.diag").boxes["s"].signature == "() -> Größe"


@settings(max_examples=400)
@given(st.sampled_from(["digits", "sprites"]), st.data())
def test_a_mangled_file_is_checked_or_refused_but_never_crashes(write, name, data):
    words = (
        (LIBRARY / "examples" / f"{name}.diag")
        .read_text()
        .replace("(", " ( ")
        .replace(")", " ) ")
        .replace(",", " , ")
        .split(" ")
    )
    positions = st.integers(0, len(words) - 1)
    for _ in range(data.draw(st.integers(1, 2))):
        words[data.draw(positions)] = data.draw(
            st.sampled_from(words) | st.sampled_from(["", "id", "0", "[]", "()", '"a"', "copy"])
        )
    with contextlib.suppress(LossloomError):
        assert load_program(write(" ".join(words))).files
