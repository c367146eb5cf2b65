"""Each file in `errors/` ends with the messages that it must get. `UPDATE_SNAPSHOTS=1` rewrites them."""

import os
from pathlib import Path

import pytest

from lossloom.compiler.elaborate.files import LIBRARY

FOLDER = Path(__file__).with_name("errors")
MARK = "\n# Expected:\n"


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.diag")), ids=lambda path: path.stem)
def test_messages(path, cli, monkeypatch):
    monkeypatch.chdir(FOLDER)
    result = cli("check", path.name, status=1)
    message = result.stderr.replace(f"{LIBRARY}/", "").replace(f"{FOLDER}/", "")
    commented = "".join(f"# {line}".rstrip() + "\n" for line in message.splitlines())
    source, _, expected = path.read_text(encoding="utf-8").partition(MARK)
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(source + MARK + commented, encoding="utf-8")
    else:
        assert (result.stdout, commented) == ("", expected)
