import importlib.util
import inspect
import re
import subprocess
import sys

import pytest
import torch
from torch import nn

from lossloom.compiler import load_program
from lossloom.compiler.elaborate.files import LIBRARY
from lossloom.compiler.graph.diagram import Kind
from lossloom.runtime import LossloomError, build, load_run
from lossloom.runtime.nets.holder import Function

NETS = """
import torch
from torch import nn
shared = nn.Linear(4, 4)
def tied(): return nn.Sequential(nn.ReLU(True), shared, nn.Linear(4, 4))
def scaled(x, by): return by[0] * x
def noisy(): return torch.randn(4)
class Score(nn.Linear):
    def __init__(self, width): super().__init__(width, 1)
    def forward(self, x): return super().forward(x)[:, 0]
"""
HEAD = """import "std/manipulation" import "std/stack"
type X = real[4] type L = class["<b>\\"\\"\\"&", "b\\\\"] type P = image[1, 8, 8]
source s : X = normal() source labelled : (P, L) = uniform() source labels : L = uniform()
"""
TASKS = {
    "gan": "learner dsc : X -> bit task T { use GAN(data = s, noise = s, dsc) }",
    "strong": "task T { use StrongManipulation(data = labelled, targets = labels) as M "
    "set M.GAN.Fool with weight = 0.3 }",
    "vae": "task T { use VAE[P, X](data = labelled ; id @ _, beta = 2) "
    "set VAE.Autoencoder.Reconstruct with divergence = bce + ssim }",
    "stack": """source m : X = mix(empty, m @ s ; push) with depth = 2 learner empty : () -> X
        learner push : (X, X) -> X
        task T { use Stack(stacks = m, items = s, empty, push) }""",
    "objective": """learner f : X -> L = mlp(hidden = 5, norm = batch, dropout = 0.3)
        learner g : X -> X = mlp(hidden = 5, norm = batch)
        task T { draw x from s law A: f(g(x)) ~ L(0) with trains = [f] law B: f(x) ~~ labels
        watch C: f(x + [1, 2, 3, 4]) ~ 1
                 objective = exp(-A) * min(1, step / 10) + sqrt(B + 1) ** 3 }""",
    "python": """learner f : X -> X = python("nets.py:tied") learner g : X -> X = python("nets.py:tied")
        learner score : X -> real = python("nets.py:Score", width = 4)
        process p : X -> X = python("nets.py:scaled", by = [2])
        process t : X -> X = python("torch.nn:Tanh") random process n : () -> X = python("nets.py:noisy")
        task T { draw x from s law A: t(g(f(x))) ~ p(x) + n with trains = [f] law B: minimize score(g(x)) }""",
    "names": """learner lambda : X -> X learner torch : X -> X learner mse : X -> X learner ﬁ : X -> X
        learner fi : X -> X
        task T { draw self from s let draws = lambda(self) let total = torch(draws) let len = mse(total)
        let x² = ﬁ(fi(len))
                 law laws: x² ~ self law Objective: total ~ 0 }""",
}


@pytest.fixture
def export(cli, write, tmp_path):
    def export(file):
        cli("compile", file, "-o", path := tmp_path / "out/model.py")
        assert not re.search(r"^\s*(from|import) lossloom", path.read_text("utf-8"), re.MULTILINE)
        spec = importlib.util.spec_from_file_location("model", path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module

    write(NETS, "nets.py")
    return export


def draws_for(file):
    def wire(found):
        if found.fields:
            return tuple(map(wire, found.parts))
        return torch.randint(found.size, (6,)) if found.kind == "class" else torch.rand(6, *found.shape)

    sources = load_program(file).task().boxes(Kind.SOURCE)
    return {
        name: [tuple(map(wire, box.cod)) if box.cod[1:] else wire(box.cod[0]) for _ in range(6)]
        for name, box in sources.items()
    }


def assert_agrees(file, module):
    ours, draws = build(file, seed=3), draws_for(file)
    passed_in = {name: ours.processes[name] for name, make in module.PROCESSES.items() if make is None}
    theirs = module.Objective(passed_in, seed=3)
    theirs.load_state_dict(ours.state_dict())
    results = []
    for objective in (ours, theirs):
        torch.manual_seed(1)
        (losses := objective(draws, step=4)).total.backward()
        gradients = {name: weight.grad for name, weight in objective.named_parameters()}
        results.append((losses.total, dict(losses.laws), gradients, objective.state_dict()))
    torch.testing.assert_close(*results, rtol=1e-3, atol=5e-5)


@pytest.mark.parametrize(
    "example",
    [
        path.stem
        for path in sorted(LIBRARY.glob("examples/*.diag"))
        if path.stem not in ("theorems", "perceptual", "sentiment")
    ],
)
def test_every_example_matches_build(export, example):
    assert_agrees(example, export(example))


@pytest.mark.parametrize("name", TASKS)
def test_values_gradients_and_buffers_match_build(export, write, name):
    path = write(HEAD + TASKS[name])
    assert_agrees(path, export(path))


def test_it_is_clean_python_that_loads_a_run_without_lossloom(export, cli, write):
    path = write(HEAD + TASKS["objective"] + " train main = T with steps = 3")
    cli("train", path, "--out", "run")
    export(path)
    subprocess.run([sys.executable, "-m", "ruff", "check", "--isolated", "--select=F", "out/model.py"], check=True)
    script = """import sys, torch; sys.modules["lossloom"] = None; sys.path.insert(0, "out"); import model
print(model.Objective().load_run("run").eval().learners["f"](torch.ones(1, 4)).softmax(1)[0, 0].item())"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert float(printed) == pytest.approx(load_run("run")["f"](torch.ones(1, 4))[0, 0].item())


def test_modules_that_share_what_was_not_planned_are_refused(export, write):
    module, net = (
        export(
            write(HEAD + "learner f : X -> X learner g : X -> X task T { law A on s: f ; g ~ id with trains = [f] }")
        ),
        nn.Linear(4, 4),
    )
    with pytest.raises(ValueError, match="share parameters"):
        module.Objective({"f": net, "g": net})


def test_a_moving_copy_is_exported_with_its_update(export, write):
    path = write("""source s : real learner f : real -> real = linear() process slow : real -> real = ema(f, decay =
    0.75)
        task T { law A on s: f ~ slow + 1 }""")
    assert_agrees(path, module := export(path))
    objective = module.Objective()
    fast, slow = (next(objective.boxes()[name].parameters()) for name in ("f", "slow.f"))
    fast.data += 4
    objective.after_step()
    torch.testing.assert_close(slow, fast - 3)


def test_text_is_refused_with_a_way_out(cli):
    assert "use `build`" in cli("compile", "sentiment", status=1).stderr


@pytest.mark.parametrize("name", ["strong", "python", "names"])
def test_it_is_formatted_as_ruff_would_and_runs_the_same_forward(export, write, name):
    path = write(HEAD + TASKS[name])
    module = export(path)
    for command in (["format", "--diff"], ["check", "--select=I,F"]):
        options = ["--isolated", "--no-cache", "--line-length=120", module.__file__]
        subprocess.run([sys.executable, "-m", "ruff", *command, *options], check=True)
    ours = build(path, without=["stack"]).forward_source()
    theirs = re.sub(r"(, )?batch=1", "", inspect.getsource(module.forward))
    assert ours.partition("    return")[0] == theirs.partition("    return")[0]


@pytest.mark.parametrize(
    ("declared", "result", "is_accepted"),
    [
        ("real[2, 3]", torch.ones(5, 2, 3), True),
        ("real", torch.ones(5), True),
        ("real[2, 3]", torch.ones(5, 3, 2), False),
        ("real[2, 3]", torch.ones(5, 6), False),
        ("real[2]", torch.ones(2, 5), False),
        ("real", torch.ones(1, 5), False),
        ("real", torch.ones(5, 1, dtype=torch.long), False),
        ("real", (torch.ones(5, 1), torch.ones(5, 1)), False),
        ("real", None, False),
    ],
)
def test_it_accepts_just_the_outputs_that_build_does(export, write, declared, result, is_accepted):
    path = write(f"source s : real learner f : real -> {declared} task T {{ law A on s: f ~ 0 }}")
    learners, draws = {"f": Function(lambda x: result)}, {"s": [torch.ones(5, 1)]}
    for objective in (build(path, learners=learners), export(path).Objective(learners)):
        if is_accepted:
            assert objective(draws).total == 1
        else:
            with pytest.raises((ValueError, LossloomError), match=r"`f`.* returned"):
                objective(draws)


TWO_SIZES = """type X = real[4] source a : X source b : X source either : X = mix(b, b ; f)
learner f : X -> X learner g : X -> gaussian[X] learner start : () -> X
random process n : () -> X = python("nets.py:noisy")
task T { draw x from a draw y from b law A: f(x) ~ x + 1 law B: %s }"""


@pytest.mark.parametrize(
    "law", ["sample(g(y)) ~ y", "f(y) ~ 1", "start ~ y", "f(n) ~ y", "f(either) ~ 0", "f(y) ~~ x", "f(n) ~ start"]
)
def test_noise_and_constants_have_the_rows_of_the_draws_that_they_meet(export, write, law):
    path = write(TWO_SIZES % law)
    ours, theirs = build(path, seed=3), export(path).Objective(seed=3)
    theirs.load_state_dict(ours.state_dict())
    for rows in (8, 2, 3):
        draws, totals = {"a": torch.randn(8, 4), "b": list(torch.randn(4, rows, 4))}, []
        for objective in (ours, theirs):
            torch.manual_seed(1)
            totals.append(objective(draws).total)
        torch.testing.assert_close(*totals)


def test_draws_that_meet_must_be_there_and_of_one_size(export, write):
    objective = export(write(TWO_SIZES % "f(x) ~ y")).Objective()
    with pytest.raises(ValueError, match="8 rows of 'a' and 1 rows of 'b' meet row by row"):
        objective({"a": [torch.randn(8, 4)], "b": [torch.randn(1, 4)]})
    with pytest.raises(ValueError, match=r"draw.* of 'b'"):
        objective({"a": [torch.randn(8, 4)]})


LABELS, BYTES = torch.tensor([0, 2, 1]), torch.arange(12, dtype=torch.uint8).view(3, 1, 2, 2)


@pytest.mark.parametrize(
    ("declared", "batch", "problem"),
    [
        ("class[3]", LABELS, None),
        ("class[3]", LABELS[:, None].numpy(), None),
        ("class[3]", torch.eye(3, dtype=torch.long), None),
        ("class[2]", LABELS, "label 2"),
        ("image[1, 2, 2]", BYTES, None),
        ("real[4]", BYTES, "has shape"),
        ("real", LABELS[:0], "at least one"),
        ("record[a: class[3], b: real]", (LABELS, LABELS), None),
        ("record[a: class[3], b: real]", {"b": LABELS.flip(0), "a": LABELS}, None),
        ("record[a: class[3], b: real]", (LABELS, LABELS[:2]), "same rows"),
    ],
)
def test_it_reads_batches_as_build_does(export, write, declared, batch, problem):
    path = write(f"type X = {declared} source s : X learner f : X -> real task T {{ draw x from s law A: f(x) ~ 0 }}")
    ours, theirs = build(path), export(path).Objective()
    theirs.load_state_dict(ours.state_dict())
    for draws in ({"s": [batch]}, {"s": batch}):
        if problem is None:
            torch.testing.assert_close(ours(draws).total, theirs(draws).total)
        for objective in (ours, theirs) if problem else ():
            with pytest.raises((ValueError, LossloomError), match=problem):
                objective(draws)
