"""What `init` makes of a table's columns, and that the file it writes trains."""

import re
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from lossloom.compiler import load_program

ROWS = 240
NOISE = np.random.default_rng(0).normal(size=(3, ROWS)).round(2)


def save(columns, name="t.csv", encoding="utf-8"):
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join("\t".join(map(str, row)) + "\n" for row in rows), encoding=encoding)


def cycled(*cells):
    return [cells[row % len(cells)] for row in range(ROWS)]


def summaries(output):
    return dict(re.findall(r"(?m)^  (.+?)  +(.+)$", output))


MESSY = {
    "Unnamed: 0": (range(ROWS), "left out: it numbers the rows"),
    "PassengerId": (np.arange(ROWS)[::-1] * 7, "left out: it numbers the rows"),
    "patient_id": (np.arange(ROWS) // 3, "left out: it is an id"),
    "store_id": (cycled(4, 9), "a class of 2"),
    "name": ([f"n {row}" for row in range(ROWS)], "left out: it has 240 different values"),
    "fixed": (cycled(19.99), "left out: it has one value"),
    "%": (["unknown", *NOISE[0, 1:]], "a number (1 missing cell, counting `unknown`)"),
    "#": (cycled(3, 1, "-", 2), "a number (60 missing cells"),
    "income": (np.exp(5 + 2 * NOISE[1]).round(), "a number, on a log scale"),
    "Income": ([f"{'-' * int(x < 0)}${abs(x):.2f}" for x in NOISE[2]], "a number"),
    "rh": (cycled("+", "-"), "a class of 2: `+`, `-`"),
    "region": (cycled("AS", "EU", "NA"), "a class of 3: `AS`, `EU`, `NA`"),
    "zip": (cycled("01", "007", "10"), "a class of 3: `01`, `007`, `10`"),
    "children": (cycled(0, 1, "2+"), "a class of 3"),
    "day": ([f"{1 + row % 28}/{1 + row % 12}/2021" for row in range(ROWS)], "a date, read as time, season and weekday"),
    'type "a\\b"': (cycled('say "hi"', "{{ x }} \\", "# no"), "a class of 3"),
    "Classification": (cycled(-1, 1), "a number"),
}


def test_each_column_is_reported(cli):
    save({name: cells for name, (cells, _) in MESSY.items()})
    report = summaries(cli("init", "t.csv").stdout)
    assert {name: report[name][: len(start)] for name, (_, start) in MESSY.items()} == {
        name: start for name, (_, start) in MESSY.items()
    }


@pytest.mark.parametrize(
    ("pattern", "attribute"),
    [
        ("classification", "Classification"),
        ("classification", "day"),
        ("manipulation", "income"),
        ("manipulation", "region"),
        ("autoencoder", None),
    ],
)
def test_a_messy_table_trains_under_each_pattern(cli, pattern, attribute):
    save({name: cells for name, (cells, _) in MESSY.items()})
    cli("init", "t.csv", "--pattern", pattern, *(["--attribute", attribute] if attribute else []))
    cli("train", "t.diag", "--out", "run", "--steps", 2)
    box = {"classification": "predict", "manipulation": "get", "autoencoder": "enc"}[pattern]
    assert len(cli("apply", "run", box, "t.csv").stdout.splitlines()) == ROWS


@pytest.mark.parametrize(
    ("cells", "options", "labels"),
    [
        ((1, -1), [], ("-1", "1")),
        (("1.0", "0.0"), [], ("0", "1")),
        (("010", "007", "01"), [], ("01", "007", "010")),
        ([f"k{n:03}" for n in range(120)], [], tuple(f"k{n:03}" for n in range(120))),
        (range(120), ["--class", "y"], tuple(map(str, range(120)))),
        (range(120), [], ()),
    ],
    ids=range(6),
)
def test_an_attribute_of_labels_is_a_class(cli, cells, options, labels):
    save({"x": NOISE[0], "y": cycled(*cells)})
    cli("init", "t.csv", "--attribute", "y", *options)
    assert load_program(Path("t.diag")).boxes["data"].cod[1].labels == labels


def test_a_heavy_tailed_attribute_is_predicted_in_its_own_units(cli, write):
    save({"x": NOISE[0], "y": np.exp(8 + 2.5 * NOISE[0]).round()})
    cli("init", "t.csv", "--attribute", "y")
    cli("train", "t.diag", "--out", "run", "--steps", 200)
    predictions = cli("apply", "run", "predict", write("x\n-1\n1.5\n", "new.csv")).stdout.split()
    assert list(map(float, predictions)) == pytest.approx([np.exp(5.5), np.exp(11.75)], rel=0.3)


@pytest.mark.parametrize(
    ("cells", "encoding", "option"),
    [
        (cycled("1,234", "2,500"), "utf-8", 'decimal = "."'),
        (cycled("01/02/2021", "03/04/2021"), "utf-8", 'date_order = "dmy"'),
        (cycled("亍", "低"), "gbk", 'encoding = "gbk"'),
    ],
    ids=range(3),
)
def test_a_hint_names_an_option_that_works(cli, cells, encoding, option):
    save({"x": cells, "y": cycled(1, 5, 2)}, encoding=encoding)
    flag = re.search(r"`(--.*?)`", cli("init", "t.csv", status=1).stderr)[1]
    cli("init", "t.csv", *shlex.split(flag))
    assert option in Path("t.diag").read_text(encoding="utf-8")
    cli("train", "t.diag", "--dry-run")


def test_columns_that_cannot_be_used_are_skipped(cli):
    columns = {"x": NOISE[0], "tags": cycled([1, 2], []), "blob": cycled(b"\xff", b"\xfe"), "none": cycled(None)}
    parquet.write_table(pa.table(columns | {"__index_level_0__": 3 * np.arange(ROWS)}), "t.parquet")
    report = summaries(cli("init", "t.parquet").stdout)
    assert [name for name, summary in report.items() if not summary.startswith("left out")] == ["x"]
    cli("train", "t.diag", "--dry-run")


def test_a_stray_number_among_dates_costs_no_other_column_its_cells(cli):
    save({"day": ["0", *(f"2021-03-{1 + row % 28:02}" for row in range(1, ROWS))], "n": cycled(0, 1, 2)})
    assert "a date" in cli("init", "t.csv").stdout
    assert "missing" not in Path("t.diag").read_text(encoding="utf-8")


def test_a_folder_of_tables_trains_with_what_only_its_validation_table_has(cli):
    save({"x": NOISE[0], "c": cycled("a", "b"), "y": cycled("u", "v", "v")}, "data/train.csv")
    save({"x": [1, "oops", 2], "c": ["a", "new", "b"], "y": ["u", "v", "w"]}, "data/valid.csv")
    save({"x": [1], "c": ["a"]}, "data/test.csv")
    cli("init", "data", "--attribute", "y")
    assert "`new` in `c`" in cli("train", "data.diag", "--out", "run", "--steps", 2).stderr
    assert cli("apply", "run", "predict", "data/test.csv").stdout.strip() in "uvw"


@pytest.mark.parametrize("pattern", ["manipulation", "vae"])
@pytest.mark.parametrize(("others", "row"), [({}, "real["), ({"c": cycled("a", "b")}, "record[")])
def test_many_numbers_are_one_vector_unless_a_class_is_among_them(cli, pattern, others, row):
    save({f"g{n}": np.roll(NOISE[0], n) for n in range(110)} | {"y": np.round(NOISE[1], 2)} | others)
    cli("init", "t.csv", "--pattern", pattern, "--attribute", "y")
    assert f"type Row = {row}" in Path("t.diag").read_text(encoding="utf-8")
    cli("train", "t.diag", "--dry-run")
