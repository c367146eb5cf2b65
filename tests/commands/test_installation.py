import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_a_wheel_trains_outside_the_checkout(tmp_path):
    pytest.importorskip("build")
    for name in ("compiler", "runtime", "diagrams"):
        shutil.copytree(ROOT / name, tmp_path / "checkout" / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path / "checkout")
    subprocess.run([sys.executable, "-m", "build", "-wn", "-o", "dist", "checkout"], check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))).extractall("site")
    shutil.rmtree("checkout")
    command = [sys.executable, "-m", "lossloom.runtime", "train", "sprites", "--out", "run", "--steps", "2"]
    subprocess.run(
        command,
        check=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), os.environ.get("PYTHONPATH", "")])},
    )
    assert str(tmp_path / "site") in (tmp_path / "run/run.json").read_text()
