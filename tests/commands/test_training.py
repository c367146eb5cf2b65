import json
import shutil

import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

from lossloom.runtime import LossloomError, load_run

STAGES = """import "std/autoencoder" import "parts"
const rate = 0.01
source digits : (Digit, Label) = mnist("mnist")
learner enc : Digit -> Code = mlp(hidden = [16], norm = batch, dropout = 0.1)
learner read : Code -> Label = python("nets.py:head", width = 8)
learner spare : Code -> Code
def get = enc ; read
task Compress { use Autoencoder(data = digits ; id @ discard, enc) as AE }
task Classify { draw x, y from digits law Read: get(x) ~ y watch Size: enc(x) ~ 0 }
train first = Compress with epochs = 2, batch = 32, optimizer = adamw(lr = rate),
  schedule = linear(warmup = 4), clip = 1
train second = Classify with steps = 9, freeze = [enc], optimizer = sgd(lr = 0.1, momentum = 0.9)
train third = Classify with steps = 2, reset = [read], freeze = [enc], optimizer = sgd(lr = 0)
"""


@pytest.fixture
def stages(write, mnist_folder):
    write("type Digit = image[1, 28, 28] type Label = class[10] type Code = real[8]", "parts.diag")
    write("import torch\nprint('hello')\ndef head(width): return torch.nn.Linear(width, 10)", "nets.py")
    return write(STAGES)


def records(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


def weights(run, stage, learner=""):
    return {
        name: value
        for name, value in load_file(run / "weights" / f"{stage}.safetensors").items()
        if name.startswith(learner)
    }


def test_stages_run_in_order_on_the_same_learners(cli, stages, tmp_path):
    shown = cli("train", stages, "--out", "run", "--set", "rate=0.02").stdout
    run = tmp_path / "run"
    assert "step 14/14  total" in shown
    assert "\x1b" not in shown
    first = [record for record in records(run) if (record["stage"], record["split"]) == ("first", "train")]
    assert [record["lr"] for record in first] == pytest.approx(
        [0.005, 0.01, 0.015, 0.02, *(0.002 * n for n in range(10, 0, -1))]
    )
    assert first[-1]["laws"]["AE.Reconstruct"] < first[0]["laws"]["AE.Reconstruct"]
    torch.testing.assert_close(weights(run, "first", "enc"), weights(run, "third", "enc"), rtol=0, atol=0)
    assert not torch.equal(weights(run, "second")["read.weight"], weights(run, "third")["read.weight"])


def test_a_seed_fixes_the_run(cli, stages, tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        cli("train", stages, "--out", name, "--seed", seed, "--steps", 3, "--stages", "first", "--device", "cpu")
    a, b, c = ((tmp_path / name / "weights/first.safetensors").read_bytes() for name in "abc")
    assert a == b != c


def test_eval_measures_the_whole_held_out_split(cli, stages, idx_files):
    cli("train", stages, "--out", "run")
    laws = json.loads(cli("eval", "run", "--stage", "second", "--json").stdout)["laws"]
    pictures = torch.tensor(list(idx_files["t10k-images-idx3-ubyte"][16:])).view(-1, 1, 28, 28) / 255
    run, labels = load_run("run", "second"), torch.arange(50) % 10
    guesses = run["get"](pictures)
    assert laws["Read"] == pytest.approx(
        {
            "loss": F.nll_loss(guesses.log(), labels).item(),
            "accuracy": (guesses.argmax(1) == labels).float().mean().item(),
            "rows": 50,
        },
        rel=1e-4,
    )
    assert laws["Size"] == pytest.approx({"loss": run["enc"](pictures).square().mean().item(), "rows": 50}, rel=1e-4)


def test_a_run_opens_after_it_moves_and_its_source_and_data_are_gone(cli, stages, tmp_path):
    cli("train", stages, "--out", "run", "--steps", 2)
    x = torch.rand(3, 1, 28, 28)
    wanted = load_run("run")["get"](x)
    shutil.move("run", "moved")
    shutil.rmtree("mnist")
    for path in tmp_path.glob("*.diag"):
        path.unlink()
    run = load_run("moved")
    assert torch.equal(run["get"](x), wanted)
    assert run["AE.dec"](run["enc"](x)).shape == x.shape
    with pytest.raises(LossloomError, match="no weights for `spare`"):
        run["spare"]


def test_a_run_is_never_overwritten(cli, stages, write):
    kept = write("mine", "run/notes.txt")
    assert "never overwritten" in cli("train", stages, "--out", "run", status=1).stderr
    assert list(kept.parent.iterdir()) == [kept]


def test_an_error_in_a_later_stage_shows_before_any_training(cli, stages, write, tmp_path):
    write("import torch\ndef head(width): return torch.nn.Linear(width, 9)", "nets.py")
    assert "`read` is declared `Code -> Label`" in cli("train", stages, "--out", "run", status=1).stderr
    assert not (tmp_path / "run").exists()


def test_divergence_stops_training_and_keeps_the_last_good_weights(cli, write):
    path = write("""source s : real = normal() learner f : real -> real = linear()
        task T { law Fit on s: f ~ id } train main = T with optimizer = sgd(lr = 1000)""")
    assert "`Fit`" in cli("train", path, "--out", "run", status=1).stderr
    run = load_run("run")
    assert not run.saved.finished
    assert all(weight.isfinite().all() for weight in run.learners.parameters())


def test_a_dry_run_shows_shapes_and_writes_nothing(cli, stages, tmp_path):
    shown = " ".join(cli("train", stages, "--dry-run", "--out", "run").stdout.split())
    assert "read [64, 8] -> [64, 10] 90 yes" in shown
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["train", "sprites"], 2, "--out"),
        (["train", "sprites", "--out", "r", "--set", "reading"], 2, "NAME=VALUE"),
        (["train", "sprits", "--out", "r"], 1, "did you mean `sprites`"),
        (["train", "sprites", "--out", "r", "--stages", "edits"], 1, "did you mean `edit`"),
        (["train", "sprites", "--out", "r", "--set", "reading=much"], 1, "`reading` is a number"),
        (["train", "sprites", "--out", "r", "--set", "edit.epochs=1"], 1, "none of its sources is finite"),
        (["train", "sprites", "--out", "r", "--device", "gpu"], 1, "the device `gpu`"),
        (["eval", "nowhere"], 1, "is not a run"),
    ],
)
def test_wrong_use_gets_a_message_and_a_status(cli, arguments, status, message):
    assert message in cli(*arguments, status=status).stderr


@pytest.mark.parametrize("name", ["run.json", "weights/third.safetensors"])
def test_a_damaged_run_is_named(cli, stages, tmp_path, name):
    cli("train", stages, "--out", "run", "--steps", 1)
    (path := tmp_path / "run" / name).write_bytes(path.read_bytes()[:50])
    assert name in cli("eval", "run", status=1).stderr


def test_a_stack_trains_on_a_recursive_source(cli, write):
    path = write("""import "std/stack" type Item = real[2] type Memory = real[8] source items : Item = normal()
        source stacks : Memory = mix(empty, stacks @ items ; push) with depth = 2
        learner empty : () -> Memory learner push : (Memory, Item) -> Memory learner pop : Memory -> (Memory, Item)
        task T { use Stack(stacks, items, empty, push, pop) } train main = T with steps = 150""")
    cli("train", path, "--out", "run")
    run, item = load_run("run"), torch.randn(50, 2)
    assert F.mse_loss(run["pop"](run["push"](run["empty"](rows=50), item))[1], item) < 0.05


def test_a_default_network_does_not_sink_to_black_on_dark_pictures(cli, write):
    path = write("""type Sprite = image[3, 16, 16] source s : Sprite = sprites() learner f : Sprite -> Sprite =
    mlp()
        task T { law Same on s: f ~ id watch Black on s: 0 * id ~ id }
        train main = T with steps = 250, batch = 16, optimizer = adam(lr = 0.005)""")
    cli("train", path, "--out", "run")
    figures = load_run("run").evaluate()
    assert figures["Same"]["loss"] < 0.7 * figures["Black"]["loss"]
