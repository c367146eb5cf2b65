"""What a law gives a proof: only labels where it saw labels, and nothing unless the objective needs it."""

import json

import pytest

from lossloom.compiler.reason.audit import audit
from lossloom.compiler.reason.decide import decide
from lossloom.compiler.reason.text import verdict_name, verdict_text

HEAD = """import "std/manipulation"
type X = real[2]  type L = class[a, b, c]  type M = class[3]  type P = image[3, 32, 32]  type Shape = class[3]
source xs : X  source zs : X  source labels : L = uniform()  source bits : bit = uniform()
source given : L  source pairs : (X, L)  source stored : (X, L) = arrays("pairs.npz")
source shapes : (P, Shape, Shape) = sprites()  source any_shape : Shape = uniform()
source rows : (real, L) = table("rows.csv")  source few : (real, L) = table("rows.csv") with rows = 10
learner cls : X -> L  learner other : X -> L  learner score : L -> real  learner renamed : M -> real
learner dsc : X -> bit  learner critic : X -> bit  learner doubt : bit -> real
learner guess : real -> L  learner second : real -> L  learner see : P -> Shape  learner size : Shape -> real
type Z = real[2]  learner renamer : Z -> bit
learner f : X -> X  learner g : X -> X  process fixed : X -> X  process teacher : X -> X = ema(f)
source likely_a { draw x from xs  where cls(x) ~ L.a  return x }
source blend = mix(labels, xs ; cls)
task Either { law A on xs: f ~ id  law B on xs: g ~ id  objective = min(A, B) }
task Less { law A on xs: f ~ id  law B on xs: g ~ id  objective = A - B }
task Cancelled { law A on xs: f ~ id  law B on xs: g ~ id  objective = A + B - B }
"""
GOOD = "draw x from xs draw y from labels law Good: score(y) ~ 0 "
LABELS = {
    "a learner's output": (GOOD + "claim C: score(cls(x)) ~ 0", "refuted"),
    "a learner's bit": ("law A on bits: doubt ~ 0 claim C on xs: dsc ; doubt ~ 0", "refuted"),
    "its argmax": (GOOD + "claim C: score(argmax(cls(x))) ~ 0", "proved"),
    "a constant label": (GOOD + "claim C: score(L.b) ~ 0", "proved"),
    "a constant between labels": (GOOD + "claim C: score(L([0.5, 0.5, 0])) ~ 0", "unknown"),
    "zeros are not label 0": ("law A: renamed(M(0)) ~ 1 claim C: renamed(M([0, 0, 0])) ~ 1", "unknown"),
    "tempered": (GOOD + "claim C: score(temper(cls(x), 0.1)) ~ 0", "unknown"),
    "a sure network's logits": (
        "draw p, s, _ from shapes law A: see(p) ~ s claim C: temper(see(p), 10) ~ temper(s, 10)",
        "unknown",
    ),
    "equal logits": ("law A on xs: cls ~ other claim C on xs: cls ; log ~ other ; log", "proved"),
    "smoothed": (GOOD + "claim C: score(0.9 * y) ~ 0", "unknown"),
    "mixed with probabilities": (GOOD + "claim C on blend: score ~ 0", "refuted"),
    "renamed labels": ("forall m : M assume A: renamed(m) ~ 0 claim C: renamed(M(labels)) ~ 0", "proved"),
    "renamed probabilities": ("forall m : M assume A: renamed(m) ~ 0 claim C: renamed(M(cls(xs))) ~ 0", "unknown"),
    "a product of bits": ("law A on bits: doubt ~ 0 claim C: doubt(bits * (1 - bits)) ~ 0", "proved"),
    "forced to a label": (GOOD + "law A: cls(x) ~ argmax(other(x)) claim C: score(cls(x)) ~ 0", "proved"),
    "forced to probabilities": (GOOD + "law A: cls(x) ~ other(x) claim C: score(cls(x)) ~ 0", "refuted"),
    "forced to labelled data": (
        "draw p, s, _ from shapes law A: see(p) ~ s law B on any_shape: size ~ 0 claim C: size(see(p)) ~ 0",
        "proved",
    ),
    "a source from Python": (GOOD + "claim C on given: score ~ 0", "refuted"),
    "an array": (GOOD + "draw _, z from stored claim C: score(z) ~ 0", "refuted"),
    "assumed hard": (GOOD + "assume Extra on pairs: id @ argmax ~ id claim C on pairs: _ @ score ~ 0", "proved"),
    "covered labels": ("law A on given: score ~ 0 assume B: covers(given) claim C on labels: score ~ 0", "proved"),
    "covers no more": ("law A on given: score ~ 0 assume B: covers(given) claim C: score(cls(xs)) ~ 0", "refuted"),
    "covers no less": ("law A on given: score ~ 0 assume B: covers(given) claim C on given: score ~ 0", "proved"),
    "forall labels": ("forall y : L assume A: score(y) ~ 0 claim C: score(cls(xs)) ~ 0", "refuted"),
    "argmax changes probabilities": ("claim C on xs: cls ; argmax ~ cls", "refuted"),
    "argmax keeps labels": ("claim C on labels: argmax ~ id", "proved"),
    "where matches the likeliest label": ("claim C on likely_a: cls ; argmax ~ L.a", "proved"),
    "where doesn't make it certain": ("claim C on likely_a: cls ~ L.a", "refuted"),
    "entropy of probabilities": ("draw x from xs claim C: cross_entropy(cls(x), cls(x)) ~ 0", "refuted"),
    "entropy of a label": ("draw y from labels claim C: cross_entropy(y, y) ~ 0", "proved"),
    "kl of a sum": ("draw x from xs law A: cls(x) + other(x) ~ L.a claim C: cls(x) + other(x) ~ L.a", "unknown"),
    "mse of a sum": (
        "draw x from xs law A: cls(x) + other(x) ~ L.a with divergence = mse claim C: other(x) + cls(x) ~ L.a",
        "proved",
    ),
}
GAME = "use GAN(data = xs, noise = zs, gen = f, dsc = {}) {} "
SAME_GAME = "claim C: refines GAN(data = xs, noise = zs, gen = f, dsc = critic) with excluding = [dsc, critic]"
OTHERS = {
    "a game": (GAME.format("dsc", "") + SAME_GAME, "proved"),
    "a least-squares game": (GAME.format("dsc", "set GAN.Fool with divergence = mse") + SAME_GAME, "proved"),
    "a game scored by cosine": (GAME.format("dsc", "set GAN.Fool with divergence = cosine") + SAME_GAME, "unknown"),
    "a game lost on purpose": (GAME.format("dsc", "objective = GAN.True + GAN.Fake - GAN.Fool") + SAME_GAME, "unknown"),
    "a judge behind fixed features": (GAME.format("fixed ; dsc", "") + SAME_GAME, "refuted"),
    "a judge behind a busy learner": (GAME.format("g ; dsc", "law A on xs: g ~ 0") + SAME_GAME, "refuted"),
    "a judge behind a conversion": (GAME.format("Z ; renamer", "") + SAME_GAME.replace("[dsc", "[renamer"), "proved"),
    "a moving copy": ("claim C on xs: teacher ~ f", "unknown"),
    "one law of two is enough": ("law A on xs: f ~ id claim C: refines Either()", "unknown"),
    "a subtracted goal": ("law A on xs: f ~ id law B on xs: g ~ id claim C: refines Less()", "unknown"),
    "a cancelled goal": ("law A on xs: f ~ id claim C: refines Cancelled()", "proved"),
    "a subtracted copy": ("law A on xs: f ~ id law B on xs: id ~ f objective = A - B claim C on xs: f ~ id", "unknown"),
    "two minus signs": ("law A on xs: f ~ id with weight = -1 objective = -A claim C on xs: f ~ id", "proved"),
    "a negative weight": ("law A on xs: f ~ id with weight = -1 claim C on xs: f ~ id", "unknown"),
    "a row weight": ("draw x from xs law A: f(x) ~ x with weight = relu(sum(x)) claim C: f(x) ~ x", "unknown"),
    "infonce": ("law A on xs: f ~ id with divergence = infonce claim C on xs: f ~ id", "unknown"),
}
OBJECTIVES = {
    "proved": [
        "A - B",
        "2 * A - A + B",
        "max(A, B)",
        "max(A, 0) + B",
        "A * (1 + B)",
        "sqrt(A) + B",
        "log(1 + A) + B",
        "B - exp(-A)",
        "min(1, step / 1000) * A + B",
    ],
    "refuted": ["B + 0 * A", "B + A - A"],
    "unknown": [
        "B - A",
        "A * B",
        "A * (B - 1)",
        "A * (1 + M)",
        "B / (1 + A)",
        "min(A, B)",
        "max(A, 0.1) + B",
        "max(A, B + 1)",
        "max(A, B) - 2 * B",
        "max(A, M)",
        "sin(A) + B",
        "min(log(-A), B)",
        "abs(A - 1) + B",
        "(A - B) ** 2",
        "max(0, 1 - step / 1000) * A + B",
    ],
}
TWO_LAWS = "law A on xs: f ~ id law B on xs: g ~ id "


def settled(program, text, wanted):
    task = program(f"{HEAD} task T {{ {text} }}").task()
    verdict = decide(task, task.claims[0], 0.3 if wanted == "unknown" else 60)
    shown = verdict_text("C", verdict)
    assert verdict_name(verdict) == wanted, shown
    assert "checker rejected" not in shown
    return shown


@pytest.mark.parametrize("name", LABELS | OTHERS)
def test_verdicts(program, name):
    settled(program, *(LABELS | OTHERS)[name])


@pytest.mark.parametrize(("wanted", "formula"), [(name, text) for name in OBJECTIVES for text in OBJECTIVES[name]])
def test_a_law_is_a_premise_only_where_the_objective_needs_it(program, wanted, formula):
    unbounded = "law M: minimize sum(g(xs))" if "M" in formula else ""
    shown = settled(program, f"{TWO_LAWS} {unbounded} objective = {formula} claim C on xs: f ~ id", wanted)
    assert wanted != "unknown" or "`A` is left out: the objective may" in shown


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("a learner's output", "cls: x0 -> soft"),
        ("a learner's output", "it needs hard labels from `cls`"),
        ("an array", "`assume Extra on stored: id @ argmax ~ id`"),
    ],
)
def test_a_verdict_says_which_labels_it_needs(program, name, words):
    assert words in settled(program, *LABELS[name])


@pytest.mark.parametrize("source", ["rows", "few"])
def test_a_proof_on_a_table_says_that_it_takes_every_cell_to_be_there(cli, write, source):
    path = write(f"""{HEAD} task T {{ draw x, y from {source}
        law A: guess(x) ~ y  law B: second(x) ~ y  claim C: guess(x) ~ second(x) }}""")
    assert f"assuming that `{source}` has no missing cells" in cli("prove", path).stdout
    (claim,) = json.loads(cli("prove", path, "--json").stdout)["claims"]
    assert claim["assuming"] == [f"`{source}` has no missing cells"]


def test_an_audit_concludes_nothing_from_a_subtracted_law(program):
    laws = "law A on xs: f ~ id law Twice on xs: f ; f ~ id law Zero on xs: f ~ 0 law One on xs: f ~ 1"
    added, subtracted = (
        audit(program(f"{HEAD} task T {{ {laws} objective = {formula} }}").task(), 30)
        for formula in ("A + Twice", "Twice - A + Zero - One")
    )
    assert added.implied == {"Twice": ["A"]}
    assert (subtracted.implied, subtracted.conflicts, subtracted.skipped) == ({}, [], ["A", "One"])
    assert not any({"A", "One"}.intersection(cheat.meets) for cheat in subtracted.cheats)


def test_an_audit_takes_no_probabilities_for_labels(program):
    laws = GOOD + "law Soft: score(cls(x)) ~ 0 law Hard: score(argmax(cls(x))) ~ 0"
    assert list(audit(program(f"{HEAD} task T {{ {laws} }}").task(), 30).implied) == ["Hard"]
