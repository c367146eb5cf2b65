import json
import re
import subprocess
import sys

import pytest
import torch

from lossloom.compiler import load_program
from lossloom.compiler.elaborate.files import find
from lossloom.compiler.reason.decide import Proved, decide
from lossloom.compiler.reason.text import verdict_name, verdict_text
from lossloom.runtime import load_run

HEAD = """import "std/manipulation"
type X type L = class[a, b, c] type V = real[3] type P = image[1, 2, 2]
source s : X source t : X source pairs : (X, L) source labels : L source any_label : L = uniform()
source vs : V source normals : V = normal() source ps : P source ys : real
learner f : X -> X learner g : X -> X learner h : (X, X) -> X learner read : X -> L learner next : L -> L
learner dsc : X -> bit learner critic : X -> bit learner m : V -> V learner n : V -> V learner k : real -> real
random process r : X -> X process e : (X, X) -> real
source both = mix(s, t) source only_s = mix(s, t, weights = [1, 0])
source of_a { draw x, y from pairs where y ~ L.a return x }
learner flip : bit -> bit learner worth : X -> real
task Apart { law A on s: f ~ id with weight = -1 }
task Swapped {
  law Real on t: dsc ~ 0 with trains = [dsc]
  law Fake on s: f ; dsc ~ 1 with trains = [dsc]
  law Fool on s: f ; dsc ~ 0 with trains = [f]
}
task Wasserstein {
  draw x from t draw z from s
  law Judge: minimize worth(f(z)) - worth(x) with trains = [worth]
  law Fool: minimize 0 - worth(f(z)) with trains = [f]
}
"""
JUDGED = "claim C: refines GAN(data = t, noise = s, gen = f, "
XY = "draw x from s draw y from s "
GAME = "use GAN(data = t, noise = s, gen = f, dsc) "
CASES = {
    # A law applies only to what its sources can draw.
    "same source": ("law A on s: f ~ id claim C on s: f ; f ~ id", "proved"),
    "other source": ("law A on s: f ~ id claim C on t: f ~ id", "refuted"),
    "output of a box": ("law A on s: f ~ id claim C on s: g ; f ~ g", "refuted"),
    "covered": ("law A on s: f ~ id assume B: covers(s) claim C on t: g ; f ~ g", "proved"),
    "covered marginal": (
        "draw x, y from pairs law A: f(x) ~ x assume B: covers(pairs ; id @ _) claim C on t: f ~ id",
        "proved",
    ),
    "marginal is not joint": (
        "draw x, y from pairs law A: read(x) ~ y assume B: covers(pairs ; id @ _) claim C: read(x) ~ labels",
        "refuted",
    ),
    "uniform labels": ("law A on any_label: next ~ id claim C: next(L.b) ~ L(1)", "proved"),
    "some labels": ("law A on labels: next ~ id claim C: next(L.b) ~ L.b", "refuted"),
    "part of a mixture": ("law A on both: f ~ id claim C on t: f ~ id", "proved"),
    "part with no weight": ("law A on only_s: f ~ id claim C on t: f ~ id", "refuted"),
    "whole mixture": ("law A on s: f ~ id claim C on both: f ~ id", "refuted"),
    "where inherits": (
        "draw x, y from pairs law A: read(x) ~ y assume B: argmax(y) ~ y claim C on of_a: read ~ L.a",
        "proved",
    ),
    "where is narrower": ("law A on of_a: f ~ id claim C on pairs ; id @ _: f ~ id", "refuted"),
    # Joint and independent draws.
    "joint is not independent": (
        "draw x, y from pairs draw _, z from pairs law A: read(x) ~ y claim C: read(x) ~ z",
        "refuted",
    ),
    "independent is not joint": (XY + "law A: h(x, y) ~ x claim C: h(x, x) ~ x", "unknown"),
    "independent, renamed": (XY + "law A: h(x, y) ~ x claim C: h(y, x) ~ y", "proved"),
    "a copy is not a second draw": (XY + "claim C: (x, x) ~~ (x, y)", "refuted"),
    "marginals are not the joint": (XY + "law A: f(x) ~~ x claim C: (f(x), x) ~~ (x, x)", "refuted"),
    # Random boxes.
    "never merged": (XY + "claim C: r(x) ~ r(x)", "refuted"),
    "never split": (XY + "let z = r(x) law A: h(z, z) ~ x claim C: h(r(x), r(x)) ~ x", "refuted"),
    "kept whole": (XY + "let z = r(x) let w = r(y) law A: h(z, z) ~ x claim C: h(w, w) ~ y", "proved"),
    "alike each time": (XY + "claim C: r(x) ~~ r(y)", "proved"),
    # Distributions.
    "mapped": ("law A: s ; f ~~ t claim C: s ; f ; g ; r ~~ t ; g ; r", "proved"),
    "marginal": (XY + "law A: (f(x), g(x)) ~~ (t, t) claim C: g(y) ~~ t", "proved"),
    "chained": ("law A: s ; f ~~ t law B: t ; g ~~ s claim C: s ; f ; g ~~ s", "proved"),
    "a map may not share a sample": (XY + "law A: f(x) ~~ y claim C: h(f(x), x) ~~ h(y, x)", "refuted"),
    "alike is not equal": ("law A on s: f ~~ id claim C on s: f ~ id", "refuted"),
    "cancelled": ("law A: both ; f ~~ t law B on t: f ~ id claim C: s ; f ~~ t", "proved"),
    "not cancelled": ("law A: both ; f ~~ t claim C: s ; f ~~ t", "refuted"),
    # What is no premise.
    "watch": ("watch A on s: f ~ id claim C on s: f ~ id", "refuted"),
    "left out of the objective": (
        "law A on s: f ~ id law B on s: g ~ id objective = B claim C on s: f ~ id",
        "refuted",
    ),
    "cosine": ("law A on vs: m ~ id with divergence = cosine claim C on vs: m ~ id", "unknown"),
    "mmd": ("law A on vs: m ~ id with divergence = mmd claim C on vs: m ~ id", "refuted"),
    "faithful sum": ("law A on vs: m ~ id with divergence = cosine + 2 * l1 claim C on vs: m ~ id", "proved"),
    "negative part": ("law A on vs: m ~ id with divergence = mse - l1 claim C on vs: m ~ id", "unknown"),
    "minimize premise": ("draw v from vs law A: minimize mse(m(v), v) claim C on vs: m ~ id", "unknown"),
    "minimize goal": ("claim C: refines Confidence(data = s, get = read)", "unknown"),
    "positive": (XY + "assume E: positive(e) law A: 2 * e(f(x), x) + e(g(x), x) ~ 0 claim C: g(f(x)) ~ x", "proved"),
    "not positive": (XY + "law A: e(f(x), x) ~ 0 claim C: f(x) ~ x", "refuted"),
    "a difference of energies": (
        XY + "assume E: positive(e) law A: e(f(x), x) - e(g(x), x) ~ 0 claim C: f(x) ~ x",
        "refuted",
    ),
    "across rows": ("draw v from vs law A: batch_mean(m(v)) ~ v claim C: batch_mean(m(v)) ~ n(v)", "unknown"),
    # Concrete types.
    "commutes": ("forall u, v : V claim C: u + v ~ v + u", "proved"),
    "associates": ("forall u, v, w : V claim C: (u + v) + w ~ u + (v + w)", "unknown"),
    "subtraction": ("forall u, v : V claim C: u - v ~ v - u", "refuted"),
    "true of numbers": ("draw y from ys law A: k(y) + 1 ~ y claim C: k(y) ~ y - 1", "unknown"),
    "three labels": (
        "forall y : L assume A: next(next(y)) ~ y assume B: next(L.a) ~ L.b "
        "assume Hard: argmax(next(y)) ~ next(y) claim C: next(L.c) ~ L.c",
        "unknown",
    ),
    "infinitely many values": ("forall v : V assume A: n(m(v)) ~ v claim C: m(n(v)) ~ v", "unknown"),
    "normal draws anything": ("law A on normals: m ~ id claim C on vs: m ~ id", "unknown"),
    "one constant, two spellings": ("law A on vs: m ~ [1, 1, 1] claim C on vs: m ~ 1.0", "proved"),
    # Games and holes.
    "contradictory": (GAME + "claim C on s: g ~ id", "unknown"),
    "contradictory, though it holds": (GAME + "claim C on s: g ~ g", "unknown"),
    "collapsing a class": ("forall y, z : L assume A: y ~ z claim C on s: g ~ id", "unknown"),
    "a GAN as ~~": (
        GAME
        + "claim C: refines GAN(data = t ; g, noise = s, gen = f ; g, dsc = critic) with excluding = [dsc, critic]",
        "proved",
    ),
    "another GAN": (
        GAME + "claim C: refines GAN(data = t, noise = s, gen = g, dsc = critic) with excluding = [dsc, critic]",
        "refuted",
    ),
    "a judge that ends in another box": (JUDGED + "dsc = critic ; flip) with excluding = [critic]", "refuted"),
    "a judge that starts with another box": (
        "law A: s ; f ; g ~~ t ; g " + JUDGED + "dsc = g ; critic) with excluding = [critic]",
        "refuted",
    ),
    "a composite judge in the premise": (
        "use GAN(data = t, noise = s, gen = f, dsc = dsc ; flip) "
        + JUDGED
        + "dsc = critic) with excluding = [dsc, critic]",
        "proved",
    ),
    "an open judge": ("law A: s ; f ~~ t " + JUDGED + ") with excluding = [dsc]", "proved"),
    "swapped labels": ("claim C: refines Swapped() with excluding = [dsc]", "refuted"),
    "another game": ("claim C: refines Wasserstein() with excluding = [worth]", "unknown"),
    "another game as the premise": ("use Wasserstein() " + JUDGED + "dsc) with excluding = [dsc, worth]", "unknown"),
    "pushed apart": ("use Apart() claim C: refines Apart()", "unknown"),
    "between labels": ("law A on any_label: next ~ id claim C: next(L([0.5, 0.5, 0])) ~ L([0.5, 0.5, 0])", "unknown"),
    "a sum of labels": ("draw y from any_label law A: next(y) ~ y claim C: next(y + y) ~ y + y", "unknown"),
    "half a bit": ("forall y : bit assume A: flip(y) ~ y claim C: flip(0.5) ~ 0.5", "unknown"),
    "the other bit": ("forall y : bit assume A: flip(y) ~ y claim C: flip(1 - y) ~ 1 - y", "proved"),
    "cosine at zero": ("claim C: cosine(V(0), V(0)) ~ 0", "unknown"),
    "two excluded": (
        "law A on s: dsc ~ critic "
        "claim C: refines Autoencoder(data = s, enc = id, dec = id) with excluding = [dsc, critic]",
        "unknown",
    ),
    "found": ("law A on s: f ; g ; f ~ id claim C: refines Autoencoder(data = s, enc = f)", "proved"),
    "some filling may work": ("claim C: refines Autoencoder(data = s, enc = f)", "unknown"),
}


@pytest.mark.parametrize("name", CASES)
def test_verdicts(program, name):
    text, wanted = CASES[name]
    task = program(f"{HEAD} task T {{ {text} }}").task()
    verdict = decide(task, task.claims[0], 1 if wanted == "unknown" else 60)
    assert verdict_name(verdict) == wanted, verdict_text(name, verdict)
    assert "checker rejected" not in verdict_text(name, verdict)


def test_each_theorem_is_as_its_comment_says(cli):
    wanted = re.findall(r"  # (proved|refuted)", find("theorems").read_text("utf-8"))
    claims = json.loads(cli("prove", "theorems", "--json", "--timeout", 60, status=1).stdout)["claims"]
    assert [claim["verdict"] for claim in claims] == wanted
    assert [claim.get("hint") for claim in claims if claim["task"] == "Lens"] == ["covers(targets)"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("contradictory", "the premises contradict each other: `GAN.Fake`, `GAN.Fool`"),
        ("two excluded", "`A` mentions two excluded learners"),
        ("not positive", "assume Extra: positive(e)"),
        ("other source", "The left side is f("),
        ("marginals are not the joint", "with different probabilities"),
        ("same source", "by A"),
    ],
)
def test_a_verdict_gives_its_reason(cli, write, name, words):
    text, wanted = CASES[name]
    assert (
        words
        in cli("prove", write(f"{HEAD} task T {{ {text} }}"), "-o", "proof.svg", status=int(wanted != "proved")).stdout
    )


def test_an_endless_search_says_which_bound_it_met(program):
    task = program("""type M process op : (M, M) -> M process f : M -> M process g : M -> M
        task T { forall x : M assume A: f(g(f(x))) ~ g(f(x)) assume B: op(f(x), g(x)) ~ x
        claim C: f(op(x, x)) ~ x }""").task()
    assert "time" in getattr(decide(task, task.claims[0], 1e-6), "reason", "")


def test_the_printed_witnesses_are_defs_that_prove_the_claim(cli, write):
    found = json.loads(cli("prove", "theorems", "--task", "FromSplit", "--json").stdout)["claims"][1]["witnesses"]
    source = find("theorems").read_text("utf-8") + "\n".join(found).replace("def ", "def found_")
    task = load_program(
        write(
            source + "\ntask Again { use FromSplit "
            "claim C: refines Manipulation(data, targets, get = found_get, put = found_put) }"
        )
    ).task()
    assert isinstance(decide(task, task.claims[0], 60), Proved)


def test_a_proof_is_drawn_with_its_rewritten_part_marked(cli, tmp_path):
    cli("prove", "theorems", "--task", "Strong", "-o", "proof.svg")
    assert all(
        words in (tmp_path / "proof.svg").read_text("utf-8")
        for words in ("rewritten", "Edit.Manipulation.Classify", "cancel")
    )


def test_prove_and_audit_need_no_torch():
    script = """import sys; from lossloom.runtime.apps.cli import main
for command in ("prove", "audit"): main([command, "split_edits"], standalone_mode=False)
assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_a_proved_refinement_runs_on_the_weights_of_a_run(cli, write):
    cli("train", "split", "--out", "run", "--steps", 2)
    cli("apply", "run", "edits", "--file", "split_edits", "-o", "edits.png")
    x, colours, run = torch.rand(2, 3, 32, 32), torch.tensor([2, 0]), load_run("run")
    assert torch.equal(load_run("run", file="split_edits")["put"](x, colours), run["join"](colours, run["split"](x)[1]))
    other = write("learner split : real -> real def twice = split ; split")
    assert "is not the learner" in cli("apply", "run", "twice", "1", "--file", other, status=1).stderr
