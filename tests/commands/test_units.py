"""`apply` reads and writes each wire in the units of what the laws compare it with."""

import pytest

from lossloom.runtime import load_run

SOURCE = """source d : (real, real, real) = table("t.csv", columns = ["area", "price", "tax"])
learner f : real -> real = linear()  learner g : real -> real = linear()
"""


@pytest.fixture
def trained(cli, write):
    write("area,price,tax\n" + "".join(f"{area},{3000 * area},{7 * area + 100}\n" for area in range(50, 151)), "t.csv")

    def trained(defs, laws, more="", stage=()):
        stages = f"train main = T with steps = 150, optimizer = sgd(lr = 0.1) {more}"
        cli("train", write(f"{SOURCE} {defs} task T {{ draw x, y, z from d {laws} }} {stages}"), "--out", "run")
        return lambda *arguments: cli("apply", "run", *arguments)

    return trained


@pytest.mark.parametrize(
    ("body", "laws"),
    [
        ("x + f(x)", "law A: p(x) ~ y"),
        ("2 * f(x)", "law A: y ~ p(x)"),
        ("f(x) - g(-x) / 2", "law A: p(x) ~ y"),
        ("f(0.5 * x)", "law A: p(x) ~ y"),
        ("x + f(x)", "law A: f(x) ~ y - x"),
        ("f(x)", "law A: f(x) - y ~ 0"),
        ("f(x)", "law A: minimize square(f(x) - y)"),
        ("f(x)", "law A: minimize mse(y, f(x))"),
        ("f(x)", "law A: f(x) ~ y  law B: f(x) ~ 0 with weight = 0.0001  watch C: f(y) ~ z"),
        ("(f(x) + g(x)) / 2", "law A: f(x) ~ y  law B: g(x) ~ y"),
        ("g(x)", "law A: f(x) ~ y  law B: g(x) ~ f(x) with trains = [g]"),
        ("log(exp(f(log(exp(x)))))", "law A: p(x) ~ y"),
    ],
)
def test_an_output_is_in_the_units_of_its_target(trained, body, laws):
    result = trained(f"def p(x : real) = {body}", laws)("p", 60)
    assert float(result.stdout) == pytest.approx(180_000, rel=0.01)
    assert "note" not in result.stderr


@pytest.mark.parametrize(
    "laws",
    [
        "law A: x + f(x) ~ y",
        "law A: f(x) + g(x) ~ y",
        "law A: tanh(f(x)) ~ y",
        "law A: f(x) ~ square(y)",
        "law A: f(x) ~ y  law B: f(x) ~ z",
    ],
)
def test_an_output_with_no_one_column_says_so(trained, laws):
    result = trained("", laws)("f", 60)
    assert "output 1 of `f` is in standardised units" in result.stderr
    assert abs(float(result.stdout)) < 10


def test_each_input_and_output_has_its_own_column(trained):
    apply = trained("def both(a : real, b : real) = (g(b), f(a))", "law A: f(x) ~ y  law B: g(y) ~ z")
    assert list(map(float, apply("both", 60, 300_000).stdout.split())) == pytest.approx([800, 180_000], rel=0.01)


def test_the_units_are_those_of_the_last_stage_that_trained_it(trained):
    later = "task U { draw x, y, z from d law A: f(x) ~ z } train later = U with steps = 5"
    apply = trained("", "law A: f(x) ~ y", later)
    assert float(apply("f", 60).stdout) == pytest.approx(520, rel=0.01)
    assert float(apply("f", 60, "--stage", "main").stdout) == pytest.approx(180_000, rel=0.01)


def test_a_code_has_no_units(trained):
    apply = trained("", "law A: g(f(y)) ~ y")
    code = apply("f", 180_000)
    assert abs(float(code.stdout)) < 10
    assert "note" not in code.stderr
    assert float(apply("g", code.stdout.strip()).stdout) == pytest.approx(180_000, rel=0.01)


def test_two_tables_read_a_column_on_one_scale_and_one_numbering(cli, write):
    write("x,y,kind\n" + "".join(f"{x},{3 * x + 0.5},{'abc'[x % 3]}\n" for x in range(99)), "a.csv")
    write("X;Y;Kind\n" + "".join(f"{x};{3 * x},5;{'bc'[x % 2]}\n" for x in range(200, 240)), "b.csv")
    text = """type K = class[3]  learner f : real -> real = linear()
        source later : (real, real, K) = table("b.csv", columns = ["x", "y", "kind"])
        source first : (real, real, K) = table("a.csv", columns = ["x", "y", "kind"])
        task T { draw u, v, l from later  watch Other: f(u) ~ v  watch First: l ~ K(0)
          draw x, y, _ from first  law Fit: f(x) ~ y  watch Same: x ~ u }
        train main = T with steps = 150, optimizer = sgd(lr = 0.1)"""
    cli("train", write(text), "--out", "run")
    laws = load_run("run").evaluate()
    assert laws["Other"]["loss"] < 1e-6 < 10 < laws["Same"]["loss"]
    assert laws["First"]["accuracy"] == 0
    assert float(cli("apply", "run", "f", 200).stdout) == pytest.approx(600.5, rel=1e-3)


@pytest.mark.parametrize(("body", "expected"), [("f(x) - y", 30_000), ("y - f(x)", -30_000)])
def test_a_residual_takes_and_gives_the_units_of_the_target(trained, body, expected):
    result = trained(f"def error(x : real, y : real) = {body}", "law A: f(x) ~ y")("error", 60, 150_000)
    assert float(result.stdout) == pytest.approx(expected, rel=0.01)
    assert "note" not in result.stderr


def test_an_input_that_is_added_to_a_prediction_is_said_to_be_standardised(trained):
    result = trained("def more(x : real, y : real) = f(x) + y", "law A: f(x) ~ y")("more", 60, 0)
    assert "input 2 of `more` is in standardised units" in result.stderr


def test_a_number_that_bounds_an_output_is_said_to_be_standardised(trained):
    result = trained("def p(x : real) = clamp(f(x), -5, 5)", "law A: f(x) ~ y")("p", 60)
    assert float(result.stdout) == pytest.approx(180_000, rel=0.01)
    assert "is computed with -5, 5, and numbers in a .diag file are standardised" in result.stderr
