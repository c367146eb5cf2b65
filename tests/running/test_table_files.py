"""What each reader makes of a file: its header, its rows, and the value of each cell."""

import csv
import gzip
import io
import json
import re
import zipfile
from datetime import date, datetime
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lossloom.runtime import LossloomError
from lossloom.runtime.data.tables.cells import labels_by_count
from lossloom.runtime.data.tables.conventions import ConventionReader
from lossloom.runtime.data.tables.dates import DATE_ORDER
from lossloom.runtime.data.tables.lines import read_lines
from lossloom.runtime.data.tables.numbers import DECIMAL_MARK
from lossloom.runtime.data.tables.reader import open_table, stream_table
from lossloom.runtime.data.tables.sheets import Reading

NAMES = ["town", "size", "cost"]
ROWS = [[("Oslo", "Rome", "Bern")[n % 3], str(10 + n * 7 % 11), f"{n}.5"] for n in range(12)]
BODY = "".join(",".join(row) + "\n" for row in ROWS)
CLEAN = "town,size,cost\n" + BODY


def opened(content, name="t.csv", wanted=(), **reading):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return open_table(Path(name), Reading(**reading), wanted)


def rows_of(sheet):
    columns = (sheet.texts(name).to_pylist() for name in sheet.header.names)
    return [list(row) for row in zip(*columns, strict=True)]


def values(sheet, name, convention=DECIMAL_MARK):
    return ConventionReader(convention).values(sheet, name, "auto").tolist()


def column(cells, **reading):
    return opened("x\tother\n" + "".join(f"{cell}\ta\n" for cell in cells), wanted=["x"], **reading)


def saved(book):
    book.save(file := io.BytesIO())
    return file.getvalue()


def book_of(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


SURROUNDED = {
    "title": "Towns, 2024\n\n" + CLEAN,
    "details": "Exported,2024-01-31,\nBy,Ann,\n,,\n" + CLEAN,
    "groups": "Place,Figures,Figures\n" + CLEAN,
    "units": "town,size,cost\n,km,EUR\n" + BODY,
    "total": CLEAN + "Total,185,72\n",
    "total in any language": CLEAN + f"Yhteensä,{sum(int(row[1]) for row in ROWS)},72\n",
    "total and mean": CLEAN + "\nGrand total:,185,72\nAverage,15.4,6\n",
    "footnotes": CLEAN + "\nSource: the census, 2020\n* provisional,,\nFigures are rounded to one place,,\n",
    "joined files": CLEAN.replace("Oslo,19,6.5", "town,size,cost\nOslo,19,6.5"),
    "fence": f"```csv\n{CLEAN}```\n",
    "blank rows": CLEAN.replace("\nRome", "\n\n,,\n \nRome"),
}


@pytest.mark.parametrize("wanted", [(), NAMES])
@pytest.mark.parametrize("name", SURROUNDED)
def test_what_stands_around_a_table_is_not_data(name, wanted, capsys):
    sheet = opened(SURROUNDED[name], wanted=wanted)
    assert (sheet.header.names, rows_of(sheet)) == (NAMES, ROWS)
    assert ("not data" in capsys.readouterr().err) == (name not in ("title", "details", "groups", "blank rows"))


@pytest.mark.parametrize("last", ["Paris,,", "New York,,", "Total Oil,12,1.5", ",,7.5"])
def test_an_odd_last_row_is_data(last):
    assert rows_of(opened(CLEAN + last))[-1] == last.split(",")


@pytest.mark.parametrize(
    "content",
    [
        "text,label\n" + "a fine film,\n" * 9,
        "text,label\n" + "a fine film,good\n" * 8 + "Note: a must,good\n",
        "grade,x\n" + "Average,3\nGood,4\n" * 4 + "Average,5\n",
        "doors,seats\n5more,more\n" + "2,2\n3,4\n5more,2\n4,more\n" * 2,
    ],
    ids=range(4),
)
def test_labels_and_sentences_are_not_taken_for_margins(content):
    assert len(opened(content)) == 9


@pytest.mark.parametrize("last", ["Oslo,12", "Oslo", 'Oslo,"12,3\nRome,1,2\n'])
def test_a_row_that_is_cut_short_is_no_footnote(last):
    with pytest.raises(LossloomError, match="row 15: it has"):
        opened(CLEAN + "\n" + last)


@pytest.mark.parametrize(
    ("content", "names", "count"),
    [
        (BODY, ["column_1", "column_2", "column_3"], 12),
        ("p,x\ne,b\n" * 6, ["column_1", "column_2"], 12),
        ("town,2019,2020\n" + BODY, ["town", "2019", "2020"], 12),
        ("0,1,2\n" + "5,3.5,4\n" * 12, ["0", "1", "2"], 12),
        (",x,x\n" + BODY, ["column_1", "x (1)", "x (2)"], 12),
        ('"x","y"\n' + '"1",2,3\n' * 12, ["column_1", "x", "y"], 12),
    ],
)
def test_a_header_is_told_from_data(content, names, count):
    sheet = opened(content)
    assert (sheet.header.names, len(sheet)) == (names, count)


@pytest.mark.parametrize("gap", [";", "\t", "|", " ", "   "])
def test_a_text_file_may_have_any_separator(gap):
    sheet = opened(CLEAN.replace(",", gap), "towns.data")
    assert (sheet.header.names, rows_of(sheet)) == (NAMES, ROWS)


def test_close_names_find_their_own_columns():
    names = ["change", "change %", "T", "t", "%", "#", "किला", "केला"]
    sheet = opened(",".join(names) + "\n" + "7,6,5,4,3,2,1,0\n")
    assert [values(sheet, name) for name in names] == [[7 - position] for position in range(8)]
    assert sheet.name("CHANGE") == "change"


def test_rows_keep_their_order_and_numbers_across_blocks(monkeypatch):
    monkeypatch.setattr("lossloom.runtime.data.tables.delimited._BLOCK_BYTES", 64)
    lines = [f'{n},"a\n{n}"\n' + " \n\n" * (n % 50 == 0) for n in range(3000)]
    Path("t.csv.gz").write_bytes(gzip.compress(("n,text\n" + "".join(lines) + "Source: us\n").encode()))
    sheets = list(stream_table(Path("t.csv.gz"), Reading()))
    assert len(sheets) > 5
    assert [row for sheet in sheets for row in rows_of(sheet)] == [[str(n), f"a\n{n}"] for n in range(3000)]
    assert f"row {1 + 3000 + 2 * 60}," in sheets[-1].describe("n", len(sheets[-1]) - 1)


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.text('ab ,;"\n|é', max_size=6), st.integers(0, 99).map(str)), min_size=1, max_size=8),
    st.sampled_from(",;\t|"),
)
@example([("\n", "0")], "\t")
def test_what_python_writes_is_read_back(rows, delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([("text", "n"), *rows])
    assert rows_of(opened(text.getvalue(), wanted=["text", "n"], trims=False)) == list(map(list, rows))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["-$13.20", "$-2", "($1,200.50)", "$(4)", "7.5-", "\u22123"], [-13.2, -2, -1200.5, -4, -7.5, -3]),
        (["1.234,5 €", "2.500", "12 345,5", "5 %"], [1234.5, 2500, 12345.5, 0.05]),
        (["$102,013", "$95,500"], [102013, 95500]),
        (["1,23,456.5", "1'000", "1e3", "true"], [123456.5, 1000, 1000, 1]),
        (["1.500", "2.250"], [1.5, 2.25]),
        (["1", "N/A", "#DIV/0!", " "], [1, np.nan, np.nan, np.nan]),
    ],
)
def test_numbers_as_people_write_them(cells, expected):
    np.testing.assert_array_equal(values(column(cells), "x"), expected)


def test_the_options_settle_numbers():
    assert values(column(["1.000", "2.500"], decimal=","), "x") == [1000, 2500]
    np.testing.assert_array_equal(values(column(["-999.0", "3"], missing=("-999",)), "x"), [np.nan, 3])
    with pytest.raises(LossloomError, match="decimal mark or a thousands"):
        values(column(["1,000", "2,500"]), "x")


@pytest.mark.parametrize(
    "style", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%Y%m%d", "%d-%b-%y"]
)
@pytest.mark.parametrize(("clock", "fraction"), [("", 0), ("T%H:%M:%SZ", 0.75), (" %I:%M %p", 0.75)])
def test_dates_as_people_write_them(style, clock, fraction):
    moments = [datetime(2021, 2, 3, 18), datetime(1999, 12, 31, 18)]
    days = values(column(moment.strftime(style + clock) for moment in moments), "x", DATE_ORDER)
    assert days == [(moment - datetime(1970, 1, 1)).days + fraction for moment in moments]


def test_a_doubtful_date_is_refused():
    with pytest.raises(LossloomError, match="day or the month first"):
        values(column(["01/02/1970", "03/04/1970"]), "x", DATE_ORDER)
    assert values(column(["01/02/1970"], date_order="dmy"), "x", DATE_ORDER) == [31]


@pytest.mark.parametrize(
    ("cells", "is_label"), [(["AS", "EU", "NA"], True), (["Cl", "K", "Na"], True), (["red", "blue", "NA"], False)]
)
def test_na_is_a_label_among_its_like(cells, is_label):
    assert (cells[-1] in labels_by_count(column(cells), "x")) == is_label


def test_a_workbook_keeps_its_numbers_dates_and_merged_cells():
    rows = [["group", "x", "y", "day"], ["a", "n/a", "0,5", date(1970, 1, 3)], [None, 1.234, "1,5", "1970-01-04"]]
    book = book_of([["Title"], *rows])
    book.active.merge_cells("A1:D1")
    book.active.merge_cells("A3:A4")
    sheet = opened(saved(book), "t.xlsx")
    assert sheet.texts("group").to_pylist() == ["a", "a"]
    np.testing.assert_array_equal([values(sheet, "x"), values(sheet, "y")], [[np.nan, 1.234], [0.5, 1.5]])
    assert values(sheet, "day", DATE_ORDER) == [2, 3]
    assert "row 4," in sheet.describe("x", 1)


def test_a_workbook_gives_saved_results_whatever_its_stated_size():
    fresh = zipfile.ZipFile(io.BytesIO(saved(book_of([["x", "y"], *([n, "=1+1"] for n in range(30))]))))
    with zipfile.ZipFile(edited := io.BytesIO(), "w") as archive:
        for name in fresh.namelist():
            content = re.sub(rb'<dimension ref="[^"]*"', b'<dimension ref="A1:B5"', fresh.read(name))
            archive.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>2</v>", content))
    assert values(opened(edited.getvalue(), "t.xlsx"), "y") == [2] * 30


RECORDS = [{"x": 1.234}, {"x": "N/A", "y": "a"}, {"x": float("nan"), "y": None}, {"y": 7, "x": "2,5"}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.jsonl", "\n".join(map(json.dumps, RECORDS))),
        ("t.json", "\n".join(map(json.dumps, RECORDS))),
        ("t.json", "\ufeff" + json.dumps(RECORDS, indent=2)),
        ("t.json", json.dumps({"count": 4, "data": RECORDS})),
    ],
    ids=range(4),
)
def test_json_records_may_differ_in_keys_and_types(name, content):
    sheet = opened(content, name, ["x", "y"])
    np.testing.assert_array_equal(values(sheet, "x"), [1.234, np.nan, np.nan, 2.5])
    assert sheet.texts("y").to_pylist() == ["", "a", "", "7"]


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.xlsx", "t.parquet", "t.jsonl", "t.json"])
@pytest.mark.parametrize("content", [b"", b"\x81\x8d\x00\xff" * 9, b'PK\x03\x04"', b"[1, 2]", b"\n\n"], ids=range(5))
def test_a_damaged_file_is_named(name, content):
    with pytest.raises(LossloomError, match=re.escape(name)):
        opened(content, name, ["x"]).column("x")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_lines_line_up_with_their_file(encoding):
    Path("t.txt").write_bytes("un café\r\n\r\n très bon \r\n\r\n".encode(encoding))
    assert list(read_lines(Path("t.txt"))) == ["un café", "", "très bon"]
