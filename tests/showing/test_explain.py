import pytest

HEAD = """import "std/gan" type X = real[4] type L = class[3] source data : X source pairs : (X, L) source noise : X
learner enc : X -> X learner dec : X -> X learner head : X -> bit learner read : X -> L
        learner both : X -> (X, gaussian[X])
"""


@pytest.fixture
def explain(cli, write):
    return lambda text, *options: " ".join(cli("explain", write(HEAD + text), *options).stdout.split())


@pytest.mark.parametrize(
    ("law", "formula"),
    [
        ("law A on data: enc ; dec ~ id", "A = E[MSE(dec(enc(x)), x)] over x ~ data"),
        ("draw p, c from pairs law A: c ~ read(p)", "A = E[CE(read(p), c)] over p, c ~ pairs"),
        ("draw p from data law A: read(p) ~ read(enc(p)) with trains = [enc]", "A = E[KL(read(p) ‖ read(enc(p)))]"),
        ("draw p from data law A: (p - (enc(p) - 1)) * -p ~ 0", "A = E[MSE((p - (enc(p) - 1)) · (-p), 0)]"),
        (
            "draw p from data let _, g = both(p) law A: sample(g) ~ p",
            "E[MSE(x, p)] over p ~ data with _, g = both(p) with x ~ sample(g)",
        ),
        ("law A: noise ; dec ~~ data", "A = E[MMD(dec(x), z)] over x ~ noise; z ~ data"),
        ("law A on data: enc ~ id with divergence = l1 + 2 * huber(delta = 3)", "with z = enc(x)"),
        (
            "law A on data: enc ~ 0 with weight = 2 law B on data: dec ~ 0 objective = B - A / (1 + step)",
            "total = B - 2 · A / (1 + step)",
        ),
    ],
)
def test_formulas(explain, law, formula):
    assert formula in explain(f"task T {{ {law} }}")


def test_latex(explain):
    shown = explain("task T { law Re_do on data: enc ~ id with weight = 1e-7 }", "--latex")
    assert r"\mathcal{L} &= 1 \cdot 10^{-7} \cdot \mathcal{L}_{\text{Re\_do}}" in shown
    assert r"\mathbb{E}\big[\text{MSE}(\text{enc}(x), x)\big]" in shown


def test_training_draws_and_calls_of_a_stage_with_phases(explain):
    shown = explain(
        "task T { use GAN(data, noise, gen = dec, dsc = head) } train t = T with phases = [[head], [dec]], batch = 7"
    )
    assert "law dec head GAN.True - trains GAN.Fake through trains GAN.Fool trains through" in shown
    assert "7 rows each draw read by data #0 GAN.True noise #0 GAN.Fake, GAN.Fool" in shown
    assert "dec 2 1 1 head 3 3 2 all calls 5 4 3 backward passes 3 2 2 * Depends on the modules" in shown
    assert "Note" not in shown


def test_a_box_that_changes_through_shared_weights_is_pointed_out(explain):
    shown = explain("task T { use GAN(data, noise, gen = enc ; dec, dsc = enc ; head) }")
    assert "`GAN.Fool` doesn't name `dsc`, but changes it through the shared weights of `enc`" in shown
    assert "`GAN.True` doesn't name `gen`, but changes it through the shared weights of `enc`" in shown


def test_a_learner_inside_one_def_alone_is_no_surprise(explain):
    assert "Note" not in explain(
        "def both_ways = enc ; dec task T { law A on data: both_ways ~ id with trains = [dec] }"
    )
