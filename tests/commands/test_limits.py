"""Input past a limit is refused at once, and input below it is checked and trained."""

import os
import subprocess
import sys

import pytest
from PIL import Image

from tests.bench.commands import large

DOUBLING = "type X = real[2] source s : X learner f0 : X -> X " + " ".join(
    f"def f{n + 1} = f{n} ; f{n}" for n in range(60)
)
TOO_MUCH = {
    "doubling": DOUBLING + " task T { law A on s: f60 ~ id }",
    "doubling templates": DOUBLING.replace("learner f0 : X -> X", "def f0 = id + id")
    + " task T { law A on s: f60 ~ id }",
    "doubling wires": "type T0 = real " + " ".join(f"type T{n + 1} = (T{n}, T{n})" for n in range(60)),
    "wide": "type X = real[100000000000]",
    "wide record": "type X = real[60000000] type R = record[a: X, b: X]",
    "tall": (
        "source s : real[60000000] learner f : () -> real[60000000] task "
        "T { law A: f ~ s } train main = T with batch = 100000"
    ),
    "nested": "const c = " + "[" * 5000 + "1" + "]" * 5000,
    "long": "#" * 5_000_000,
}


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
@pytest.mark.parametrize("name", TOO_MUCH)
def test_it_is_refused_within_two_gibibytes(write, name):
    command = f'ulimit -v {2**21} && exec "$0" -m lossloom.runtime check "$1"'
    result = subprocess.run(
        ["sh", "-c", command, sys.executable, write(TOO_MUCH[name])],
        capture_output=True,
        text=True,
        env=os.environ,
        timeout=120,
        check=False,
    )
    assert (result.returncode, "error[limit]" in result.stderr) == (1, True), result.stderr[-500:]


def test_a_long_chain_of_imports_is_refused(cli, write):
    for number in range(1100):
        write(f'import "{number + 1}"', f"{number}.diag")
    assert "more than 1,000 files" in cli("check", "0.diag", status=1).stderr


@pytest.mark.parametrize("path", ["x" * 300, "~nobody-at-all/x"], ids=["long", "unknown home"])
@pytest.mark.parametrize(
    "text", ['import "PATH"', 'process f : real -> real = python("PATH.py:f")', 'type T = text["PATH", 8]']
)
def test_an_impossible_path_is_named(cli, write, text, path):
    assert "can't be opened" in cli("check", write(text.replace("PATH", path)), status=1).stderr


def test_a_huge_picture_is_refused(cli, write, tmp_path):
    (tmp_path / "album").mkdir()
    Image.new("1", (9000, 9000)).save("album/huge.png")
    assert "huge.png has more than" in cli("init", "album", "--pattern", "autoencoder", status=1).stderr


def test_a_thousand_laws_train(cli, write):
    text = large(1000, 1000).replace("source s : X", "source s : X = normal()").replace("X -> X", "X -> X = linear()")
    assert "L999" in cli("train", write(text), "--out", "run", "--steps", 1).stdout


def test_a_file_as_people_save_it(cli, tmp_path):
    (folder := tmp_path / "mes données").mkdir()
    (folder / "données.diag").write_bytes("type Été = real\r\n".encode("utf-8-sig"))
    text = (
        'import "données"\r\nsource s : Été = normal()\r\nlearner f : Été -> '
        "Été\r\ntask T {\r\n\tlaw Égal on s: f ~ id # é\r\n}\r\ntrain t = T"
    )
    (folder / "ma tâche.diag").write_bytes(text.encode("utf-8-sig"))
    assert "Égal" in cli("train", folder / "ma tâche.diag", "--out", folder / "un run", "--steps", 1).stdout
    assert "Égal" in cli("eval", folder / "un run").stdout
