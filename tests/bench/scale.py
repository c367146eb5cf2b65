"""Large tables, long runs, peak memory and two ranks. Usage: python -m tests.bench.scale [NAME ...]"""

import json
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import torch

from lossloom.compiler import load_program
from lossloom.runtime.data.streams import Split
from lossloom.runtime.train.model import Model
from lossloom.runtime.train.stage import StageRun
from tests.bench.steps import by_hand, compiled
from tests.bench.workloads import WORKLOADS


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def least_seconds(function):
    times = []
    for _ in range(5):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def table(folder):
    made, rows = np.random.default_rng(0), 10**6
    columns = {f"n{at}": made.normal(size=rows).round(3) for at in range(6)}
    columns |= {f"c{at}": made.choice(["north", "south", "east", "west"], rows) for at in range(4)}
    pyarrow.csv.write_csv(pa.table(columns), folder / "rows.csv")
    fields = ", ".join(f"{name}: {'real' if name[0] == 'n' else 'class[4]'}" for name in columns)
    (path := folder / "table.diag").write_text(f'type Row = record[{fields}] source rows : Row = table("rows.csv")')

    def load():
        (folder / "rows.csv").touch()
        program = load_program(path)
        Model(program, 0, torch.device("cpu")).data[Split.TRAIN].source(program.boxes["rows"])

    ours, theirs = least_seconds(load), least_seconds(lambda: pyarrow.csv.read_csv(folder / "rows.csv"))
    print(f"a million rows: {ours:.3f} s, pyarrow {theirs:.3f} s, {ours / theirs:.2f}x")


def wide_table(folder):
    values = np.random.default_rng(0).normal(size=(5000, 2000)).round(3)
    pyarrow.csv.write_csv(pa.table({f"g{index}": column for index, column in enumerate(values)}), folder / "wide.csv")
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "lossloom.runtime", "init", "wide.csv"], cwd=folder, check=True, capture_output=True
    )
    print(f"init on 2,000 rows of 5,000 columns: {time.perf_counter() - start:.1f} s")


def copying(folder, width, hidden, options):
    (path := folder / "copy.diag").write_text(
        f"type X = real[{width}] source s : X = normal() learner f : X -> X = mlp(hidden = {hidden}) "
        f"task T {{ law A on s: f ~ id }} train main = T with {options}"
    )
    return path


def long_run(folder):
    program = load_program(copying(folder, 4, [8], "steps = 100000, batch = 8"))
    for progress in StageRun(Model(program, 0, torch.device("cpu")), program.stages[0]).train():
        if progress and progress.step in (10_000, 100_000):
            print(f"step {progress.step:,}: {int(Path('/proc/self/statm').read_text().split()[1]) / 256:.1f} MiB")


def peak_of(name, is_ours):
    work = WORKLOADS[name]
    modules, draws = torch.nn.ModuleDict(work.modules()), work.draws()
    step = compiled(work, modules, ()) if is_ours else by_hand(work, modules)
    for _ in range(10):
        step(draws)
    return peak()


def memory(folder):
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for name in WORKLOADS:
            theirs, ours = (pool.apply(peak_of, (name, is_ours)) for is_ours in (False, True))
            print(f"{name:20} by hand {theirs:.0f} MiB, lossloom {ours:.0f} MiB, {ours / theirs:.2f}x")


def ranks(folder):
    path = copying(folder, 256, [512, 512], "steps = 200, batch = 1024")
    for count, threads in ((1, 1), (2, 1), (1, 2)):
        command = ["torch.distributed.run", "--nproc-per-node", count, "--master-addr", "127.0.0.1"]
        command += ["-m", "lossloom.runtime", "train", path, "--out", run := folder / f"{count} {threads}"]
        environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
        subprocess.run([sys.executable, "-m", *map(str, command)], env=environment, check=True, capture_output=True)
        first, *_, last, _ = map(json.loads, (run / "metrics.jsonl").read_text().splitlines()[10:])
        rate = (last["step"] - first["step"]) / (last["seconds"] - first["seconds"])
        print(f"{count} rank(s) of {threads} thread(s): {rate:.1f} steps a second")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("memory", "table", "wide_table", "long_run", "ranks"):
        with tempfile.TemporaryDirectory() as folder:
            globals()[name](Path(folder))
