"""The options of stages and of sources."""

import json

import pytest
import torch
from safetensors.torch import load_file

from lossloom.runtime import load_run

NETS = """import torch
CALLS = []
class Noting(torch.nn.Linear):
    def __init__(self, name):
        super().__init__(1, 1)
        self.name = name
    def forward(self, x):
        if self.training and torch.is_grad_enabled():
            with open("calls.txt", "a") as file:
                print(self.name, len(x), float(x.sum()), file=file)
        return super().forward(x)
def numbers(): return torch.arange(100.0)
"""
NOTING = """source s : real = python("nets.py:numbers") learner f : real -> real = python("nets.py:Noting", name = "f")
learner g : real -> real = python("nets.py:Noting", name = "g") """
FIT = """source s : real[3] = normal() learner f : real[3] -> gaussian[real[3]] learner g : real[3] -> real[3]
task T { law A on s: f ; sample ; g ~ id law B on s: g ~ 0 } """


def records(tmp_path, run="run"):
    return [json.loads(line) for line in (tmp_path / run / "metrics.jsonl").read_text().splitlines()]


@pytest.fixture
def calls(cli, write, tmp_path):
    def calls(text, last):
        write(NETS, "nets.py")
        cli("train", write(NOTING + text), "--out", "run")
        return [line.split() for line in (tmp_path / "calls.txt").read_text().splitlines()][-last:]

    return calls


def test_a_phase_repeats_on_fresh_batches_with_its_own_optimizer(calls, tmp_path):
    found = calls(
        """task T { law A on s: f ~ 0 law B on s: g ~ 0 }
        train main = T with steps = 2, batch = 4, phases = [[f], [g]], repeats = [3, 1], optimizer = [adam(), sgd(lr =
        0)]""",
        8,
    )
    assert "".join(name for name, _, _ in found) == "fffgfffg"
    assert len({total for name, _, total in found if name == "f"}) == 6
    assert set(records(tmp_path)[0]["laws"]) == {"A", "B"}
    state = load_file(next(tmp_path.glob("run/checkpoints/*")))
    assert state["optimizers/0/0/step"] == 6


def test_a_source_has_its_own_subset_and_batch(calls):
    found = calls(
        """source few = s with rows = 3, batch = 3 source many = s with batch = 7
        task T { law A on few: f ~ 0 law B on many: g ~ 0 } train main = T with steps = 4""",
        8,
    )
    assert len({tuple(call) for call in found if call[0] == "f"}) == 1
    assert {(name, rows) for name, rows, _ in found} == {("f", "3"), ("g", "7")}


@pytest.mark.parametrize("phases", ["", ", phases = [[g], [f]]"])
def test_accumulating_gives_the_step_of_the_whole_batch(cli, write, phases):
    path = write(FIT + "train main = T with steps = 4, batch = 10, clip = 0.5, optimizer = sgd(lr = 0.1)" + phases)
    for parts in (1, 3):
        cli("train", path, "--out", f"run{parts}", "--set", f"main.accumulate={parts}")
    torch.testing.assert_close(*(load_file(f"run{parts}/weights/main.safetensors") for parts in (1, 3)))


def test_rounds_alternate_and_differ(cli, write, tmp_path):
    cli(
        "train",
        write(FIT + "train c = T with steps = 1, reset = [f, g] train b = T with steps = 1, after = [c], rounds = 3"),
        "--out",
        "run",
    )
    found = [record for record in records(tmp_path) if record["split"] == "held_out"]
    assert [(record["stage"], record["round"]) for record in found] == [(name, at) for at in range(3) for name in "cb"]
    assert len({record["laws"]["A"] for record in found}) == 6


def test_a_stage_run_alone_keeps_the_rest_of_what_it_loaded(cli, write):
    path = write("""source s : real[3] = normal() learner f : real[3] -> real[3] learner g : real[3] -> real[3]
        task Both { law A on s: f ; g ~ id } task One { law A on s: f ~ id }
        train both = Both with steps = 3 train one = One with steps = 3""")
    cli("train", path, "--out", "first", "--stages", "both")
    for _ in range(2):
        cli("train", path, "--out", "second", "--stages", "one", "--set", "one.load=first", "--resume")
    x = torch.randn(4, 3)
    assert torch.equal(load_run("second")["g"](x), load_run("first")["g"](x))


def test_load_starts_from_another_run_by_name(cli, write):
    cli("train", write(FIT + "train main = T with steps = 3"), "--out", "teacher", "--seed", 5)
    text = """source s : real[3] = normal() learner g : real[3] -> real[3] learner h : real[3] -> real[3]
        task T { law A on s: h ~ g } train main = T with steps = 2, freeze = [g], load = "teacher" """
    cli("train", write(text, "student.diag"), "--out", "run")
    x = torch.randn(4, 3)
    assert torch.equal(load_run("run")["g"](x), load_run("teacher")["g"](x))
    assert (
        "don't fit"
        in cli(
            "train",
            write(text.replace("g : real[3] -> real[3]", "g : real[3] -> real[3] = linear()")),
            "--out",
            "other",
            status=1,
        ).stderr
    )


def test_balancing_weighs_other_laws_by_the_error_of_the_fit_to_data(cli, write, tmp_path):
    path = write("""type X = real[1] source s : X = normal(std = 0.1) source b : bit = uniform()
        learner c : () -> X learner d : () -> X learner f : X -> bit
        task T { law Fit: c ~ s law Near: c ~ d law Prior: c ~ 0 law Label: f(s) ~ b watch Far: c ~ 100 * s }
        train main = T with steps = 300, batch = 256, balance = true, optimizer = sgd(lr = 0.1)""")
    cli("train", path, "--out", "run")
    last = [record for record in records(tmp_path) if record["split"] == "train"][-1]
    assert last["scales"] == pytest.approx({"Fit": 1, "Near": 1, "Prior": 0.01, "Label": 0.01}, rel=0.1)
    assert last["total"] == pytest.approx(sum(last["laws"][law] * by for law, by in last["scales"].items()), rel=0.05)


def test_a_moving_copy_starts_from_the_trained_learner_and_is_saved(cli, write):
    path = write(
        FIT
        + """process slow : real[3] -> real[3] = ema(g, decay = 0.999999) task U { law A on s: g ~ slow + 1 }
        train first = T with steps = 5, optimizer = adam(lr = 0.01) train second = U with steps = 3"""
    )
    cli("train", path, "--out", "run")
    x = torch.randn(4, 3)
    torch.testing.assert_close(load_run("run")["slow"](x), load_run("run", "first")["g"](x), rtol=1e-3, atol=1e-3)


def test_tensorboard_gets_the_same_figures(cli, write, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    cli("train", write(FIT + "train main = T with steps = 3"), "--out", "run", "--tensorboard")
    logged = events.EventAccumulator("run/tensorboard").Reload().Scalars("main/train/laws/A")
    assert [event.value for event in logged] == pytest.approx([record["laws"]["A"] for record in records(tmp_path)[:3]])


def test_evaluation_ignores_the_batch_size_and_changes_nothing(cli, write, monkeypatch):
    write(NETS, "nets.py")
    path = write(
        'source s : real = python("nets.py:numbers") learner f : real -> real = mlp(norm = '
        "batch) task T { law A on s: f ~ id } train main = T with steps = 2"
    )
    cli("train", path, "--out", "run")
    run = load_run("run")
    before, wanted = {name: value.clone() for name, value in run.learners.state_dict().items()}, run.evaluate()
    monkeypatch.setattr("lossloom.runtime.train.evaluate._BATCH", 3)
    assert run.evaluate()["A"] == pytest.approx(wanted["A"])
    torch.testing.assert_close(run.learners.state_dict(), before, rtol=0, atol=0)
