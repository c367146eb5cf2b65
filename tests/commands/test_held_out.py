"""No training row gets into a held-out figure. Each row holds its own number, and a `watch` adds those up."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from lossloom.compiler import load_program
from lossloom.compiler.graph.diagram import Box, Kind
from lossloom.compiler.types import REAL
from lossloom.runtime import LossloomError, load_run
from lossloom.runtime.data.held_out import HeldOutRows, SplitRecord
from lossloom.runtime.data.splits import rows_in, split_table
from lossloom.runtime.data.streams import Split, Table
from lossloom.runtime.train.model import Model

TASK = """learner f : real -> real = linear()
task T { draw x, y from d  law Fit: f(x) ~ y }  train main = T with steps = 2, batch = 8"""
ROWS = [(number, (number * 37) % 101 + 0.25) for number in range(100)]


def save(rows, name="t.csv"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("x,y\n" + "".join(f"{x},{y}\n" for x, y in rows))


@pytest.fixture
def scored(cli):
    def scored(*options, run="run"):
        result = cli("eval", run, "--json", *options)
        return json.loads(result.stdout)["laws"]["Fit"], result.stderr

    return scored


@pytest.fixture
def table_run(cli, write):
    save(ROWS)
    source = 'const path = "t.csv" source d : (real, real) = table(path, columns = ["x", "y"]) '
    cli("train", write(source + TASK), "--out", "run")
    return source


@pytest.mark.parametrize("edit", [lambda rows: rows[::-1], lambda rows: [(-1, 5), *rows, (500, 3)]])
def test_the_same_rows_are_held_out_after_an_edit(table_run, scored, edit):
    before, notes = scored()
    assert (before["rows"], notes) == (10, "")
    save(edit(ROWS))
    after, notes = scored()
    assert after == pytest.approx(before)
    assert "has changed" in notes


def test_an_edited_row_is_left_out(table_run, scored):
    save([(x, y + x % 2) for x, y in ROWS[::-1]])
    figures, notes = scored()
    assert figures["rows"] == len([x for x in rows_in(Split.HELD_OUT, 100).tolist() if x % 2 == 0])
    assert "has changed" in notes


def test_other_data_is_refused_as_held_out_and_scored_whole_on_request(cli, table_run, scored):
    save(other := [(x + 0.5, "" if x % 10 == 0 else y) for x, y in ROWS[:31]], "other.csv")
    assert "--data" in cli("eval", "run", "--set", "path=other.csv", status=1).stderr
    guesses = map(float, cli("apply", "run", "f", "other.csv").stdout.split())
    errors = [guess - y for guess, (_, y) in zip(guesses, other, strict=True) if y != ""]
    scale = load_run("run").model.schemas["d"][1][0].scale
    expected = pytest.approx({"loss": np.mean(np.square(errors)) / scale**2, "rows": 27}, rel=1e-4)
    assert scored("--data", "other.csv")[0] == scored("--data", "d=other.csv")[0] == expected
    assert load_run("run").evaluate("other.csv")["Fit"] == expected
    assert "include training rows" in scored("--data", "t.csv")[1]
    save([(1, 2)], "one.csv")
    assert scored("--data", "one.csv")[0]["rows"] == 1


def test_a_loaded_run_hands_on_its_held_out_rows(cli, write, table_run):
    save(ROWS[::-1])
    cli("train", write(table_run + TASK + ', load = "run"', "later.diag"), "--out", "later")
    held_out = [load_run(run)["d"](rows=10)[0].flatten().sort().values for run in ("run", "later")]
    torch.testing.assert_close(*held_out)
    cli("train", "later.diag", "--out", "later", "--resume")


def test_a_run_of_format_1_notices_changed_data(cli):
    shutil.copytree(Path(__file__).with_name("format_1"), "run")
    header, *lines = Path("run/source/rows.csv").read_text().splitlines()
    Path("rows.csv").write_text("\n".join([header, *lines[::-1]]))
    assert "has changed" in cli("eval", "run", "--set", "data=rows.csv", status=1).stderr
    assert json.loads(cli("eval", "run", "--data", "rows.csv", "--json").stdout)["laws"]["Fit"]["rows"] == 20


@settings(max_examples=30)
@given(st.lists(st.integers(0, 30), min_size=2, max_size=60), st.randoms(use_true_random=False))
def test_a_row_is_never_held_out_more_often_than_it_was(values, shuffler):
    splits = split_table(Table.of((torch.tensor(values),)))
    record = SplitRecord(sources={"d": HeldOutRows.of(Box(Kind.SOURCE, "d", (), (REAL,)), splits)})
    shuffler.shuffle(edited := [*values, *values[:3], 99])
    again = (
        SplitRecord.from_bytes(record.to_bytes()).sources["d"].resplit(split_table(Table.of((torch.tensor(edited),))))
    )
    before, after = (own.held_out.take(torch.arange(own.held_out.size))[0].tolist() for own in (splits, again))
    assert sorted(after) == sorted(before)
    assert again.train.size == len(edited) - len(before)


PYTHON = """
import itertools, random, torch
from torch.utils import data as D
calls = []
class Numbers(D.Dataset):
    def __init__(self, noise=0.0): self.noise = noise
    def __len__(self): return 200
    def __getitem__(self, at): return torch.tensor([at + self.noise * random.random()]), torch.tensor([0.0])
def loader(noise=0.0, **options):
    calls.append(1)
    return D.DataLoader(Numbers(noise), 16, shuffle=True, generator=torch.Generator().manual_seed(1), **options)
def subset(): return D.DataLoader(Numbers(), 16, sampler=D.SubsetRandomSampler(range(0, 200, 2)))
def weighted(): return D.DataLoader(Numbers(), 16, sampler=D.WeightedRandomSampler([9, 1] * 100, 200))
def rows(noise=0.0, shuffle=False):
    order = random.sample(range(200), 200) if shuffle else range(200)
    yield from (Numbers(noise)[at] for at in order)
def cycle():
    while True: yield from rows(shuffle=True)
own = random.Random(0)
def long(): return ((float(at), 0.0) for at in own.sample(range(600), 600))
def halves(): return dict(zip(("train", "val"), D.random_split(Numbers(), [150, 50])))
def epochs(): return (row for _ in range(2) for row in rows(shuffle=True))
def overlapping():
    whole = Numbers(0.4)
    return {"train": D.DataLoader(whole, 16, shuffle=True), "val": D.Subset(whole, range(150, 200))}
def transforms(): return {"train": Numbers(0.4), "val": D.Subset(Numbers(), range(150, 200))}
def noisy(): return Numbers(0.4)
def noisy_part(): return D.Subset(Numbers(0.4), range(199, 50, -1))
class Iterated(D.IterableDataset):
    def __iter__(self): return rows()
def iterated(): return D.DataLoader(Iterated(), 8)
def batches(): return list(loader())
def pair(): return loader(), loader()
def picks(count): return torch.randint(300, (count, 1)).float(), torch.zeros(count, 1)
def loaders(): return {name: D.DataLoader(part, 7) for name, part in halves().items()}
"""


@pytest.fixture
def drawn(write, monkeypatch):
    """The first wire of ten epochs of each source's training rows, and of its held-out rows."""
    monkeypatch.setattr("lossloom.runtime.data.python.iterables.MAX_ROWS", 500)
    write(PYTHON, "data.py")

    def drawn(*providers):
        sources = (f"source s{at} : (real, real) = {provider}" for at, provider in enumerate(providers))
        laws = (f"law L{at} on s{at}: f @ f ~ id" for at in range(len(providers)))
        text = f"{' '.join(sources)} learner f : real -> real task T {{ {' '.join(laws)} }} train main = T"
        model = Model(program := load_program(write(text)), 0, torch.device("cpu"))
        model.datasets.prepare(program.stages)
        results = []
        for at in range(len(providers)):
            train, held_out = (model.data[split].source(program.boxes[f"s{at}"]) for split in Split)
            batches = [train.batch((), step, train.size or 200)[0] for step in range(10)]
            results += [torch.cat(batches).flatten(), held_out.batch((), 0, held_out.size)[0].flatten()]
        return results

    return drawn


def whole(values):
    return set(values.long().tolist())


@pytest.mark.parametrize(
    ("call", "rows", "is_augmented"),
    [
        ('loader"', 200, False),
        ('loader", noise = 0.4', 200, True),
        ('loader", noise = 0.4, num_workers = 1', 200, True),
        ('subset"', 100, False),
        ('rows", shuffle = true', 200, False),
        ('rows", noise = 0.4', 200, True),
        ('cycle"', 200, False),
        ('long"', 600, False),
        ('loaders"', 200, False),
        ('epochs"', 200, False),
        ('overlapping"', 200, True),
        ('transforms"', 200, True),
        ('iterated"', 200, False),
        ('batches"', 200, False),
    ],
)
def test_no_pass_of_a_loader_trains_on_a_held_out_row(drawn, call, rows, is_augmented):
    train, held_out = drawn(f'python("data.py:{call})')
    assert whole(train).isdisjoint(whole(held_out))
    assert len(whole(train) | whole(held_out)) >= 0.97 * rows
    assert (len(train.unique()) > 5 * len(whole(train))) == is_augmented


def test_rows_that_are_both_shuffled_and_augmented_are_read_once(drawn, capsys):
    train, held_out = drawn('python("data.py:rows", noise = 0.4, shuffle = true)')
    assert whole(train).isdisjoint(whole(held_out))
    assert "only its first pass" in capsys.readouterr().err


def test_a_weighted_sampler_keeps_its_weights(drawn):
    train, held_out = drawn('python("data.py:weighted")')
    assert whole(train).isdisjoint(whole(held_out))
    assert (train % 2 == 0).float().mean() == pytest.approx(0.9, abs=0.04)


@pytest.mark.parametrize("other", ["halves", "loader", "subset", "rows"])
def test_no_source_trains_on_rows_that_another_holds_out(drawn, other):
    train, held_out, other_train, other_held_out = drawn('python("data.py:halves")', f'python("data.py:{other}")')
    assert (whole(train) | whole(other_train)).isdisjoint(whole(held_out) | whole(other_held_out))
    assert len(held_out) == 50


def test_a_source_of_nothing_but_held_out_rows_is_refused(drawn):
    np.savez("all.npz", np.arange(200.0), np.zeros(200))
    (held_out := drawn('arrays("all.npz")')[1].numpy()).sort()
    np.savez("part.npz", held_out, 0 * held_out)
    with pytest.raises(LossloomError, match="`s1` would train only on rows that `s0` holds out"):
        drawn('arrays("all.npz")', 'arrays("part.npz")')


def test_data_that_python_reads_is_made_once_and_followed_through_an_edit(cli, write, scored):
    np.save("rows.npy", np.array(ROWS, "float32"))
    write("import numpy\ndef read():\n print('reading')\n return tuple(numpy.load('rows.npy').T)", "data.py")
    output = cli("train", write('source d : (real, real) = python("data.py:read") ' + TASK), "--out", "run").stdout
    assert output.count("reading") == 1
    before, _ = scored()
    np.save("rows.npy", np.array(random.Random(0).sample(ROWS, 100), "float32"))
    assert scored()[0] == pytest.approx(before)
    assert scored("--data", "data.py:read")[0]["rows"] == 100
    assert load_run("run").evaluate((torch.zeros(7), torch.zeros(7)))["Fit"]["rows"] == 7
    training_row = int(rows_in(Split.TRAIN, 100)[0])
    np.save("rows.npy", np.array([(x, y + (x == training_row)) for x, y in ROWS], "float32"))
    assert "has changed" in scored()[1]
    assert "has changed" in cli("train", "task.diag", "--out", "run", "--resume", status=1).stderr


def test_a_bad_held_out_row_fails_before_the_first_step(cli, write):
    write("class Rows:\n def __len__(self): return 9\n def __getitem__(self, at): return 1 / (at - 8), 0.0", "data.py")
    write("from data import Rows\ndef both(): return {'train': [(1.0, 2.0)] * 9, 'val': Rows()}", "both.py")
    result = cli("train", write('source d : (real, real) = python("both.py:both") ' + TASK), "--out", "run", status=1)
    assert "ZeroDivisionError" in result.stderr
    assert not Path("run").exists()


def test_each_law_is_measured_on_its_own_rows_as_it_is_trained(cli, write):
    np.save("many.npy", many := np.random.default_rng(0).normal(size=(700, 4)).astype("float32"))
    np.save("few.npy", many[:30] + 1)
    text = """type V = real[4]  type P = image[1, 8, 8]
        source many : V = arrays("many.npy")  source few : V = arrays("few.npy")
        source noise : P = uniform()  random process view : P -> P = augment(shift = 3)  learner f : V -> V = linear()
        task T { law Many on many: f ~ id  watch Few on few: id ~ 0  watch Moved on noise: view ~ id
          watch Pick on many: 0 * id ~ id with divergence = infonce }
        train main = T with steps = 1, batch = 16"""
    assert "70 in batches of 16" in cli("train", write(text), "--out", "run").stdout
    figures, few = (run := load_run("run")).evaluate(), run["few"](rows=3)
    assert figures["Few"] == pytest.approx({"loss": few.square().mean().item(), "rows": 3})
    assert figures["Pick"] == pytest.approx({"loss": np.log(16), "rows": 70, "batch": 16})
    assert figures["Moved"]["loss"] > 0.05
    assert not run["view"](torch.ones(1, 1, 8, 8)).sub(1).any()
    assert "which of" in cli("eval", "run", "--data", "few.npy", status=1).stderr
    assert run.evaluate({"few": "many.npy"})["Few"] == pytest.approx({"loss": np.square(many).mean(), "rows": 700})


def test_a_huge_fixed_subset_is_refused(cli, write):
    text = "source all : (real[999], real) = normal() source d = all ; sum @ id with rows = 2000000000 " + TASK
    assert "past the limit" in cli("train", write(text), "--out", "run", status=1).stderr


LABELLED = """source d : (real, class[2]) = python("data.py:sets")  learner f : real -> class[2] = linear()
task T { draw x, y from d  law Fit: f(x) ~ y }  train main = T with steps = 2, batch = 8"""


@pytest.mark.parametrize("test", ["[(0.5, -1)] * 7", "[0.5] * 7"])
def test_an_unlabelled_test_set_is_not_held_out(cli, write, scored, test):
    write(f"sets = {{'train': [(at / 9, at % 2) for at in range(40)], 'test': {test}}}", "data.py")
    assert "`test` set of `d` has no labels" in cli("train", write(LABELLED), "--out", "run").stderr
    assert scored()[0]["rows"] == 4


def test_a_held_out_label_out_of_range_fails_before_the_first_step(cli, write):
    write("sets = {'train': [(0.5, 1)] * 9, 'val': [(0.5, 0)] * 900 + [(0.5, 2)]}", "data.py")
    assert "has the label 2" in cli("train", write(LABELLED), "--out", "run", status=1).stderr
    assert not Path("run").exists()


def test_a_table_and_its_folder_share_rows_whichever_columns_they_read(write):
    save([(x, x % 2) for x, _ in ROWS], "data/train.csv")
    save([(x + 100, x % 2) for x, _ in ROWS[:20]], "data/val.csv")
    text = """source d : real = table("data", columns = "x")
        source e : class[2] = table("data/train.csv", columns = "y")
        learner f : real -> real  learner g : class[2] -> class[2]
        task T { law A on d: f ~ id  law B on e: g ~ id }  train main = T"""
    model = Model(program := load_program(write(text)), 0, torch.device("cpu"))
    model.datasets.prepare(program.stages)
    assert [model.data[split].source(program.boxes[name]).size for name in "de" for split in Split] == [90, 20, 90, 10]


@pytest.mark.parametrize("other", ["noisy_part", "halves"])
def test_augmented_copies_are_known_by_their_place(drawn, other):
    train, held_out, other_train, other_held_out = drawn('python("data.py:noisy")', f'python("data.py:{other}")')
    assert (whole(train) | whole(other_train)).isdisjoint(whole(held_out) | whole(other_held_out))


def test_a_pair_of_loaders_is_told_to_be_a_dict(drawn):
    with pytest.raises(LossloomError, match="give a dict"):
        drawn('python("data.py:pair")')


def test_a_sampler_of_a_fixed_array_is_pointed_out(cli, write):
    write(PYTHON, "data.py")
    task = write('source d : (real, real) = python("data.py:picks") ' + TASK)
    assert "repeats its samples" in cli("train", task, "--dry-run").stderr


def test_reordered_rows_that_are_often_alike_are_matched_copy_for_copy(drawn):
    values = np.random.default_rng(0).integers(150, size=300).astype("float32")
    np.savez("a.npz", values, 0 * values)
    np.savez("b.npz", np.sort(values), 0 * values)
    train, _, _, other_held_out = drawn('arrays("a.npz")', 'arrays("b.npz")')
    epoch = train[: len(train) // 10]
    for value in other_held_out.unique():
        assert (epoch == value).sum() + (other_held_out == value).sum() <= (values == value.item()).sum()


def test_a_loaded_run_hands_on_its_held_out_rows_to_a_source_of_another_name(cli, write):
    rows = np.array(ROWS, "float32")
    np.savez("a.npz", *rows.T)
    np.savez("b.npz", *rows[::-1].T)
    np.savez("c.npz", *rows.T + 0.5)
    cli("train", write('source d : (real, real) = arrays("a.npz") ' + TASK), "--out", "run")
    later = 'source e : (real, real) = arrays("b.npz") ' + TASK.replace("from d", "from e") + ', load = "run"'
    cli("train", write(later, "later.diag"), "--out", "later")
    held_out = [load_run(run)[name](rows=10)[0].flatten().sort().values for run, name in [("run", "d"), ("later", "e")]]
    torch.testing.assert_close(*held_out)
    edited = write('source d : (real, real) = arrays("c.npz") ' + TASK + ', load = "run"', "edited.diag")
    assert "lacks the rows that the loaded run held out" in cli("train", edited, "--dry-run").stderr


@pytest.mark.parametrize(
    "dataset",
    [
        "datasets.Dataset.from_dict({'x': [.5] * 4, 'y': [0, 1] * 2}).cast_column('y', datasets.ClassLabel(names=N))",
        "D.DataLoader(D.Subset(Folder(torch.zeros(20, 1), torch.arange(20) % 2), range(12)), 4)",
    ],
)
def test_labels_that_the_data_numbers_in_another_order_are_refused(cli, write, dataset):
    imports = "import datasets" if "datasets" in dataset else "import torch; from torch.utils import data as D"
    folder = "" if "datasets" in dataset else "class Folder(D.TensorDataset): classes = N"
    write(f"{imports}\nN = ['dog', 'cat']\n{folder}\ndata = {dataset}", "data.py")
    text = """type L = class[LABELS] source d : (real, L) = python("data.py:data") learner f : real -> L
    task T { draw x, y from d  law Fit: f(x) ~ y }  train main = T with steps = 1"""
    refused = cli("train", write(text.replace("LABELS", "cat, dog")), "--dry-run", status=1)
    assert 'declare it as `class["dog", "cat"]`' in refused.stderr
    cli("train", write(text.replace("LABELS", "Dog, Cat")), "--dry-run")


SCALED = """import pathlib, torch
class Scaled(torch.nn.Linear):
    def __init__(self): super().__init__(1, 1)
    def forward(self, x): return super().forward(x) + float(pathlib.Path("shift.txt").read_text())
"""


def test_a_file_that_a_module_reads_is_kept_and_its_effect_noticed(cli, write, scored):
    write(SCALED, "net.py")
    write("0", "shift.txt")
    task = write("source d : (real, real) = normal() " + TASK.replace("linear()", 'python("net.py:Scaled")'))
    cli("train", task, "--out", "run")
    assert "at the end of training" not in scored()[1]
    assert "would be overwritten" in cli("apply", "run", "f", 1, "-o", "shift.txt", status=1).stderr
    write("50", "shift.txt")
    assert "at the end of training" in scored()[1]
    metrics = Path("run/metrics.jsonl").read_bytes()
    cli("train", task, "--out", "run", "--resume")
    assert Path("run/metrics.jsonl").read_bytes() == metrics


def test_a_prediction_that_is_not_a_number_is_never_right(cli, write, scored):
    np.savez("rows.npz", np.arange(20, dtype="float32"), np.zeros(20, int))
    np.savez("gaps.npz", np.full(20, np.nan, "float32"), np.zeros(20, int))
    text = 'source d : (real, class[2]) = arrays("rows.npz") ' + TASK.replace("-> real", "-> class[2]")
    cli("train", write(text), "--out", "run")
    figures, notes = scored("--data", "gaps.npz")
    assert figures["accuracy"] == 0
    assert "not finite" in notes


def test_a_copy_of_a_held_out_picture_is_not_trained_on(cli, write):
    for split, shades in [("train", range(30)), ("test", range(25, 35))]:
        Path("pictures", split).mkdir(parents=True)
        for shade in shades:
            Image.new("L", (4, 4), shade).save(f"pictures/{split}/{shade}.png")
    text = """type I = image[1, 4, 4] source d : I = images("pictures") learner f : I -> I = linear()
    task T { law Fit on d: f ~ id }  train main = T with steps = 1"""
    assert "leaves out 5 rows" in cli("train", write(text), "--dry-run").stderr


def test_a_renamed_table_keeps_the_scales_and_the_held_out_rows_of_a_loaded_run(cli, write, table_run):
    save([*ROWS[::-1], (900, 900)])
    later = (table_run + TASK).replace("source d", "source e").replace("from d", "from e") + ', load = "run"'
    cli("train", write(later, "later.diag"), "--out", "later")
    held_out = [load_run(run)[name](rows=10)[0].flatten().sort().values for run, name in [("run", "d"), ("later", "e")]]
    torch.testing.assert_close(*held_out)
