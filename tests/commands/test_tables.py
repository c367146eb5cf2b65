"""Tables, however they were saved, and the commands that start from one."""

import csv
import gzip
import io
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet

from lossloom.compiler import load_program
from lossloom.runtime import LossloomError, load_run
from lossloom.runtime.data.streams import Split
from lossloom.runtime.train.model import Model

HEADER = ["Body Mass", "bill-length", "home", "kind"]
ROWS = [
    [
        None if at == 7 else 3000 + 50 * at,
        30.5 + at / 4,
        ("Île", "Biscoe, north", None)[at % 3 if at < 9 else at % 2],
        "AB"[at > 19],
    ]
    for at in range(40)
]
TASK = """type Home = class[2] type Kind = class[A, B] type Bird = record[body_mass: real, bill_length: real, home:
Home]
source birds : (Bird, Kind) = table("{}", columns = [Bird, "kind"]{})"""


def delimited(rows, delimiter=",", cell=lambda value: value, **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n", **options).writerows(
        [["NA" if v is None else cell(v) for v in row] for row in rows]
    )
    return text.getvalue()


def commas(value):
    return f"{value:,}".replace(",", " ").replace(".", ",").replace(" ", ".") if not isinstance(value, str) else value


def workbook():
    book = openpyxl.Workbook()
    for row in (["Birds"], [], HEADER, *ROWS[:5], [], *ROWS[5:]):
        book.active.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


def as_parquet():
    parquet.write_table(
        pa.table(dict(zip(HEADER, map(list, zip(*ROWS, strict=True)), strict=True))), file := io.BytesIO()
    )
    return file.getvalue()


CLEAN = delimited([HEADER, *ROWS])
SAVED = {
    "semicolons.csv": lambda: delimited([HEADER, *ROWS], ";", commas).encode("cp1252"),
    "tabs.tsv": lambda: delimited([HEADER, *ROWS], "\t").encode("utf-16"),
    "windows.csv": lambda: CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "mac.csv": lambda: CLEAN.replace("\n", "\r").encode(),
    "titled.csv": lambda: f"Birds by kind,,,\nkind,all\n\n{CLEAN}".encode(),
    "gaps.csv": lambda: (CLEAN.replace("\n3100", "\n\n,,,\n  \n3100") + ",,,\n\n").encode(),
    "spaces.csv": lambda: delimited([HEADER, *ROWS], cell=lambda value: f" {value} ").encode(),
    "case.csv": lambda: (
        CLEAN.replace("Body Mass", "BODY_MASS").replace(",A\n", ",a\n", 3).replace("Île", "île", 1).encode()
    ),
    "quoted.csv": lambda: delimited(
        [HEADER, *ROWS], cell=lambda v: f"{v:,}" if isinstance(v, int) else v, quoting=csv.QUOTE_ALL
    ).encode(),
    "zipped.csv.gz": lambda: gzip.compress(CLEAN.encode()),
    "lines.jsonl": lambda: "".join(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in ROWS).encode(),
    "book.xlsx": workbook,
    "columns.parquet": as_parquet,
}


@pytest.fixture
def read(write, tmp_path):
    def read(content, name="birds.csv", options=""):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        model = Model(program := load_program(write(TASK.format(name, options))), 0, torch.device("cpu"))
        tables = [model.data[split].source(program.boxes["birds"]) for split in Split]
        return [table.take(torch.arange(table.size)) for table in tables], model.schemas["birds"]

    return read


def test_scales_and_names_come_from_the_training_rows(read):
    ((birds, kinds), (held_out, _)), ((mass, _, home), _) = read(CLEAN)
    assert (len(birds), len(held_out), kinds.sum()) == (36, 4, 36)
    known = birds[:, 0][~birds[:, 0].isnan()]
    torch.testing.assert_close(torch.stack([known.mean(), known.std(correction=0)]), torch.tensor([0.0, 1.0]))
    every = torch.cat([birds, held_out])
    assert sorted((every[:, 0] * mass.scale + mass.mean).round().nan_to_num().tolist()) == sorted(
        row[0] or 0 for row in ROWS
    )
    assert (home.labels, int((every[:, 2:].sum(1) == 0).sum())) == (["Biscoe, north", "Île"], 3)


@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_people_save_it_reads_as_the_clean_one(read, name):
    (found, schema), (wanted, clean) = read(SAVED[name](), name), read(CLEAN)
    torch.testing.assert_close(found, wanted, equal_nan=True)
    assert schema[0][2].labels == clean[0][2].labels


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("3100,", "\n31OO,"), "birds.csv, row 5, column `Body Mass`: '31OO' is not a number"),
        (CLEAN.replace(",A\n3100", ",C\n3100"), "row 3, column `kind`: 'C' is not a label"),
        (CLEAN.replace("3100,", "3100,1,"), "row 4: it has 5 cells, but the header has 4"),
        (CLEAN.replace(",B\n4900", ',"B\n4900'), "row 39"),
        (CLEAN.replace("3100,", "inf,"), "row 4, column `Body Mass`: 'inf' is not finite"),
        (CLEAN.replace("home", "hone"), "did you mean `hone`"),
        (CLEAN.replace("Île", "Isle", 6), "of 3 labels, but `Home` has 2"),
        (
            delimited([HEADER, *([row[0], 30, *row[2:]] for row in ROWS)], ";", commas),
            "may have a decimal mark or a thousands separator",
        ),
        (",".join(HEADER) + "\n", "birds.csv"),
        ("", "is empty"),
    ],
    ids=range(10),
)
def test_what_is_wrong_is_named(read, content, message):
    with pytest.raises(LossloomError) as caught:
        read(content)
    assert message in str(caught.value)


def test_a_placeholder_and_a_decimal_mark_can_be_given(read):
    torch.testing.assert_close(
        read(CLEAN.replace("NA", "?"), options=', missing = "?"')[0], read(CLEAN)[0], equal_nan=True
    )
    content = delimited([HEADER, *([row[0], 30, *row[2:]] for row in ROWS)], ";", commas)
    assert read(content, options=', decimal = ","')[1][0][0].mean > 3000


def test_apply_reads_and_writes_original_units_without_the_training_data(cli, write, tmp_path):
    data = write(CLEAN.replace("Île", "=Île"), "birds.csv")
    path = write("""type Home = class[2] type Bird = record[bill_length: real, home: Home]
        source birds : (Bird, real) = table("birds.csv", columns = [Bird, "body_mass"])
        learner weigh : Bird -> real = linear() def same(bird : Bird) = bird def heavier(bird : Bird, than : real) =
        weigh(bird) - than
        task T { draw bird, mass from birds law Fit: weigh(bird) ~ mass with weight = known(mass) }
        train main = T with steps = 400, optimizer = adam(lr = 0.05), schedule = cosine""")
    cli("train", path, "--out", "run")
    data.unlink()
    write("home;Bill length\n=île;35,5\n;\nNA;\n", "new.csv")
    cli("apply", "run", "same", "new.csv", "-o", "same.csv")
    assert (tmp_path / "same.csv").read_text() == "bill-length,home\n35.5,'=Île\n,\n,\n"
    assert float(cli("apply", "run", "weigh", "same.csv").stdout.split()[0]) == pytest.approx(4000, abs=10)
    write("home,bill_length\nMars,3", "new.csv")
    assert "no training row has `Mars` in `home`" in cli("apply", "run", "weigh", "new.csv").stderr


def test_a_field_keeps_its_units_and_names(cli, write):
    write("size,cost,kind\n" + "".join(f"{n},{1000 + 10 * n},{'ab'[n % 2]}\n" for n in range(40)), "goods.csv")
    path = write("""type Kind = class[2] type Good = record[size: real, cost: real, kind: Kind]
        source goods : Good = table("goods.csv") learner price : real -> real = linear() def kind(x : Good) = x.kind
        task T { draw x from goods law Fit: price(x.size) ~ x.cost }
        train main = T with steps = 300, optimizer = adam(lr = 0.05), schedule = cosine""")
    cli("train", path, "--out", "run")
    assert float(cli("apply", "run", "price", 30).stdout) == pytest.approx(1300, abs=1)
    assert cli("apply", "run", "kind", "goods.csv").stdout.split()[:2] == ["a", "b"]
    write("size,cost,kind\n" + "1,2,\n" * 20, "goods.csv")
    assert "`kind` of" in cli("train", path, "--dry-run", status=1).stderr


@pytest.mark.parametrize(
    ("pattern", "attribute"),
    [("classification", "KIND"), ("manipulation", "kind"), ("manipulation", "body mass"), ("vae", None)],
)
def test_init_writes_a_file_that_trains_and_reports(cli, write, tmp_path, pattern, attribute):
    rows = [[at, *row, f"note {at}"] for at, row in enumerate(ROWS)]
    write(delimited([["id", *HEADER, "2nd note"], *rows], ";", commas).replace("NA", "?"), "my birds.csv")
    cli("init", "my birds.csv", "--pattern", pattern, *["--attribute", attribute] * bool(attribute))
    assert '"id" is left out' in (tmp_path / "my birds.diag").read_text()
    assert "never overwritten" in cli("init", "my birds.csv", status=1).stderr
    cli("train", "my birds.diag", "--out", "run", "--steps", 3)
    cli("report", "run")
    assert ("Biscoe, north" in (tmp_path / "run/report.html").read_text().partition("</details>")[2]) == (
        pattern == "manipulation"
    )


@pytest.mark.parametrize("name", ["rows.npz", "rows.safetensors"])
def test_arrays_go_by_their_types_names(cli, write, name):
    from safetensors.numpy import save_file

    arrays = {"label": np.arange(40) % 2, "point": np.float32(np.arange(40) % 2)[:, None].repeat(2, 1)}
    np.savez(name, **arrays) if name.endswith("npz") else save_file(arrays, name)
    path = write(f"""type Point = real[2] type Label = class[2] source s : (Point, Label) = arrays("{name}") learner f :
    Point -> Label
        task T {{ draw x, y from s law A: f(x) ~ y }} train main = T with steps = 30""")
    cli("train", path, "--out", "run")
    assert load_run("run").evaluate()["A"]["accuracy"] == 1


def test_an_array_of_objects_is_never_unpickled(cli, write):
    np.save("rows.npy", np.array([{}, {}], object))
    path = write(
        'source s : real = arrays("rows.npy") learner f : real -> real task T { law A on s: f ~ id } train main = T'
    )
    assert "can't be read as an array of numbers" in cli("train", path, "--dry-run", status=1).stderr


OWN_DATA = """import itertools, torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset
def rows(): return ((torch.full((2,), float(at % 2)), at % 2) for at in range(50))
def endless(): return ((torch.full((2,), float(at % 2)), at % 2) for at in itertools.count())
def loader(): return DataLoader(TensorDataset(*map(torch.stack, zip(*((x, torch.tensor(y)) for x, y in rows())))), 8)
class Stream(IterableDataset):
    def __iter__(self): return rows()
def hub():
    from datasets import Dataset, DatasetDict
    columns = {"label": ["no", "yes"] * 9, "point": [[0.0, 0.0], [1.0, 1.0]] * 9}
    return DatasetDict(train=Dataset.from_dict(columns), test=Dataset.from_dict(columns))
"""


@pytest.mark.parametrize("name", ["rows", "endless", "loader", "Stream", "hub"])
def test_python_takes_iterables_and_loaded_data_sets(cli, write, monkeypatch, name):
    monkeypatch.setattr("lossloom.runtime.data.python.iterables.MAX_ROWS", 400)
    write(OWN_DATA, "data.py")
    path = write(f"""type Point = real[2] type Label = class[no, yes] source s : (Point, Label) =
    python("data.py:{name}")
        learner f : Point -> Label task T {{ draw x, y from s law A: f(x) ~ y }} train main = T with steps = 30""")
    assert "100.00%" in cli("train", path, "--out", "run").stdout
