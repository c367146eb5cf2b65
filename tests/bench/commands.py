"""Times each command as a whole process, on a usual input and a large one. Usage: python -m tests.bench.commands"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from lossloom.compiler.elaborate.files import LIBRARY
from tests.experiments.common import DATA, RUNS


def report(label, *arguments, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "lossloom.runtime", *map(str, arguments)],
            check=True,
            capture_output=True,
            timeout=25,
        )
        times.append(time.perf_counter() - start)
    print(f"{label:44} {statistics.median(times):.2f} s", flush=True)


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


def claims(count):
    """Each follows from the two laws, by a chain of its own length."""
    chains = (" ; ".join(["f ; g"] * (1 + number % 7) + ["h ; k"] * (number // 7)) for number in range(count))
    lines = "\n".join(f"claim C{number} on s: {chain} ~ id" for number, chain in enumerate(chains))
    boxes = " ".join(f"learner {name} : X -> X" for name in "fghk")
    laws = "law A on s: f ; g ~ id law B on s: h ; k ~ id"
    return f"type X = real[2] source s : X {boxes} task T {{ assume Any: covers(s) {laws} {lines} }}"


def examples(folder):
    for example in sorted(LIBRARY.glob("examples/*.diag")):
        report(f"check {example.stem}", "check", example.stem, repeats=1)
    for command in (
        "render sprites --expand",
        "explain sprites",
        "prove split_edits",
        "audit sprites",
        "compile sprites",
    ):
        report(command, *command.split())
    report("train sprites --steps 1", "train", "sprites", "--steps", 1, "--out", run := folder / "sprites", repeats=1)
    report("eval", "eval", run)
    report("apply to one sprite", "apply", run, "edits", "-o", run / "edits.png")
    report("report", "report", run)


def programs(folder):
    path = folder / "large.diag"
    for laws in (10, 100, 1000):
        path.write_text(large(laws, 10 * laws))
        for command in ("check", "explain", "compile", *["audit"] * (laws <= 100)):
            report(f"{command} {laws} laws of ten boxes", command, path, repeats=1)
    for label, text in (("in a chain", large(1, 800)), ("in 80 laws", large(80, 800)), ("with copies", tangled(800))):
        path.write_text(text)
        report(f"render 800 boxes {label}", "render", path)
    for count in (10, 100):
        path.write_text(claims(count))
        report(f"prove {count} claims", "prove", path, repeats=1)


def pictures(folder):
    random = np.random.default_rng(0)
    for count in (1000, 10_000):
        data, file, run = (folder / f"{name}{count}" for name in ("data", "task", "run"))
        for number in range(count):
            (path := data / "ab"[number % 2] / f"{number}.png").parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(256, size=(4, 4, 3), dtype=np.uint8)).resize((32, 32)).save(path)
        for label, arguments in {
            "init": ("init", data, "--pattern", "manipulation", "-o", file := file.with_suffix(".diag")),
            "train --steps 1": ("train", file, "--steps", 1, "--out", run),
            "eval": ("eval", run),
            "report": ("report", run),
            "apply, to labels": ("apply", run, "get", data, "-o", run / "labels.csv"),
            "apply, to pictures": ("apply", run, "put", data, "a", "-o", run / "edits"),
        }.items():
            report(f"{label}, on {count:,} pictures", *arguments, repeats=1)


def analogies(folder):
    """It runs only by name, since it needs the space that `make experiments` trains."""
    for length in (2, 20):
        options = "--count", 1, "--length", length, "--shapes", DATA / "shapes", "--out", (out := folder / str(length))
        report("analogy generate", "analogy", "generate", *options, repeats=1)
        report(f"analogy solve, {length} words", "analogy", "solve", RUNS / "unguided", out / "0")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("examples", "programs", "pictures"):
        with tempfile.TemporaryDirectory() as scratch:
            globals()[name](Path(scratch))
