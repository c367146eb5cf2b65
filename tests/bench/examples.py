"""Where `lossloom train` spends its time. Usage: DATA=FOLDER python -m tests.bench.examples [EXAMPLE ...]

For each example: the seconds until its first step, and the shares of its later steps' time that go to the bare update
and to waiting for data. Each stage counts by its full length.
"""

import contextlib
import io
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from lossloom.compiler import load_program
from lossloom.compiler.elaborate.files import LIBRARY
from lossloom.runtime.apps.cli.training.loop import train_file
from lossloom.runtime.data.catalog import Catalog
from lossloom.runtime.train.stage import StageRun
from lossloom.runtime.train.trainer import Trainer
from tests.experiments.common import DATA

OWN_DATA = {"faces": "faces", "counterfactual": "tables/adult.csv.gz", "sentiment": "yelp"}
WARM_UP, SECONDS = 4, 1.0


def measure(name):
    spent, totals, firsts, train = {"update": 0.0, "data": 0.0}, {}, [], StageRun.train

    def timing(owner, method, key):
        def timed(*arguments, plain=getattr(owner, method)):  # noqa: B008
            start = time.perf_counter()
            result = plain(*arguments)
            spent[key] += time.perf_counter() - start
            return result

        return patch.object(owner, method, timed)

    def briefly(run):
        for step, progress in enumerate(train(run) if not run.round else (), 1):
            firsts.append(now := time.perf_counter())
            if step == WARM_UP:
                spent.update(update=0.0, data=0.0, start=now)
            elif step > WARM_UP and (now - spent["start"] > SECONDS or step == run.steps):
                parts = {"all": now - spent["start"], "update": spent["update"], "data": spent["data"]}
                for key, seconds in parts.items():
                    totals[key] = totals.get(key, 0) + seconds * run.steps / (step - WARM_UP)
                return
            yield progress

    reads_mnist = any(box.provider == "mnist" for box in load_program(name).boxes.values())
    settings = {"data": str(DATA / OWN_DATA.get(name, "mnist"))} if reads_mnist or name in OWN_DATA else {}
    with (
        tempfile.TemporaryDirectory() as folder,
        timing(Trainer, "update", "update"),
        timing(Catalog, "batch", "data"),
        patch.object(StageRun, "train", briefly),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        start = time.perf_counter()
        train_file(name, Path(folder, "run"), settings, device="cpu")
    shares = (f"{key} {totals[key] / totals['all']:6.1%}" for key in ("update", "data"))
    print(f"{name:18} first step after {firsts[0] - start:5.1f} s besides imports;", *shares, flush=True)


if __name__ == "__main__":
    trained = [path.stem for path in sorted(LIBRARY.glob("examples/*.diag")) if "\ntrain " in path.read_text("utf-8")]
    for name in sys.argv[1:] or trained:
        measure(name)
