"""What a run settles on its training table holds for every later one."""

import gzip
import json
import math
from dataclasses import asdict
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet

from lossloom.runtime import LossloomError
from lossloom.runtime.data.columns import decoded, read_batches, typed_row
from lossloom.runtime.data.splits import Context, rows_in
from lossloom.runtime.data.streams import Split
from lossloom.runtime.data.table import table
from lossloom.runtime.types.schema import read_schemas


class Source:
    def __init__(self, program, schemas=None, whole=False):
        self.box, schemas = program.boxes["s"], schemas or {}
        self.splits = table(self.box, self.box.spec, Context(torch.device("cpu"), schemas, whole))
        stored = {"s": [list(map(asdict, wire)) for wire in schemas["s"]]}
        self.schemas = read_schemas(json.loads(json.dumps(stored)))
        assert self.schemas == schemas
        self.wire, self.columns = self.box.cod[0], self.schemas["s"][0]

    def batches(self, path, rows=64):
        return (wire for (wire,) in read_batches(Path(path), self.box.spec, [self.wire], [self.columns], rows))

    def read(self, content):
        Path("new.csv").write_text(content, encoding="utf-8")
        return decoded(torch.cat(list(self.batches("new.csv"))), self.wire, self.columns)

    def rows(self, split):
        return self.splits[split].take(torch.arange(self.splits[split].size))


@pytest.fixture
def source(write, program):
    def source(content, types, options, **context):
        write(content, "t.csv")
        return Source(program(f'source s : {types} = table("t.csv", {options})'), **context)

    return source


def lines(header, rows):
    return header + "\n" + "".join(f"{row}\n" for row in rows)


def test_the_decimal_mark_of_training_holds(source):
    german = source(lines("n;w", (f"{n}.{n:03};{n},5" for n in range(1, 40))), "real[2]", 'columns = [["n", "w"]]')
    assert german.read("n,w\n15.015,3\n") == [[15015], [3]]
    assert german.read("n,w\n15,3.5\n") == [[15], [3.5]]
    with pytest.raises(LossloomError, match=r"'15\.015' may have a decimal mark"):
        german.read("n,w\n15.015,3.5\n")


def test_a_table_with_no_header_is_read_by_position(source):
    rows = "".join(f"{n},{n % 7},{50 - n}\n" for n in range(3, 40))
    unnamed = source(rows, "real[2]", 'columns = [["column_3", "column_1"]], header = false')
    assert unnamed.splits.train.size + unnamed.splits.held_out.size == 37
    for content in ("4,0,9\n", "4,9\n", "column_3,column_1\n9,4\n"):
        assert unnamed.read(content) == [[9], [4]]
    with pytest.raises(LossloomError, match="4 columns, but training had 3"):
        unnamed.read("1,2,3,4\n")


def test_a_date_is_its_time_season_and_weekday(source):
    days = source(lines("day", (f"{n}/03/2021" for n in range(1, 31))), "real[5]", 'columns = "day", dates = "day"')
    assert days.read("day\n01/04/2021\n\n2022-12-25\n") == [["2021-04-01", None, "2022-12-25"]]
    day = (date(2021, 4, 1) - date(1970, 1, 1)).days
    training = (day - 31 + rows_in(Split.TRAIN, 30)).double()
    angles = [2 * math.pi * day / period for period in (365.2425, 7)]
    waves = [wave(angle) for angle in angles for wave in (math.sin, math.cos)]
    expected = torch.tensor([[float((day - training.mean()) / training.std(correction=0)), *waves]])
    torch.testing.assert_close(typed_row("01/04/2021", days.wire, days.columns), expected)
    with pytest.raises(LossloomError, match="is not a date"):
        typed_row("soon", days.wire, days.columns)


def test_a_log_scale_tames_a_tail_and_gives_the_units_back(source):
    amounts = np.random.default_rng(0).lognormal(5, 2, 400).round(2)
    tamed = source(lines("x", amounts), "real", 'columns = "x", log = "x"')
    assert tamed.rows(Split.TRAIN)[0].abs().max() < 4
    assert tamed.read("x\n180000\n0.25\n0\n-40\n")[0] == pytest.approx([180000, 0.25, 0, -40], rel=1e-5)
    assert decoded(typed_row("180000", tamed.wire, tamed.columns), tamed.wire, tamed.columns) == [[180000]]


@pytest.mark.parametrize("text", ["[1, 2, 3]", "[1, [2]]", "nan", "one", '[{"a": 1}]'])
def test_a_typed_row_must_fit_its_wire(source, text):
    pair = source(lines("a,b", (f"{n},{-n}" for n in range(9))), "real[2]", 'columns = [["a", "b"]]')
    with pytest.raises(LossloomError, match=r"real\[2\]"):
        typed_row(text, pair.wire, pair.columns)


def test_what_training_never_saw_is_missing_with_one_note(source, capsys):
    content = lines("c,kind", (f"19.99,{'ab'[n % 2]}" for n in range(300)))
    fixed = source(content, "record[c: real, kind: class[a, b]]", 'columns = [["c", "kind"]]')
    assert not fixed.rows(Split.TRAIN)[0][:, 0].any()
    assert fixed.read("c,kind\n" + "19.99,z\n,\n5000,B\n" * 2000) == [
        [19.99, None, None] * 2000,
        [None, None, "b"] * 2000,
    ]
    (note,) = capsys.readouterr().err.splitlines()
    assert "4000 cells" in note


def test_a_label_is_never_a_totals_row(source):
    content = lines("grade,x", (f"{('Average', 'Good')[n % 2]},{n}" for n in range(20)))
    grades = source(content, "record[grade: class[2], x: real]", 'columns = [["grade", "x"]]')
    assert grades.read("grade,x\nGood,1\nAverage,2\nTotal,3\n") == [["Good", "Average"], [1, 2]]


def test_one_column_never_stands_for_two(source):
    content = lines("change,change %", (f"{n},{n % 5}" for n in range(20)))
    with pytest.raises(LossloomError, match="needs both"):
        source(content, "real[2]", 'columns = [["change", "change %"]]').read("change\n3\n")


def test_a_schema_of_format_1_reads_as_it_did(source):
    stored = {"s": [[{"name": "x", "mean": 1.0, "scale": 2.0, "labels": [], "is_whole": False}]]}
    content = lines("name,x", ["a,3.000", "b,5.000", "Total,8.000"])
    old = source(content, "real", 'columns = "x", decimal = ","', schemas=read_schemas(stored))
    assert sorted(torch.cat([old.rows(split)[0] for split in Split]).flatten().tolist()) == [1, 2, 3.5]


def test_other_data_is_scored_whole_by_the_stored_schema(source):
    types, options = "(class[a, b], real, class[no, yes])", 'columns = ["c", "x", "y"]'
    trained = source(lines("c,x,y", (f"a,{n},no" for n in range(20))), types, options)
    other = source("y,x,c\nyes,100,z\n", types, options, schemas=trained.schemas, whole=True)
    (x,) = trained.schemas["s"][1]
    assert [wire.tolist() for wire in other.rows(Split.HELD_OUT)] == [
        [[0, 0]],
        [[pytest.approx((100 - x.mean) / x.scale)]],
        [[0, 1]],
    ]
    with pytest.raises(LossloomError, match="'maybe' is not a label"):
        source("y,x,c\nmaybe,1,a\n", types, options, schemas=trained.schemas, whole=True)


def test_row_keys_are_of_raw_values(source):
    plain = source(lines("The ID", (2**30 + n for n in range(20))), "real", 'columns = "the id"')
    keys = plain.splits.row_keys(Split.TRAIN)
    labelled = source(lines("the_id", (f"{2**30 + n}.0" for n in range(20))), "class[20]", 'columns = "the_id"')
    assert len(set(keys["the_id"])) == 18
    np.testing.assert_array_equal(labelled.splits.row_keys(Split.TRAIN)["the_id"], keys["the_id"])


@pytest.mark.parametrize(("test", "size"), [("x\n1\n", 3), ("x,y\n1,\n2,?\n", 3), ("x,y\n1,2\n", 1)])
def test_only_a_labelled_table_is_held_out(write, program, capsys, test, size):
    write(lines("x,y", (f"{n},{n % 4}" for n in range(30))), "data/train.csv")
    write(test, "data/test.csv")
    folder = Source(program('source s : (real, real) = table("data", columns = ["x", "y"])'))
    assert folder.splits.held_out.size == size
    assert ("no values for `y`" in capsys.readouterr().err) == (size == 3)


@pytest.mark.parametrize("name", ["big.csv.gz", "big.jsonl", "big.parquet"])
def test_apply_gives_full_batches_before_it_has_read_the_file(source, monkeypatch, name):
    monkeypatch.setattr("lossloom.runtime.data.tables.delimited._BLOCK_BYTES", 2**12)
    small, cells = source(lines("x", range(20)), "real", 'columns = "x"'), [*map(str, range(40_000)), "oops"]
    if name.endswith("parquet"):
        parquet.write_table(pa.table({"x": cells}), name)
    elif name.endswith("jsonl"):
        Path(name).write_text("".join(f'{{"x": "{cell}"}}\n' for cell in cells))
    else:
        Path(name).write_bytes(gzip.compress(lines("x", cells).encode(), 1))
    batches = small.batches(name, 1000)
    for first in range(0, 16_000, 1000):
        assert decoded(next(batches), small.wire, small.columns) == [list(range(first, first + 1000))]
    with pytest.raises(LossloomError, match=r"row 4000[12], column `x`: 'oops'"):
        list(batches)
