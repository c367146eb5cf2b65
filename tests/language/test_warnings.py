"""A program that can't do what it seems to say is told so by `check`, and a sound one is left in peace."""

import re

import pytest

from lossloom.compiler import LossloomError
from lossloom.compiler.elaborate.files import LIBRARY
from lossloom.compiler.words.architectures import ACTIVATIONS


@pytest.fixture
def warned(cli, write):
    """The code and the underlined text of each warning."""

    def warned(text):
        stderr = cli("check", write(text)).stderr
        pattern = r"^task.diag:\d+:\d+: warning\[(.+?)\].*\n(.*)\n( *)(\^+)"
        return [
            (code, line[len(indent) : len(indent + carets)])
            for code, line, indent, carets in re.findall(pattern, stderr, re.MULTILINE)
        ]

    return warned


@pytest.mark.parametrize("path", sorted(LIBRARY.glob("*/*.diag")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_the_shipped_files_are_quiet(cli, path):
    assert "warning" not in cli("check", path).stderr


BOXES = """type X = real[4] type Y = real[4] source s : X learner f : X -> X random learner r : X -> X
def again(x) = f(x)
task Agree[T](source data : T, learner a : T -> T, learner b : T -> T) { law Same on data: a ~ b }
"""


@pytest.mark.parametrize(
    ("laws", "place"),
    [
        ("law A: f(x) ~ f(x)", "A"),
        ("law A: f(f(x)) ~~ f(again(x))", "A"),
        ("let y = r(x) law A: y ~ stop_gradient(y)", "A"),
        ("law A: Y(f(x)) ~ Y(stop_gradient(f(X(Y(x)))))", "A"),
        ("law A: f(x) + x ~ x + f(x) with divergence = infonce", "A"),
        ("law A: minimize mse(f(x), f(x))", "A"),
        ("use Agree(data = s, a = f, b = again)", "T"),
        ("law A: r(x) ~ r(x)", None),
        ("law A: f(r(x)) ~ f(r(x))", None),
        ("law A: f(s) ~ f(s)", None),
        ("law A: f(x) ~ f(x) with divergence = r @ r ; mse", None),
        ("law A: x ~ x with divergence = f @ id ; mse", None),
        ("law A: f(x + 1) ~ f(x + 2)", None),
        ("law A: f(x) - x ~ x - f(x)", None),
        ("law A: (f(x), f(x)) ~ (f(x), x)", None),
        ("use Agree(data = s, a = r, b = r)", None),
        ("use Agree(data = s, a = f, b = f) set Agree.Same with weight = 0", None),
    ],
)
def test_sides_that_are_one_value(warned, laws, place):
    assert warned(BOXES + f"task T {{ draw x from s {laws} }}") == ([("same-sides", place)] if place else [])


def test_the_hint_for_one_value_says_how_to_get_two(cli, write):
    assert "`random learner f`" in cli("check", write(BOXES + "task T { law A on s: f ~ f }")).stderr


SECOND = "gradient(gradient({}, t), t)"


@pytest.mark.parametrize(
    ("network", "side", "is_flat"),
    [
        *((f"= mlp(activation = {name})", SECOND.format("u(t)"), "relu" in name) for name in ACTIVATIONS),
        ("", SECOND.format("u(t)"), True),
        ("= linear()", SECOND.format("u(t)"), True),
        ("", SECOND.format("3 * u(2 * t + 1) - t"), True),
        ("", "gradient(norm(gradient(u(t), t)), t)", True),
        ("= mlp(norm = layer)", SECOND.format("u(t)"), False),
        ("", SECOND.format("tanh(u(t))"), False),
        ("", SECOND.format("t * u(t)"), False),
        ("", SECOND.format("u(sin(t))"), False),
        ("", "gradient(u(t) * gradient(u(t), t), t)", False),
        ("", "norm(gradient(u(t), t))", False),
    ],
)
def test_a_second_derivative_that_is_zero_everywhere(warned, network, side, is_flat):
    text = (
        f"source s : real learner u : real -> real {network}\ntask T {{ draw t from s law A: {side} ~ 1 }} train m = T"
    )
    assert warned(text) == ([("flat-derivative", "gradient")] if is_flat else [])


@pytest.mark.parametrize(
    ("gives", "law", "is_unbounded"),
    [
        ("real", "f(x) + 20 ~ 1 with divergence = bce", True),
        ("real", "minimize bce(f(x), x)", True),
        ("real", "1 / (1 + exp(f(x))) ~ 1 with divergence = bce", False),
        ("bit", "real(f(x)) ~ 1 with divergence = bce", False),
    ],
)
def test_bce_on_a_linear_layer(warned, gives, law, is_unbounded):
    text = f"source s : real learner f : real -> {gives} = mlp()\ntask T {{ draw x from s law A: {law} }}"
    assert warned(text) == ([("out-of-range", "A")] if is_unbounded else [])


@pytest.mark.parametrize(
    ("more", "options", "is_idle"),
    [("", "", True), ("", "with freeze = [f]", False), ("law B: f(x) ~ 0", "", False), ("", 'with load = "r"', False)],
)
def test_a_learner_behind_argmax(warned, more, options, is_idle):
    text = f"""source s : real learner f : real -> class[3] learner g : class[3] -> real
        task T {{ draw x from s law A: g(argmax(f(x))) ~ x {more} }} train main = T {options}"""
    assert warned(text) == ([("no-gradient", "f")] if is_idle else [])


@pytest.mark.parametrize("labels", ["3, 32, 16", "3, 16, 32", "10, 4", "n, m"])
def test_labels_that_look_like_a_shape(warned, labels):
    text = f"const n = 3 const m = 8\nlearner f : image[1, 16, 32] -> class[{labels}]"
    assert warned(text) == [("labels-or-shape", f"class[{labels}]")]


@pytest.mark.parametrize(
    "labels", ["0, 1", "1, 0", "-1, 1", "3, 5, 8", "2019, 2020", "3, 2, 1", '"3", "32", "16"', "0.5, 0.25", "n, red"]
)
def test_labels_that_are_numbers(warned, labels):
    assert warned(f"const n = 3 learner f : image[1, 16, 32] -> class[{labels}]") == []


def test_a_square_shape_is_told_that_a_class_has_none(program):
    with pytest.raises(LossloomError, match="has no shape"):
        program("type C = class[10, 28, 28]")


@pytest.mark.parametrize(
    ("text", "name", "provider"),
    [
        ("learner mlp : C -> C = mlp()", "mlp", "mlp"),
        ("learner mlp : C -> C = mlp", "mlp", "mlp"),
        ("learner f : C -> C = linear() def linear = f ; f", "f", "linear"),
        ("learner f : mlp -> C = mlp() type mlp = real", "f", "mlp"),
        ('learner f : C -> C = kind(activation = tanh) const kind = "mlp" def tanh = f', "f", "mlp"),
        ("learner relu : C -> C = mlp(activation = relu)", "relu", "mlp"),
        ("learner layer : C -> C = mlp([8], layer)", "layer", "mlp"),
        ("learner f : C -> C = mlp(norm = batch) const batch = 8", "f", "mlp"),
        ('source table : real = table("t.csv", columns = ["a"])', "table", "table"),
        ("source image : image[1, 4, 4] = uniform() const uniform = 1", "image", "uniform"),
        ("process resize : image[1, 4, 4] -> image[1, 2, 2] = resize()", "resize", "resize"),
        ("learner f : class[1 + n, 9] -> C = mlp() const n = 2", "f", "mlp"),
    ],
)
def test_a_name_hides_no_provider_and_no_choice(program, text, name, provider):
    assert program(f"type C = real[2] {text}").boxes[name].provider == provider


def test_a_name_hides_no_option_of_a_stage(program):
    (stage,) = program("""const adam = 1 const bf16 = 2 const sum = 3 source s : real learner cosine : real -> real
        task T { law A on s: cosine ~ id with reduce = sum }
        train adam = T with optimizer = adam, schedule = cosine, precision = bf16""").stages
    chosen = stage.optimizers[0].name, stage.schedule.name, stage.precision, stage.task.laws["A"].reduce
    assert chosen == ("adam", "cosine", "bf16", "sum")


@pytest.mark.parametrize(
    "text",
    [
        "source a : real source s = mix(a, a, weights = s)",
        "learner f : real -> real = f()",
        "learner f : real -> real = g() learner g : real -> real",
        "learner f : real -> real = mlp(hidden = relu) learner relu : real -> real",
    ],
)
def test_a_refusal_has_a_place(cli, write, text):
    assert cli("check", write(text), status=1).stderr.startswith("task.diag:1:")


def test_an_error_is_never_silent():
    assert "bug" in str(LossloomError())


@pytest.mark.parametrize(
    ("law", "options", "is_refused"),
    [
        ("f(s) ~~ s", "batch = 16385", True),
        ("f(s) ~~ s", "batch = 16384", False),
        ("f(s) ~~ s", "batch = 30000, accumulate = 2", False),
        ("f(s) ~~ large", "batch = 64", True),
        ("f(small) ~~ small", "batch = 30000", False),
        ("f(s) ~ s with divergence = mse + infonce", "batch = 30000", True),
        ("minimize infonce(f(s), s)", "batch = 30000", True),
        ("f(s) ~ s", "batch = 30000", False),
    ],
)
def test_a_pairwise_loss_has_a_limit(cli, write, law, options, is_refused):
    text = f"""source s : real source large : real with batch = 20000 source small : real with batch = 8
        learner f : real -> real task T {{ law A: {law} }} train main = T with {options}"""
    assert ("at most 16,384" in cli("check", write(text), status=int(is_refused)).stderr) == is_refused


@pytest.mark.parametrize(
    ("law", "batch", "places"),
    [
        ("f(x) ~ x with divergence = infonce", 1, ["main"]),
        ("f(x) ~ x with divergence = infonce", 2, []),
        ("sum(f(x)) ~ sum(x) with divergence = cosine", 8, ["A"]),
        ("f(x) ~ x with divergence = cosine", 8, []),
    ],
)
def test_a_divergence_with_nothing_to_compare_is_pointed_out(warned, law, batch, places):
    text = f"{BOXES} task T {{ draw x from s  law A: {law} }}\ntrain main = T with steps = 1, batch = {batch}"
    assert warned(text) == [("no-gradient", place) for place in places]


def test_a_sigmoid_of_probabilities_is_pointed_out(warned):
    text = "source s : bit[3] learner f : bit[3] -> bit[3] task T { law A on s: f ; sigmoid ~ id }"
    assert warned(text) == [("not-logits", "sigmoid")]
