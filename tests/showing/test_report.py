import html
import json
import os
import re
import shutil
import subprocess

import pytest
import torch

from lossloom.compiler import load_program
from lossloom.runtime import load_run
from lossloom.runtime.apps.report import subjects
from lossloom.runtime.apps.report.charts import principal_plane
from lossloom.runtime.apps.report.gradients import gradient_shares

TASK = r"""import "std/manipulation"  # </pre><script>document.title = "broken"</script>
const note = "plain"
type P = image[1, 28, 28] type Z = real[3] type L = class["<b>\"&", "$\\frac$", "_c", d, e, f, g, h, i, j]
source data : (P, L) = mnist("mnist") source targets : L = uniform() source amounts : real = uniform()
learner enc : P -> Z = linear() learner dec : (Z, L) -> P = linear() learner read : Z -> L = linear()
learner fade : (P, real) -> P = linear() learner faded : P -> real = linear()
task First { use Manipulation(data, targets, get = enc ; read, put = enc @ id ; dec) as Lens }
task Second { draw x, _ from data draw t from amounts law Fade: faded(fade(x, t)) ~ t watch Kept: fade(x, 0) ~ x }
train first = First with steps = 5 train second = Second with steps = 1"""
PROBE = """<script>onload = () => document.body.dataset.found = JSON.stringify({
  title: document.title, broken: [...document.images].filter(image => !image.naturalWidth).length,
  counts: ["svg", ".law img", ".edits", ".sides", ".code", ".shares tbody tr"]
    .map(s => document.querySelectorAll(s).length),
  columns: [...document.querySelectorAll(".columns span")].slice(0, 3).map(span => span.textContent),
  fetched: performance.getEntriesByType("resource").length, spill: document.documentElement.scrollWidth - innerWidth,
})</script>"""


@pytest.fixture
def run(cli, write, mnist_folder, tmp_path):
    assert "lossloom report run" in cli("train", write(TASK), "--out", "run", "--set", 'note=<b>"&').stdout
    return tmp_path / "run"


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium on the PATH")
def test_the_page_in_a_browser(cli, run, write, tmp_path):
    cli("report", run)
    page = write((run / "report.html").read_text("utf-8").replace("</body>", PROBE + "</body>"), "alone/page.html")
    quiet = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
        --disable-component-update --disable-sync"""
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        "chromium",
        *quiet.split(),
        *as_root,
        f"--user-data-dir={tmp_path / 'profile'}",
        "--window-size=600,800",
        "--dump-dom",
        page.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    found = json.loads(html.unescape(re.search(r'data-found="([^"]*)"', dom)[1]))
    assert found.pop("spill") <= 0
    assert found == {
        "title": "run · lossloom report",
        "broken": 0,
        "counts": [2, 5, 2, 3, 1, 5],
        "columns": ["original", '<b>"&', "$\\frac$"],
        "fetched": 0,
    }


def test_without_its_data_the_page_says_what_is_missing(cli, run, mnist_folder):
    (mnist_folder / "train-images-idx3-ubyte.gz").unlink()
    assert "there is no train-images" in cli("report", run, "-o", "page.html").stderr
    page = (run.parent / "page.html").read_text("utf-8")
    assert "Some parts need the data" in page
    assert "The curve of Lens.Undo" in page
    assert '<b>"' not in page
    assert "<script" not in page


def test_a_laws_share_of_the_gradient_follows_its_weight(cli, write):
    path = write("""source s : real = normal() learner f : real -> real = linear() learner g : real -> real = linear()
        task T { draw x from s law Loud: g(f(x)) ~ 1 with weight = 3 law Soft: g(f(x)) ~ 1 with trains = [f]
                 objective = Loud + Soft / 10 } train main = T with steps = 1""")
    cli("train", path, "--out", "run")
    shares = gradient_shares(load_run("run"))
    assert shares == {"Loud": pytest.approx({"f": 30 / 31, "g": 1}), "Soft": pytest.approx({"f": 1 / 31})}


def test_manipulators_are_found_however_they_are_written(program):
    assert [found.diagram.dom[0].name for found in subjects.manipulators(load_program("sprites").task())] == [
        "Shape",
        "Colour",
    ]
    assert [found.name for found in subjects.manipulators(load_program("digits").task())] == ["Lens.PutGet"]
    task = program("""import "std/manipulation" type P = image[1, 4, 4] source data : (P, real) source targets : real
        task T { use ComplementManipulation[P, real, real[2]](data, targets) }""").task()
    assert len(list(subjects.manipulators(task))) == 1


def test_the_plane_of_a_code_space_keeps_its_widest_directions():
    codes = torch.randn(2000, 3) * torch.tensor([0.1, 3, 4]) + 7
    points, variance = principal_plane(codes)
    assert (*points.std(0).tolist(), variance) == pytest.approx((4, 3, 1), rel=0.05)
