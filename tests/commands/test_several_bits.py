"""`bit[n, ...]`, from a user's data to `eval` and `apply`."""

import csv
from pathlib import Path

import numpy as np
import pytest

from lossloom.runtime import load_run

# Each tag says whether one of the three numbers is positive.
POINTS = (np.random.default_rng(0).choice([-1, 1], (200, 3)) * np.linspace(1, 2, 200)[:, None]).astype(np.float32)
TASK = """type Tags = {tags}  source s : (real[3], Tags) = {source}  learner f : real[3] -> Tags = linear()
def same(y : Tags) = y  task T {{ draw x, y from s  law A: f(x) ~ y }}
train main = T with steps = 80, optimizer = adam(lr = 0.1)"""
PYTHON = """import numpy as np
points = np.load("points.npy")
def lists(): return [(point, (point > 0).tolist()) for point in points]
def integers(): return [(point, (point > 0).astype(int)) for point in points]
def batches(): return ((chunk, chunk > 0) for chunk in np.split(points, 10))
"""


@pytest.fixture
def train(cli, write):
    np.save("points.npy", POINTS)
    write(PYTHON, "tags.py")

    def train(source, tags="bit[3]", status=0):
        return cli("train", write(TASK.format(source=source, tags=tags)), "--out", "run", status=status)

    return train


@pytest.mark.parametrize(
    "source", ['arrays("tags.npz")', *(f'python("tags.py:{name}")' for name in ("lists", "integers", "batches"))]
)
def test_they_come_from_arrays_and_from_python(cli, train, source):
    np.savez("tags.npz", POINTS, POINTS > 0)
    train(source)
    assert load_run("run").evaluate()["A"]["accuracy"] == 1
    cli("apply", "run", "f", "points.npy", "-o", "tags.csv")
    header, *rows = csv.reader(Path("tags.csv").read_text().splitlines())
    assert header == ["Tags_0", "Tags_1", "Tags_2"]
    np.testing.assert_array_equal(np.array(rows, float) > 0.5, POINTS > 0)


def test_the_accuracy_of_a_mask_is_the_share_of_its_bits(cli, train):
    masks = (POINTS > 0).astype(np.float32)[:, None].repeat(2, 1)
    np.savez("tags.npz", POINTS, masks)
    train('arrays("tags.npz")', "bit[2, 3]")
    masks[:, 0, 0] = 1 - masks[:, 0, 0]
    np.savez("other.npz", POINTS, masks)
    assert load_run("run").evaluate("other.npz")["A"]["accuracy"] == pytest.approx(5 / 6)
    assert cli("apply", "run", "same", "[[1, 0, 0], [0, 0.5, 1]]").stdout == "1 0 0 0 0.5 1\n"


def test_a_number_that_is_no_probability_is_refused_beside_a_missing_one(train):
    tags = (POINTS > 0).astype(np.float32)
    tags[0] = [np.nan, 2, 1]
    np.savez("tags.npz", POINTS, tags)
    assert "which holds 0 to 1" in train('arrays("tags.npz")', status=1).stderr


def test_each_is_a_column_of_a_table_with_labels_of_its_own(cli, write, train):
    labels = [("no", "yes"), ("0", "1"), ("cat", "dog")]
    tags = [[pair[int(number > 0)] for pair, number in zip(labels, point, strict=True)] for point in POINTS]
    rows = [",".join(map(str, [*point, *cells])) for point, cells in zip(POINTS, tags, strict=True)]
    rows[0] = rows[0].rpartition(",")[0] + ","  # A missing cell.
    write("\n".join(["x,y,z,a,b,c", *rows]), "t.csv")
    train('table("t.csv", columns = [["x", "y", "z"], ["a", "b", "c"]])')
    assert load_run("run").evaluate("t.csv")["A"]["accuracy"] == 1
    cli("apply", "run", "f", "t.csv", "-o", "tags.csv")
    assert list(csv.reader(Path("tags.csv").read_text().splitlines())) == [["a", "b", "c"], *tags]
    assert cli("apply", "run", "same", "tags.csv").stdout.splitlines() == list(map("\t".join, tags))
    cli("report", "run")


def test_one_column_is_not_several_bits(write, train):
    write("a,b,c,d\n" + "1,2,3,0\n3,1,2,1\n" * 9, "t.csv")
    error = train('table("t.csv", columns = [["a", "b", "c"], "d"])', status=1).stderr
    assert "column" in error
    assert "`Tags`" in error
