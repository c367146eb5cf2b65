import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pyarrow import parquet

from lossloom.runtime import load_run

TASK = """type P = image[1, 4, 6] type C = class[red, "Dark Green", "3"] type V = real[2]
source s : (P, C, V) = uniform() learner f : (P, C) -> P learner g : V -> (C, V)
def same(x : P) = x  def label(c : C) = c  def noisy(v : V) = v + (s ; discard @ discard @ id)
def twice(v : V) = 2 * v
task T { draw x, c, v from s law A: f(x, c) ~ x law B: g(v) ~ (c, v) } train main = T with steps = 1"""
PIXELS = (np.arange(24, dtype=np.uint8) * 10).reshape(4, 6)


@pytest.fixture
def apply(cli, write):
    cli("train", write(TASK), "--out", "run")
    Image.fromarray(PIXELS).save("in.png")
    return lambda *arguments, status=0: cli("apply", "run", *arguments, status=status)


def test_the_command_gives_what_the_python_api_gives(apply):
    apply("f", "in.png", "red", "-o", "new/out.png")
    wanted = load_run("run")["f"](torch.tensor(PIXELS)[None, None] / 255, torch.tensor([0]))
    np.testing.assert_allclose(np.array(Image.open("new/out.png")), 255 * wanted[0, 0].numpy(), atol=0.51)


def rotated(path):
    tags = Image.Exif()
    tags[0x0112] = 6
    Image.fromarray(PIXELS).rotate(90, expand=True).save(path, exif=tags)


SAVED = {
    "rgb.bmp": lambda path: Image.fromarray(PIXELS).convert("RGB").save(path),
    "palette.gif": lambda path: Image.fromarray(PIXELS).save(path),
    "deep.PNG": lambda path: Image.fromarray(PIXELS.astype(np.uint16) * 257).save(path),
    "float.tif": lambda path: Image.fromarray(PIXELS.astype(np.float32) / 255).save(path),
    "large.png": lambda path: Image.fromarray(PIXELS.repeat(3, 0).repeat(3, 1)).save(path),
    "white on clear.png": lambda path: Image.fromarray(np.dstack([np.full_like(PIXELS, 255), PIXELS])).save(path),
    "black on clear.png": lambda path: Image.fromarray(np.dstack([0 * PIXELS, 255 - PIXELS])).save(path),
    "turned.png": rotated,
    "bytes.npy": lambda path: np.save(path, PIXELS),
    "batch.npy": lambda path: np.save(path, PIXELS[None, None] / 255),
}


def test_a_picture_reads_the_same_however_it_was_saved(apply):
    for name, save in SAVED.items():
        save(name)
        apply("same", name, "-o", "out.png")
        np.testing.assert_array_equal(np.array(Image.open("out.png")), PIXELS, name)


def test_a_label_reads_the_same_however_it_is_typed(apply):
    assert {apply("label", text).stdout for text in ("Dark Green", "dark green", "C.Dark Green", "[0, 1, 0]")} == {
        "Dark Green\n"
    }
    assert apply("label", "3").stdout == "3\n"


def test_numbers_arrays_and_json(apply):
    np.save("rows.npy", rows := np.random.default_rng(0).normal(size=(600, 2)))
    apply("g", "rows.npy", "-o", "out.json")
    with open("out.json") as file:  # noqa: PTH123
        classes, values = json.load(file)["outputs"]
    torch.testing.assert_close(
        (torch.tensor(classes["values"]), torch.tensor(values["values"])), load_run("run")["g"](rows)
    )
    assert apply("g", "-1.5").stdout == apply("g", "[-1.5, -1.5]").stdout


def test_a_random_def_follows_the_seed(apply):
    first, again, other = (apply("noisy", 0, "--rows", 3, "--seed", seed).stdout for seed in (1, 1, 2))
    assert first == again != other
    assert len(set(first.splitlines())) == 3


def test_bad_input_is_named(apply, write):
    write("not a picture", "text.png")
    np.save("objects.npy", np.array([{}]))
    np.save("bright.npy", PIXELS.astype(float))
    for arguments, message in [
        (["ff", "in.png"], "did you mean `f`"),
        (["f", "in.png"], "takes 2 inputs, but got 1"),
        (["f", "gone.png", "red"], "no picture gone.png"),
        (["f", "text.png", "red"], "can't be read as a picture"),
        (["f", "objects.npy", "red"], "can't be read as an array"),
        (["f", "bright.npy", "red"], "values from 0 to 230"),
        (["f", "in.png", "redd"], "did you mean `red`"),
        (["f", "in.png", "red"], "needs a file"),
        (["f", "in.png", "red", "-o", "in.png"], "would be overwritten"),
        (["g", "[1, 2, 3]"], "doesn't fit `V`"),
        (["g", "nan"], "can't be read as `V`"),
        (["g", "0", "-o", "out.png"], "can't be written to out.png"),
    ]:
        assert message in apply(*arguments, status=1).stderr


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".json", ".csv", ".jsonl", ".parquet", ".txt"])
def test_a_result_is_the_same_in_blocks_of_any_size(apply, monkeypatch, suffix):
    np.save("rows.npy", np.arange(46.0).reshape(23, 2))
    box = "twice" if suffix == ".npy" else "g"
    apply(box, "rows.npy", "-o", f"whole{suffix}")
    monkeypatch.setattr("lossloom.runtime.apps.cli.applying._BLOCK_ELEMENTS", 15)
    apply(box, "rows.npy", "-o", f"blocks{suffix}")

    def numbers(name):
        if suffix in (".npy", ".npz"):
            return np.load(name) if suffix == ".npy" else np.concatenate(list(np.load(name).values()), 1)
        text = str(parquet.read_table(name).to_pylist()) if suffix == ".parquet" else Path(name).read_text()
        return np.array(re.findall(r"-?\d+\.?\d*(?:e-\d+)?", text), float)

    assert len(numbers(f"whole{suffix}")) >= 23
    np.testing.assert_allclose(numbers(f"blocks{suffix}"), numbers(f"whole{suffix}"), rtol=1e-4, atol=1e-6)


def test_a_late_error_leaves_the_old_result(apply, monkeypatch):
    monkeypatch.setattr("lossloom.runtime.apps.cli.applying._BLOCK_ELEMENTS", 15)
    np.save("rows.npy", np.vstack([np.zeros((20, 2)), [[0, np.inf]]]))
    np.save("fewer.npy", np.zeros((19, 2)))
    Path("out.csv").write_text("old")
    apply("g", "rows.npy", "-o", "out.csv", status=1)
    assert "rows: [19, 30]" in apply("g", "fewer.npy", "--rows", 30, "-o", "out.csv", status=1).stderr
    assert Path("out.csv").read_text() == "old"
