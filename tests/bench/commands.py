"""Times each command as a whole process. Usage: python -m tests.bench.commands"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from lossloom.compiler.elaborate.files import LIBRARY


def report(label, *arguments, repeats=5):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "lossloom.runtime", *map(str, arguments)], check=True, capture_output=True
        )
        times.append(time.perf_counter() - start)
    print(f"{label:36} {statistics.median(times):.2f} s")


def large(laws, boxes):
    chain = " ; ".join(["f"] * (boxes // laws))
    body = "\n".join(f"law L{number} on s: {chain} ~ id" for number in range(laws))
    return f"type X = real[2] source s : X learner f : X -> X task T {{ {body} }} train main = T"


def tangled(boxes):
    """Each box reads the one before it, and one up to twenty back."""
    lets = "\n".join(f"let x{n + 1} = g(x{n}, x{max(0, n - n * 7 % 20)})" for n in range(boxes))
    return (
        f"type X = real[2] source s : X learner g : (X, X) -> X task T {{ draw x0 from s {lets} law L: x{boxes} ~ x0 }}"
    )


if __name__ == "__main__":
    for example in sorted(LIBRARY.glob("examples/*.diag")):
        report(f"check {example.stem}", "check", example.stem, repeats=1)
    report("render sprites --expand", "render", "sprites", "--expand")
    report("explain sprites", "explain", "sprites")
    report("prove split_edits", "prove", "split_edits")
    report("audit sprites", "audit", "sprites", repeats=3)
    report("compile sprites", "compile", "sprites", repeats=3)
    with tempfile.TemporaryDirectory() as folder:
        path, run = Path(folder, "large.diag"), Path(folder, "run")
        path.write_text(large(1000, 10_000))
        report("check 1,000 laws of 10,000 boxes", "check", path, repeats=3)
        for laws in (1, 80):
            path.write_text(large(laws, 800))
            report(f"render 800 boxes in {laws} law(s)", "render", path, repeats=3)
        path.write_text(tangled(800))
        report("render 800 boxes with copies", "render", path, repeats=3)
        report("train sprites --steps 1", "train", "sprites", "--steps", 1, "--out", run, repeats=1)
        report("eval", "eval", run, repeats=3)
        report("apply to one sprite", "apply", run, "edits", "-o", run / "edits.png", repeats=3)
        report("report", "report", run, repeats=3)
