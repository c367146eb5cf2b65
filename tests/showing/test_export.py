import importlib.util
import re
import subprocess
import sys

import pytest
import torch
from torch import nn

from lossloom.compiler import load_program
from lossloom.compiler.elaborate.files import LIBRARY
from lossloom.compiler.graph.diagram import Kind
from lossloom.runtime import build, load_run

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
