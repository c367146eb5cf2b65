"""Runs each page's examples in order. A block whose fence names a file is saved under that name."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
import torch
from PIL import Image

from lossloom.compiler import load_program
from tests.showing.gallery import pages

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(\w+) ?(\S*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def install_page_words(pyproject, install):
    install("waves", tomllib.loads(pyproject)["project"]["entry-points"]["lossloom.words"])


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda page: page.name
)
def test_examples(page, cli, write, install, mnist_folder):
    Image.fromarray(torch.zeros(28, 28, dtype=torch.uint8).numpy()).save("seven.png")
    write("species,mass\n" + "Adelie,3700\nGentoo,5100\nAdelie,3650.5\n" * 5, "penguins.csv")
    names = {}
    for language, name, text in BLOCK.findall(page.read_text("utf-8")):
        if language == "diag":
            cli("check", write(text, name or "example.diag"))
        elif name:
            write(text, name)
        elif language == "toml":
            install_page_words(text, install)
        elif language == "python":
            exec(text, names)
        for words in (shlex.split(line, comments=True) for line in text.splitlines()) if language == "sh" else ():
            if words[:1] == ["lossloom"]:
                stand_in = ["--set", f"data={mnist_folder}"] * (words[1:3] == ["train", "digits"])
                cli(*words[1:], *stand_in, *["--steps", 2] * (words[1] == "train"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(
        r"\]\((?!https:)([^)#]*)#?([^)]*)\)", re.sub(r"`.*?`", "", BLOCK.sub("", page.read_text("utf-8")))
    ):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_gallery_is_current():
    assert [path.name for path, text in pages().items() if path.read_text("utf-8") != text] == [], "run `make gallery`"


def test_the_gallery_has_every_pattern():
    tasks = {name for path in ROOT.glob("diagrams/std/*.diag") for name in load_program(path).tasks}
    assert set(re.findall(r"^## (\w+)", (ROOT / "docs/patterns.md").read_text("utf-8"), re.MULTILINE)) == tasks


def test_the_readme_opens_with_the_shipped_example():
    assert BLOCK.search(PAGES[0].read_text("utf-8"))[3] in (ROOT / "diagrams/examples/recolour.diag").read_text("utf-8")
