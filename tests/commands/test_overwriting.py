"""No command writes over its inputs or the user's code, and what it prints survives any pipe."""

import os
import stat
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from lossloom.compiler.diagnostics import LossloomError
from lossloom.runtime.apps.cli import main
from lossloom.runtime.apps.cli.writing import replacing_output, require_replaceable

pytestmark = pytest.mark.skipif(os.name != "posix", reason="it uses links and POSIX permissions")
TASK = """source xs : real[2] = arrays("rows.npy") learner f : real[2] -> real[2] = python("model.py:net")
task T { law Copy on xs: f ~ id } train main = T with steps = 2"""


@pytest.fixture
def task(write):
    write("import helper\ndef net(): return helper.Linear(2, 2)", "model.py")
    write("from torch.nn import Linear", "helper.py")
    write("print('mine')", "notes.py")
    np.save("rows.npy", np.arange(40, dtype=np.float32).reshape(20, 2))
    return write(TASK)


@pytest.mark.parametrize("name", ["model.py", "helper.py", "notes.py", "elsewhere/../model.py"])
def test_compile_keeps_the_users_python(cli, task, name):
    before = Path(name).resolve().read_text()
    assert Path(name).name in cli("compile", task, "-o", name, status=1).stderr
    assert Path(name).resolve().read_text() == before


def test_compile_replaces_its_own_file_until_that_is_edited(cli, task):
    cli("compile", task, "-o", "out.py")
    task.write_text(TASK.replace("Copy", "Same"))
    (out := Path("out.py")).write_bytes(out.read_bytes().replace(b"\n", b"\r\n"))
    cli("compile", task, "-o", out)
    text = out.read_text()
    assert "Same" in text
    for edited in (text + "mine = 1\n", "mine = 1\n" + text):
        out.write_text(edited)
        assert "has been edited" in cli("compile", task, "-o", out, status=1).stderr
        assert out.read_text() == edited


@pytest.mark.parametrize("command", ["render", "prove"])
@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("name", ["task.diag", "rows.npy", "model.py"])
def test_a_link_to_an_input_is_refused(cli, task, command, link, name):
    before = Path(name).read_bytes()
    link(name, "figure.svg")
    assert "would be overwritten" in cli(command, task, "-o", "figure.svg", status=1).stderr
    assert Path(name).read_bytes() == before


def test_a_runs_files_are_kept_and_its_report_is_replaced(cli, task):
    cli("train", task, "--out", "run")
    cli("report", "run")
    cli("report", "run")
    Path("page.html").symlink_to("run/weights/main.safetensors")
    assert "part of the run" in cli("report", "run", "-o", "page.html", status=1).stderr
    assert "part of the run" in cli("compile", task, "-o", next(Path("run/source").glob("*.py")), status=1).stderr


def test_a_folder_of_data_protects_its_files_and_what_they_link_to(write):
    picture, outside, figure = write("", "data/cats/a.png"), write("", "b.png"), write("", "data/figure.svg")
    Path("data/b.png").symlink_to(outside)
    for out in (picture, outside, Path("data"), Path()):
        with pytest.raises(LossloomError, match="would be overwritten"):
            require_replaceable(out, [Path("data")])
    require_replaceable(figure, [Path("data"), Path("a sentence " * 100)])


def test_a_failed_write_leaves_the_old_file_whole(write, tmp_path):
    out = write("old", "figure.svg")

    def fill_the_disk():
        with replacing_output(out) as partial:
            partial.write_text("ne")
            raise OSError(28, "No space left on device")

    with pytest.raises(LossloomError, match="No space"):
        fill_the_disk()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o007, 0o660)])
def test_a_runs_files_follow_the_umask(cli, task, umask, mode):
    before = os.umask(umask)
    try:
        cli("train", task, "--out", "run")
    finally:
        os.umask(before)
    paths = [Path("run/run.json"), *Path("run").rglob("*.safetensors")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {mode}


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
@pytest.mark.parametrize("arguments", [["explain", "vae"], ["render", "vae"], ["check", "数据.diag"]])
def test_a_pipe_gets_the_same_bytes_whatever_its_encoding(encoding, arguments):
    narrow, wide = (CliRunner(name).invoke(main, arguments, catch_exceptions=False) for name in (encoding, "utf-8"))
    assert narrow.output_bytes == wide.output_bytes != b""
