"""Every kind of type goes whole through tables, and a batch is checked by code that an export can carry."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch

from lossloom.compiler import types as compiler_types
from lossloom.runtime.apps.export.carry import Library
from lossloom.runtime.apps.export.file import spec_source
from lossloom.runtime.types import KINDS, bit, classes, image, record, runtime_type, tensors

CODES = """type Row = real[2]  type Code = real[3]  source s : Row = table("t.csv", columns = [["a", "b"]])
learner enc : Row -> gaussian[Code] = linear()  learner dec : Code -> Row = linear()
def err(x : Row, c : real) = dec(sample(enc(x))) * c
task T { draw x from s  law A: dec(sample(enc(x))) ~ x }  train main = T with steps = 2"""


def test_every_kind_of_the_compiler_has_a_runtime_side():
    assert KINDS.keys() == compiler_types.KINDS.keys()


@pytest.fixture
def codes(cli, write):
    write("a,b\n" + "".join(f"{n}.5,{n % 7}.25\n" for n in range(20)), "t.csv")
    cli("train", write(CODES), "--out", "run")
    cli("apply", "run", "enc", "t.csv", "-o", "z.npy")
    return np.load("z.npy")


def test_a_gaussian_is_written_whole(cli, codes):
    cli("apply", "run", "enc", "t.csv", "-o", "z.csv")
    header, *rows = csv.reader(Path("z.csv").read_text().splitlines())
    assert header == [f"Code_{half}_{index}" for half in ("mean", "log_variance") for index in range(3)]
    np.testing.assert_allclose(np.array(rows, float), codes, rtol=1e-6)


@pytest.mark.parametrize("name", ["z.csv", "z.tsv", "z.jsonl", "z.parquet"])
def test_a_decoder_takes_the_means_of_a_written_gaussian(cli, codes, name):
    np.save("means.npy", codes[:, :3])
    cli("apply", "run", "dec", "means.npy", "-o", "expected.npy")
    cli("apply", "run", "enc", "t.csv", "-o", name)
    cli("apply", "run", "dec", name, "-o", "rows.npy")
    np.testing.assert_allclose(np.load("rows.npy"), np.load("expected.npy"), atol=1e-5)


def test_inputs_that_fit_no_column_say_what_to_give(cli, codes):
    assert "`array[:, :3]`" in cli("apply", "run", "dec", "z.npy", status=1).stderr
    assert "no law ties an input of type `real`" in cli("apply", "run", "err", "t.csv", status=1).stderr


@pytest.mark.parametrize(
    "definition",
    ["image[2, 2, 2]", "real[2, 3]", "bit", "class[3]", "record[v: real[3], g: gaussian[real], c: class[3], b: bit]"],
)
def test_a_wire_that_no_table_describes_reads_back_from_a_table(cli, write, definition):
    text = f"""type X = {definition}  source s : real = normal()  learner f : real -> X = linear()
        def same(x : X) = x  task T {{ draw x from s  law A: f(x) ~ f(-x) }}  train main = T with steps = 1"""
    cli("train", write(text), "--out", "run")
    cli("apply", "run", "f", "0.5", "-o", "first.csv")
    cli("apply", "run", "f", "0.5", "-o", "first.npy")
    cli("apply", "run", "same", "first.csv", "-o", "second.npy")
    expected = np.load("first.npy")
    if "class" in definition:  # A class is written as its likeliest label.
        start = 5 if "record" in definition else 0
        expected[0, start : start + 3] = np.eye(3)[expected[0, start : start + 3].argmax()]
    np.testing.assert_allclose(np.load("second.npy"), expected, rtol=1e-6)


def test_the_source_of_a_spec_checks_batches_by_itself(program):
    wire = program("source s : record[p: image[1, 1, 2], c: class[3], b: bit]").boxes["s"].cod[0]
    spec = spec_source(runtime_type(wire).spec)
    code = f"spec = {spec}\nconvert = to_wire\nplace = Placement('cpu', torch.half)"
    imports, definitions = Library([tensors, image, classes, bit, record]).needed_by(code)
    scope = {}
    exec("\n".join([imports, *definitions, code]), scope)
    batch = {"p": torch.tensor([[[[0, 255]]]], dtype=torch.uint8), "c": torch.tensor([2]), "b": torch.tensor([True])}
    assert scope["convert"](batch, scope["spec"], scope["place"]).tolist() == [[0, 1, 0, 0, 1, 1]]
    with pytest.raises(ValueError, match="has the label 3"):
        scope["convert"](batch | {"c": torch.tensor([3])}, scope["spec"], scope["place"])
