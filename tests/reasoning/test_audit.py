import pytest

from lossloom.compiler import load_program
from lossloom.compiler.elaborate.files import LIBRARY
from lossloom.compiler.reason.audit import audit

HEAD = """import "std/manipulation" type X type A source data : (X, A) source targets : A source s : X
learner f : X -> X learner g : X -> X learner dsc : X -> bit learner get : X -> A learner put : (X, A) -> X """


@pytest.fixture
def audited(program):
    return lambda text: audit(program(f"{HEAD} task T {{ {text} }}").task(), 30)


def test_a_put_that_changes_nothing_meets_every_law_but_put_get(cli):
    shown = cli("audit", LIBRARY / "std/manipulation.diag", "--task", "Manipulation").stdout
    assert "a `put` that changes nothing (it returns input 1) meets every law but `PutGet`" in shown


@pytest.mark.parametrize("put", ["put", "f @ id ; put ; g"])
def test_the_cheat_is_found_however_the_hole_is_filled(audited, put):
    cheats = audited(f"use Manipulation(data, targets, get, put = {put}) as Lens").cheats
    assert [
        (cheat.box.name.rpartition(".")[2], cheat.passes)
        for cheat in cheats
        if cheat.fails == ("Lens.PutGet",) and len(cheat.meets) == 2
    ][:1] == [("put", (0,))]


def test_the_cheat_is_found_in_a_def():
    (cheat,) = (
        found
        for found in audit(load_program("digits").task(), 30).cheats
        if found.passes == (0,) and found.box.name == "put"
    )
    assert cheat.meets == ("Lens.GetPut", "Lens.Undo", "Overwriting.PutPut")


def test_a_constant_learner_that_meets_every_law_is_found(audited):
    (cheat,) = (found for found in audited("law Same on s: g ; f ~ f").cheats if found.box.name == "f")
    assert (cheat.passes, cheat.fails) == (None, ())


def test_an_implied_law_is_reported_with_its_premises(audited):
    found = audited(
        "use Manipulation(data, targets, get, put) as M use Overwriting(data, targets, put) as O "
        "assume Any: covers(targets)"
    )
    assert set(found.implied["M.Undo"]) >= {"O.PutPut and Any", "M.GetPut"}
    assert "M.PutGet" not in found.implied


def test_opposed_laws_conflict_only_where_they_train_one_learner(audited):
    game = "use GAN(data = s, noise = s, gen = f, dsc)"
    found = audited(game)
    assert (found.conflicts, found.implied) == ([], {})
    assert audited(game + " set GAN.Fool with trains = [f, dsc]").conflicts == [["GAN.Fake", "GAN.Fool"]]
