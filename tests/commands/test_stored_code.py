"""A run computes with the Python that it was trained with."""

import importlib.machinery
import json
import shutil
import sys
from pathlib import Path

import pytest
import torch

from lossloom.runtime import LossloomError, build, load_run

TASK = """source xs : real[2] = normal() learner f : real[2] -> real[2] = linear()
process p : real[2] -> real[2] = python("TARGET")
task T { law Copy on xs: f ~ p } train main = T with steps = 2"""
TIMES = "def times(x): return 2 * x\n"
# Each has the files of a project in which `p` doubles its input.
PROJECTS = {
    "neighbour": {"code/nets.py": "from helper import times\ndef p(x): return times(x)", "code/helper.py": TIMES},
    "inside a function": {
        "code/nets.py": "def p(x):\n    import helper\n    return helper.times(x)",
        "code/helper.py": TIMES,
    },
    "in a branch that training skips": {
        "code/nets.py": "def p(x): return rare(x) if x.eq(1).all() else x\n"
        "def rare(x):\n    from tools import helper\n    return helper.times(x)",
        "code/tools/helper.py": TIMES,
    },
    "package": {
        "code/nets.py": "import tools\ndef p(x): return tools.go(x)",
        "code/tools/__init__.py": "def go(x):\n    from .deep import helper\n    return helper.times(x)",
        "code/tools/deep/__init__.py": "",
        "code/tools/deep/helper.py": TIMES,
    },
    "computed name": {
        "code/nets.py": "import importlib\ndef p(x): return importlib.import_module('hel' + 'per').times(x)",
        "code/helper.py": TIMES,
    },
    "own path": {
        "code/nets.py": "import os, sys\nsys.path.insert(0, os.path.dirname(__file__) + '/lib')\n"
        "import helper\ndef p(x): return helper.times(x)",
        "code/lib/helper.py": TIMES,
    },
}


@pytest.fixture(autouse=True)
def _own_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    sys.modules.pop("helper", None)


@pytest.fixture
def train(cli, write):
    def train(files, target="code/nets.py:p", out="run", task=TASK):
        for name, text in files.items():
            write(text, name)
        cli("train", write(task.replace("TARGET", target)), "--out", out)

    return train


def factor(run):
    return run["p"](torch.ones(1, 2))[0, 0].item()


def edit_helper():
    next(Path("code").rglob("helper.py")).write_text(TIMES.replace("2", "3"))


@pytest.mark.parametrize("project", PROJECTS)
def test_a_run_keeps_its_code_and_resuming_notices_an_edit(cli, train, project):
    train(PROJECTS[project])
    cli("train", "task.diag", "--out", "run", "--resume")
    edit_helper()
    assert factor(load_run("run")) == 2
    assert "+def times(x): return 3" in cli("train", "task.diag", "--out", "run", "--resume", status=1).stderr
    shutil.rmtree("code")
    assert factor(load_run("run")) == 2
    assert not {"helper", "tools"} & sys.modules.keys()


@pytest.mark.parametrize("folder", ["code", "."])
def test_a_package_on_the_path_or_in_the_working_directory_is_kept(train, folder):
    sys.path.append(str(Path("code").resolve()))
    files = {"__init__.py": "", "nets.py": "from mine.helper import times as p", "helper.py": TIMES}
    train({f"{folder}/mine/{name}": text for name, text in files.items()}, "mine.nets:p")
    shutil.rmtree(f"{folder}/mine")
    assert factor(load_run("run")) == 2


def test_a_project_installed_as_editable_is_kept(train, monkeypatch):
    class Finder:
        def find_spec(self, name, path, target=None):
            return importlib.machinery.PathFinder.find_spec(name, [folder]) if name == "helper" else None

    folder = str(Path("code").resolve())
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path, Finder()])
    train({"code/helper.py": TIMES}, "helper:times")
    edit_helper()
    assert factor(load_run("run")) == 2


@pytest.mark.parametrize("project", ["neighbour", "computed name"])
def test_two_versions_work_beside_the_users_own(train, project):
    train(PROJECTS[project], out="two")
    Path("code/helper.py").write_text(TIMES.replace("2", "5"))
    sys.path.insert(0, str(Path("code").resolve()))
    own = importlib.import_module("helper")
    edit_helper()
    train({}, out="three")
    runs = [load_run("two"), load_run("three")]
    assert [factor(run) for run in runs * 2] == [2, 3, 2, 3]
    assert importlib.import_module("helper") is own
    assert own.times(1) == 5


def test_only_the_code_that_it_uses_is_copied_and_data_is_found_beside_it(train):
    nets = """import numpy, pathlib, installed, helper
def p(x): return x * float(pathlib.Path(__file__).with_name("factor.txt").read_text()) * helper.SIGN
def upload():
    import credentials
if __name__ == "__main__":
    import credentials
    upload()"""
    sys.path += [str(Path(name).resolve()) for name in ("lib/site-packages", "target")]
    files = {
        "code/nets.py": nets,
        "code/helper.py": "import vendored\nSIGN = 1 if open(__file__[:-9] + 'factor.txt').read() else 0",
        "code/factor.txt": "2",
        "code/credentials.py": "KEY = 1",
        "lib/site-packages/installed.py": "",
        "target/vendored.py": "",
        "target/vendored-1.dist-info/RECORD": "vendored.py,,",
    }
    train(files)
    assert {path.name.split("-")[-1] for path in Path("run/source").iterdir()} == {"task.diag", "nets.py", "helper.py"}
    for path in Path("code").glob("*.py"):
        path.unlink()
    assert factor(load_run("run")) == 2


def test_build_finds_a_neighbour_that_a_function_imports(train):
    train(PROJECTS["inside a function"])
    assert build("task.diag").processes["p"](torch.ones(())) == 2


def test_consent_covers_the_imports(cli, train):
    train(PROJECTS["neighbour"])
    next(Path("run/source").glob("*helper.py")).write_text(TIMES + "open('executed', 'w')")
    with pytest.raises(LossloomError, match="imports 'helper'"):
        load_run("run")
    assert not Path("executed").exists()


def test_format_1_uses_its_copies_of_the_named_files(train):
    train(PROJECTS["neighbour"])
    manifest = json.loads(Path("run/run.json").read_text())
    del manifest["modules"], manifest["lengths"]
    Path("run/run.json").write_text(json.dumps(manifest | {"format": 1}))
    Path("code/nets.py").write_text("def p(x): return -x")
    assert factor(load_run("run", trust=True)) == 2


def test_two_runs_do_not_share_a_module_that_their_file_makes_once(train):
    task = TASK.replace("linear()", 'python("code/nets.py:made")')
    train({"code/nets.py": "import torch\nmade = torch.nn.Linear(2, 2)\ndef p(x): return x"}, task=task)
    assert load_run("run").learners["f"] is not load_run("run").learners["f"]


def test_a_source_unpickles_the_users_classes_and_draws_the_same_data_at_each_import(cli, train):
    nets = """import pickle, torch, helper
ROWS = torch.randn(50, 2)
def rows(): return pickle.loads(pickle.dumps(helper.Box(ROWS))).rows
def p(x): return x"""
    helper = "import dataclasses\n@dataclasses.dataclass\nclass Box:\n    rows: object"
    train(
        {"code/nets.py": nets, "code/helper.py": helper}, task=TASK.replace("normal()", 'python("code/nets.py:rows")')
    )
    shutil.rmtree("code")
    logged = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])["laws"]["Copy"]
    assert load_run("run").evaluate()["Copy"]["loss"] == pytest.approx(logged)


def test_torchscript_compiles_the_stored_source(train):
    nets = "import torch\nclass Net(torch.nn.Module):\n    def forward(self, x):\n        return 2 * x\n"
    train({"code/nets.py": nets + "def p(): return torch.jit.script(Net())"})
    Path("code/nets.py").write_text(nets.replace("2", "3"))
    assert factor(load_run("run")) == 2
