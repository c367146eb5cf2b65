"""A cell means the same in training, on the command line, and when `apply` reads what it wrote."""

import json
from pathlib import Path

import pytest

from lossloom.runtime import LossloomError
from lossloom.runtime.data.streams import Split
from lossloom.runtime.data.tables.reader import open_table
from lossloom.runtime.data.tables.sheets import Reading
from lossloom.runtime.types.schema import read_schemas
from tests.running.test_table_schemas import lines, source  # noqa: F401

# ruff: noqa: F811

SAME = """type X = real  source s : X = table("t.csv", columns = "x"{options})
learner f : X -> X = linear()  def same(x : X) = x
task T {{ draw x from s  law A: f(x) ~ x }}  train main = T with steps = 1"""


@pytest.fixture
def same(cli, write):
    def same(cells, options=""):
        write(lines("x;n", (f"{cell};a" for cell in cells)), "t.csv")
        cli("train", write(SAME.format(options=options)), "--out", "run")
        return lambda *arguments, **status: cli("apply", "run", "same", *arguments, **status)

    return same


def test_a_percentage_is_a_fraction(same, write):
    apply = same(["5.0%", "0.25", "47.4 %", "-10%"] * 5)
    assert apply(write("x\n5.0%\n0.05\n(20%)\n", "new.csv")).stdout.split() == ["0.05", "0.05", "-0.2"]
    assert apply("5%").stdout == "0.05\n"


def test_a_run_of_format_1_reads_percentages_and_currencies_as_it_did(source):
    stored = read_schemas({"s": [[{"name": "x", "mean": 0.0, "scale": 1.0, "labels": [], "is_whole": False}]]})
    old = source(lines("x", ["5%", "$7", "€9"]), "real", 'columns = "x"', schemas=stored)
    assert sorted(value for split in Split for value in old.rows(split)[0].flatten().tolist()) == [5, 7, 9]


def test_a_column_of_two_currencies_is_no_number(source, cli):
    with pytest.raises(LossloomError, match=r"`y` .* mixes the currencies `\$`.*`¥`"):
        source(lines("x,y", (f"{n % 7}.5,{'$¥'[n % 2]}{n}" for n in range(40))), "real", 'columns = "y"')
    assert "left out: it mixes the currencies" in cli("init", "t.csv", "--pattern", "vae").stdout
    assert source(lines("y", ["$1", "US$2", "3"]), "real", 'columns = "y"').read("y\n$2\n") == [[2]]


def test_typed_and_written_numbers_follow_a_decimal_comma(same, write):
    apply = same([f"{n}.{n:03},50" for n in range(1, 5)] + ["2,5"] * 5)
    for typed in ("3000,5", "3000.5", "3.000,50"):
        assert apply(typed).stdout == "3000.5\n"
    assert "write 3000 or 3" in apply("3.000", status=1).stderr


def test_what_apply_writes_reads_back_after_decimal_commas(same, write):
    apply = same([f"{n * 40},5" for n in range(20)])
    apply(write("x\n105,344\n-2,125\n7,5\n", "new.csv"), "-o", "out.csv")
    assert list(map(float, apply("out.csv").stdout.split())) == [105.344, -2.125, 7.5]
    assert float(apply(apply("105,344").stdout.strip()).stdout) == 105.344


def test_what_apply_writes_reads_back_after_another_encoding(cli, write):
    Path("t.csv").write_text(lines("x", ["男", "女"] * 5), encoding="gbk")
    cli("train", write(SAME.format(options=', encoding = "gbk"').replace("real", "class[2]")), "--out", "run")
    cli("apply", "run", "same", "t.csv", "-o", "out.csv")
    assert cli("apply", "run", "same", "out.csv").stdout.split() == ["男", "女"] * 5


def test_a_stray_cell_in_apply_gets_no_hint_at_an_option(same, write):
    error = same(range(9))(write("x\n1\noops\n", "new.csv"), status=1).stderr
    assert "'oops' is not a number" in error
    assert "missing =" not in error


@pytest.mark.parametrize("name", ["{} Total", "Subtotal", "Summe {}"])
@pytest.mark.parametrize("size", [3, 900])
def test_subtotals_are_not_data(write, monkeypatch, name, size):
    monkeypatch.setattr("lossloom.runtime.data.tables.delimited._BLOCK_BYTES", 2**12)
    rows, data = [], []
    for region in ("N", "S", "Colgate Total", "W"):
        numbers = [len(data) + 2 + n for n in range(size)]
        data += numbers
        rows += [f"{region},{n},{n / 4}" for n in numbers]
        rows.append(f"{name.format(region)},{sum(numbers)},{sum(numbers) / 4}")
        if region == "S":
            rows.append(f"East Total,{sum(data)},{sum(data) / 4}")
    path = write(lines("region,x,y", [*rows, f"Grand Total,{sum(data)},{sum(data) / 4}"]), "t.csv")
    assert open_table(path, Reading()).texts("x").to_pylist() == list(map(str, data))


@pytest.mark.parametrize(
    "frame",
    [
        {"a": {"0": 1, "1": 2}, "b": {"0": "x", "1": None}},
        {"0": {"a": 1, "b": "x"}, "1": {"a": 2, "b": None}},
        {"columns": ["a", "b"], "index": [0, 1], "data": [[1, "x"], [2, None]]},
    ],
)
def test_the_json_of_a_data_frame_is_a_table(write, frame):
    sheet = open_table(write(json.dumps(frame), "t.json"), Reading())
    assert [sheet.texts(name).to_pylist() for name in "ab"] == [["1", "2"], ["x", ""]]


def test_json_with_named_rows_asks_for_records(write):
    with pytest.raises(LossloomError, match='orient="records"'):
        open_table(write('{"a": {"ann": 1}, "b": {"ann": 2}}', "t.json"), Reading())


def test_init_tells_codes_and_letter_case_from_one_value(cli, write):
    write(lines("x,y,z", (f"{n % 7}.5,{'0' * (n % 3)}1,{'mM'[n % 2]}W" for n in range(60))), "t.csv")
    assert "the attribute, a class of 3" in cli("init", "t.csv", "--attribute", "y").stdout
    assert "letter case" in cli("init", "t.csv", "--attribute", "z", "-o", "z.diag", status=1).stderr


def test_a_condition_on_a_standardised_column_says_so(cli, write):
    write(lines("k", [0, 0, 1] * 10), "t.csv")
    text = """source s : real = table("t.csv", columns = "k")  source ones { draw k from s  where k ~ 1  return k }
        learner f : real -> real = linear()  task T { draw k from ones  law A: f(k) ~ k }  train main = T"""
    error = cli("train", write(text), "--out", "run", status=1).stderr
    assert "standardised" in error
    assert "`bit`" in error


@pytest.mark.parametrize(
    ("types", "stage", "declaration"),
    [
        ("type C = class[b, c, d]  type Row = record[c: C, x: real]", "", "type Row = record[x: real, c: C]"),
        ("type C = class[a, b, c]  type Row = record[x: real, c: C]", "", 'type C = class["b", "c", "d"]'),
        ("type C = class[a, b, c]  type Row = record[x: real, c: C]", ", reset = [f]", ""),
        ("type Kind = class[B, C, D]  type Row = record[size: real, c: Kind]", "", ""),
    ],
)
def test_loaded_weights_keep_their_fields_and_labels(cli, write, types, stage, declaration):
    write(lines("x,size,c", (f"{n},{n},{'bc'[n % 2]}" for n in range(20))), "t.csv")
    task = """source s : (Row, real) = table("t.csv", columns = [Row, "x"])  learner f : Row -> real = linear()
        task T { draw r, x from s  law A: f(r) ~ x }  train main = T with steps = 1"""
    cli("train", write(f"type C = class[b, c, d]  type Row = record[x: real, c: C] {task}"), "--out", "first")
    later = write(f'{types} {task}, load = "first"{stage}', "later.diag")
    assert declaration in cli("train", later, "--out", "later", status=1 if declaration else 0).stderr
