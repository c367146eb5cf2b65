"""Words from other packages. The working one is the package that docs/extending.md shows."""

import json
import os
import runpy
import subprocess
import sys

import pytest
import torch

from lossloom.compiler import LossloomError
from lossloom.compiler.reason.decide import decide
from lossloom.compiler.reason.text import verdict_name
from lossloom.runtime import Trainer, load_run
from tests.commands.test_docs import BLOCK, ROOT, install_page_words

PAGE = (ROOT / "docs/extending.md").read_text("utf-8")
RECORDS = "from lossloom.compiler.words import *\n"
USE = "source s : real[3] = normal() learner f : real[3] -> real[3] task T {{ draw x from s law A: {} }} "


@pytest.fixture
def waves(write, install):
    for language, name, text in BLOCK.findall(PAGE):
        if name:
            write(text, name)
        elif language == "toml":
            install_page_words(text, install)
    return "waves.diag"


@pytest.fixture
def odd(write, install):
    """Installs a package whose one word is `odd`, with this record and this `implementation`."""

    def odd(record, implementation="", name="odd"):
        write(f"{RECORDS}word = {record}", "odd_words.py")
        write(f"import torch\n{implementation}", "odd_torch.py")
        install("oddity", {name: "odd_words:word"})

    return odd


def test_check_reads_the_words_without_torch(waves, tmp_path):
    code = "import sys; from lossloom.compiler import *; load_program('waves.diag'); print('torch' in sys.modules)"
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    result = subprocess.run([sys.executable, "-c", code], env={**os.environ, "PYTHONPATH": path}, capture_output=True)
    assert result.stdout.strip() == b"False", result.stderr


def test_every_command_knows_them(waves, cli, tmp_path):
    text = cli("explain", waves).output
    assert "LOG_COSH(f(snake(x, a = 2.0)), y)" in text
    assert "LOG_COSH(p, t) is the mean of log cosh(p - t)" in text
    cli("render", waves, "-o", "waves.svg")
    assert "snake" in (tmp_path / "waves.svg").read_text("utf-8")
    cli("train", waves, "--out", "run", "--steps", 20)
    assert json.loads(cli("eval", "run", "--json").stdout)["laws"]["Close"]["rows"] == 20

    cli("compile", waves, "-o", "exported.py")
    assert "import lossloom" not in (tmp_path / "exported.py").read_text("utf-8")
    exported = runpy.run_path("exported.py")["Objective"]().load_run("run")
    x, y = torch.rand(2, 8, 1)
    expected = (load_run("run")["f"](x + (2 * x).sin() ** 2 / 2) - y).cosh().log().mean()
    torch.testing.assert_close(exported({"points": [(x, y)]}).total, expected)


def test_values_and_gradients(waves, objective):
    ours = objective(USE.format("snake(f(x), a = 3) ~ x with divergence = log_cosh, reduce = sum"))
    x, f = torch.randn(5, 3), ours.learners["f"]
    expected = (f(x) + (3 * f(x)).sin() ** 2 / 3 - x).cosh().log().sum(1).mean()
    total = ours({"s": [x]}).total
    total.backward()
    torch.testing.assert_close(total, expected)
    torch.testing.assert_close([p.grad for p in f.parameters()], torch.autograd.grad(expected, list(f.parameters())))


def test_a_table_with_gaps_and_records(waves, cli, write):
    write("a,b,y\n" + "".join(f"{n},{n % 3},{n if n % 4 else ''}\n" for n in range(40)), "t.csv")
    path = write("""type R = record[a: real, b: real] source t : (R, real) = table("t.csv", columns = [R, "y"])
        learner f : R -> real = gated() task T { draw x, y from t law A: f(x) ~ snake(y) with divergence = log_cosh }
        train main = T with steps = 3""")
    cli("train", path, "--out", "run")


def test_the_prover_assumes_only_what_a_record_says(waves, odd, program):
    odd('Divergence(implementation="odd_torch:f")')
    for name, verdict in {"log_cosh": "proved", "odd": "unknown"}.items():
        task = program(USE.format(f"f(x) ~ x with divergence = {name} claim D: f(x) ~ x")).task()
        assert verdict_name(decide(task, task.claims[0], 5)) == verdict


def test_a_box_that_passes_no_gradient(odd, objective):
    odd('BoxWord(signature="score", passes_gradient=False, implementation="odd_torch:f")', "f = lambda x: x[:, :1]")
    ours = objective(USE.format("minimize sum(f(x)) * odd(f(x))"))
    x, f = torch.randn(5, 3), ours.learners["f"]
    ours({"s": [x]}).total.backward()
    expected = torch.autograd.grad((f(x).sum(1) * f(x)[:, 0].detach()).mean(), list(f.parameters()))
    torch.testing.assert_close([p.grad for p in f.parameters()], expected)


@pytest.mark.parametrize(
    ("record", "implementation", "message"),
    [
        ("1 / 0", "", "`odd`, from the package oddity, can't be loaded: ZeroDivisionError"),
        ("torch_function = len", "", "is no BoxWord"),
        ('BoxWord(signature="same")', "", "needs an `implementation`"),
        ('BoxWord(signature="same", implementation="a:b", options={"a": 1.0})', "", "needs `options` such as"),
        ('BoxWord(signature="field", implementation="a:b")', "", "with a signature among"),
        ('BoxWord(signature="same", implementation="a:b", misfit=len)', "", "failed to check its types"),
        ('BoxWord(signature="same", implementation="a:b", misfit=lambda *_: "is picky")', "", "`odd` is picky"),
        ('BoxWord(signature="same", implementation="a:b", options={"k": options.text()})', "", "needs its `k`"),
        ('BoxWord(signature="same", implementation="odd_torch:gone")', "", "importing odd_torch:gone for `odd`"),
        ('BoxWord(signature="same", implementation="odd_torch:f")', "f = lambda x: x.sum(1)", "`odd` returned [3]"),
        ('BoxWord(signature="same", implementation="odd_torch:f")', "f = lambda x: x.nothing", "calling `odd`"),
    ],
)
def test_a_broken_box_is_named_where_it_is_used(odd, objective, program, record, implementation, message):
    odd(record, implementation)
    program(USE.format("f(x) ~ x"))
    with pytest.raises(LossloomError) as caught:
        objective(USE.format("odd(f(x)) ~ x"))({"s": [torch.rand(2, 3)]})
    assert message in str(caught.value)
    assert caught.value.diagnostics[0].span.text == "odd"


@pytest.mark.parametrize(
    ("record", "declarations", "message"),
    [
        ("1 / 0", "source s : real = normal() learner f : real -> real = odd()", "can't be loaded"),
        ("1 / 0", "source s : real = odd() learner f : real -> real", "can't be loaded"),
        ("Architecture({})", "source s : real = normal() learner f : real -> real = odd()", "built a NoneType"),
        ("Source({})", "source s : real = odd() learner f : real -> real", "NoneType"),
    ],
)
def test_a_broken_provider_is_named(odd, cli, write, record, declarations, message):
    odd(record.format('implementation="odd_torch:f"'), "f = lambda *ports: None")
    path = write(declarations + " task T { law A on s: f ~ id } train main = T")
    assert message in cli("train", path, "--out", "run", status=1).output


@pytest.mark.parametrize(("name", "owners"), [("snake", "oddity and waves"), ("mse", "lossloom and oddity")])
def test_a_contested_name_is_an_error_only_where_it_is_used(waves, odd, program, name, owners):
    odd('BoxWord(signature="same", implementation="torch:neg")', name=name)
    program(USE.format("f(x) ~ x with divergence = l1"))
    with pytest.raises(LossloomError, match=f"`{name}` is a word of both {owners}"):
        program(USE.format(f"{name}(f(x)) ~ x"))


def test_a_file_s_own_names_hide_them(waves, odd, objective):
    odd("1 / 0")
    ours = objective(
        'const gated = "linear" def snake(x) = 2 * x def odd(x) = x + 1 def sine(x) = 3 * x def log_cosh = l1 '
        "source s : real source t = sine(s) learner f : real -> real = gated() "
        "task T { draw x from t law A: odd(snake(f(x))) ~ x with divergence = log_cosh }"
    )
    x, f = torch.randn(5, 1), ours.learners["f"]
    assert sum(parameter.numel() for parameter in f.parameters()) == 2
    torch.testing.assert_close(ours({"s": [x]}).total, (2 * f(3 * x) + 1 - 3 * x).abs().mean())


def test_a_divergence_over_whole_samples_and_the_batch(odd, objective):
    record = 'Divergence(elementwise=False, mixes_samples=True, implementation="odd_torch:f")'
    odd(record, "f = lambda p, t: (p - t.mean(0)).norm(dim=1, keepdim=True)")
    ours, x = objective(USE.format("f(x) ~ x with divergence = odd")), torch.randn(5, 3)
    torch.testing.assert_close(ours({"s": [x]}).total, (ours.learners["f"](x) - x.mean(0)).norm(dim=1).mean())


def test_a_process(odd, objective):
    odd('Process(implementation="odd_torch:f")', "f = lambda inputs, outputs: torch.nn.Softsign()")
    ours = objective("process p : real[3] -> real[3] = odd() " + USE.format("f(x) ~ p(x)"))
    x = torch.randn(5, 3)
    torch.testing.assert_close(ours({"s": [x]}).total, (ours.learners["f"](x) - x / (1 + x.abs())).square().mean())


def test_eval_gives_a_source_another_file(odd, cli, write):
    record = 'Source(options={"file": options.path()}, path_option="file", implementation="odd_torch:f")'
    odd(record, "f = lambda outputs, file: torch.tensor(list(map(float, file.read_text().split())))")
    write(" ".join(map(str, range(30))), "train.numbers")
    write("1.5 2.5 3.5 4.5 5.5 6.5 7.5", "other.numbers")
    path = write("""source s : real = odd("train.numbers") learner f : real -> real
        task T { law A on s: f ~ id } train main = T with steps = 2""")
    cli("train", path, "--out", "run")
    assert json.loads(cli("eval", "run", "--data", "other.numbers", "--json").stdout)["laws"]["A"]["rows"] == 7


@pytest.mark.parametrize("doubling", ["torch.from_numpy(2 * x.numpy())", "x.mul_(2)"])
def test_a_box_may_leave_pytorch_or_write_to_its_input(odd, objective, doubling):
    odd('BoxWord(signature="same", implementation="odd_torch:f")', f"f = lambda x: {doubling}")
    ours = objective(USE.format("f(odd(x)) ~ x"))
    trainer = Trainer(ours)
    for x in torch.randn(3, 5, 3):
        expected = (ours.learners["f"](2 * x) - x).square().mean()
        torch.testing.assert_close(trainer.step({"s": [x]}).total, expected.detach())


@pytest.mark.parametrize(
    ("record", "function", "law", "by_hand"),
    [
        ("Divergence({})", "lambda p, t: (p / t) ** 2", "f(x) ~ x with divergence = odd", lambda p, x: (p / x) ** 2),
        ('BoxWord(signature="same", {})', "torch.log", "f(x) ~ odd(x)", lambda p, x: (p - x.log()) ** 2),
    ],
)
def test_a_missing_target_gives_a_word_no_gradient(odd, objective, record, function, law, by_hand):
    odd(record.format('implementation="odd_torch:f"'), f"f = {function}")
    ours = objective(USE.format(f"{law} watch K: known(x) ~ 1"))
    x, f = torch.rand(4, 3) + 1, ours.learners["f"]
    ours({"s": [torch.cat([x, torch.full((4, 3), torch.nan)])]}).total.backward()
    expected = torch.autograd.grad(by_hand(f(x), x).mean() / 2, list(f.parameters()))
    torch.testing.assert_close([p.grad for p in f.parameters()], expected)
