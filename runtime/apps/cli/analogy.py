"""`lossloom analogy`."""

import json
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from lossloom.compiler.diagnostics import counted, user_error
from lossloom.runtime.apps.cli.launching import start_torch
from lossloom.runtime.apps.cli.options import DEVICE, JSON, RESUME, RUN, SEED, SET, STEPS, TRAINING_SEED, TRUST
from lossloom.runtime.apps.cli.writing import program_inputs, replacing_output, require_replaceable, write_text

if TYPE_CHECKING:
    from lossloom.runtime.analogy.solver import Solver

_PATH = click.Path(path_type=Path)
_SHAPES = click.option("--shapes", type=_PATH, help="A folder with a picture of each shape.  [default: generated ones]")
_MAX_LENGTH = click.option(
    "--max-length",
    "most_words",
    type=click.IntRange(1, 100),
    default=20,
    show_default=True,
    help="The most words in a program.",
)


@click.group()
def analogy() -> None:
    """Solve visual analogies by searching over learned primitives."""


@analogy.command()
@click.option(
    "--space", type=click.Choice(["guided", "unguided", "digits"]), required=True, help="Which space to learn."
)
@_SHAPES
@click.option("--out", type=_PATH, required=True, help="A new folder for the run.")
@SET
@STEPS
@TRAINING_SEED
@DEVICE
@RESUME
def train(space: str, shapes: Path | None, settings: dict[str, str], **options: Any) -> None:
    """Learn a space and its primitives. This trains the shipped example analogy_SPACE."""
    start_torch()
    from lossloom.compiler.elaborate.files import LIBRARY
    from lossloom.runtime.analogy.shapes import shapes_in
    from lossloom.runtime.apps.cli.training.loop import train_file

    if shapes:
        counts = {"kinds": str(len(shapes_in(shapes)))} if space == "guided" else {}
        settings = {"shapes": str(shapes), **counts, **settings}
    train_file(str(LIBRARY / "examples" / f"analogy_{space}.diag"), settings=settings, **options)


@analogy.command()
@click.option("--length", type=click.IntRange(1, 40), required=True, help="The number of words in each program.")
@click.option("--count", type=click.IntRange(1, 10**6), required=True, help="How many puzzles to write.")
@click.option("--examples", type=click.IntRange(1, 100), default=9, show_default=True, help="Pairs in each puzzle.")
@click.option("--no-affines", is_flag=True, help="Leave out the two words that the guided space lacks.")
@_SHAPES
@SEED
@click.option("--out", type=_PATH, required=True, help="A new folder for the puzzles.")
def generate(
    length: int, count: int, examples: int, no_affines: bool, shapes: Path | None, seed: int, out: Path
) -> None:
    """Write puzzles from random programs, each in a folder of its own."""
    from lossloom.runtime.analogy.generate import Maker
    from lossloom.runtime.rng import generator

    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise user_error("bad-input", f"{out} already exists, and is never overwritten", hint="choose another `--out`")
    maker = Maker(shapes, not no_affines)
    digits = len(str(count - 1))
    for number in range(count):
        generated = maker.make(generator((seed, length, number)), length, examples)
        folder = out / str(number).zfill(digits)
        generated.puzzle.save(folder, generated.answer)
        (folder / "program.txt").write_text(" ".join(generated.program) + "\n", encoding="utf-8")
    click.echo(f"wrote {counted(count, 'puzzle')} in {out}", err=True)


def _load_solver(run: Path, trust: bool) -> "Solver":
    start_torch()
    from lossloom.runtime.analogy.solver import Solver
    from lossloom.runtime.runs.run import load_run

    return Solver(load_run(run, trust=trust))


@analogy.command()
@RUN
@click.argument("folder", metavar="PUZZLE", type=_PATH)
@click.option("-o", "--out", type=_PATH, help="A picture for the answer.")
@click.option("--diagram", type=_PATH, help="A .svg file for the program, with its picture at each step.")
@_MAX_LENGTH
@TRUST
@JSON
def solve(
    run: Path, folder: Path, out: Path | None, diagram: Path | None, most_words: int, trust: bool, as_json: bool
) -> None:
    """Find a shortest program that fits the examples in the folder PUZZLE, and answer its query."""
    from lossloom.runtime.analogy.puzzles import pictures_in
    from lossloom.runtime.data.images.pixels import is_picture_file
    from lossloom.runtime.runs.folder import RunFolder

    if out and not is_picture_file(Path(out.name)):
        raise click.BadParameter("end its name in .png", param_hint="-o")
    if diagram and diagram.suffix.lower() != ".svg":
        raise click.BadParameter("end its name in .svg", param_hint="--diagram")
    inputs = [path for name, path in pictures_in(folder).items() if name != "answer"]
    inputs += [run, *program_inputs(RunFolder.open(run).program())]
    for path in filter(None, (out, diagram)):
        require_replaceable(path, inputs)
    with redirect_stdout(sys.stderr):  # The user's own code may print.
        solver = _load_solver(run, trust)
        puzzle = solver.read(folder)
        solution = solver.solve(puzzle, most_words)
    if not solution.solved:
        bounds = f"at most {counted(most_words, 'word')}"
        if solution.searched < most_words - 9:
            bounds += f", with up to {solution.searched} moves in a row,"
        click.echo(f"no program of {bounds} fits the examples. This is the nearest miss:", err=True)
    if as_json:
        ambiguity = {"ambiguous": solution.alternative is not None, "alternative": solution.alternative}
        summary = {"solved": solution.solved, "program": solution.program, "seconds": round(solution.seconds, 4)}
        click.echo(json.dumps(summary | ambiguity | {"diag": solver.as_diag(solution.program)}))
    else:
        click.echo(f"# {' '.join(solution.program)}\n{solver.as_diag(solution.program)}", nl=False)
    if solution.alternative:
        message = "the examples allow different answers to the query. This program fits them too"
        click.echo(f"{message}: {' '.join(solution.alternative)}", err=True)
    if out:
        with replacing_output(out) as temporary:
            puzzle.look.image(solution.answer).save(temporary)
        click.echo(f"wrote {out}", err=True)
    if diagram:
        write_text(diagram, solver.as_svg(solution.program, puzzle))
    sys.exit(0 if solution.solved else 1)


@analogy.command()
@RUN
@click.argument("folder", metavar="DIR", type=_PATH)
@click.option(
    "--baseline",
    type=click.FloatRange(0, min_open=True),
    help="Use the paper's search, for at most these seconds each.",
)
@_MAX_LENGTH
@TRUST
@JSON
def bench(run: Path, folder: Path, baseline: float | None, most_words: int, trust: bool, as_json: bool) -> None:
    """Solve every puzzle in DIR, and count the programs that fit and the answers that are right."""
    import numpy as np

    from lossloom.runtime.analogy.baseline import breadth_first
    from lossloom.runtime.analogy.puzzles import pictures_in

    pictures_in(folder)  # Raises a user error if the folder can't be read.
    puzzles = [path for path in (folder, *sorted(folder.iterdir())) if path.is_dir() and pictures_in(path)]
    if not puzzles:
        raise user_error(
            "bad-input", f"there are no puzzles in {folder}", hint="make some with `lossloom analogy generate`"
        )
    fitted, correct, seconds = 0, 0, []
    with redirect_stdout(sys.stderr):
        solver = _load_solver(run, trust)
        for path in puzzles:
            puzzle = solver.read(path)
            start = time.perf_counter()
            if baseline:
                program = breadth_first(solver.space, puzzle, most_words, baseline)
            else:
                solution = solver.solve(puzzle, most_words)
                program = solution.program if solution.solved else None
            seconds.append(time.perf_counter() - start)
            if program is not None:
                fitted += 1
                if solver.is_right(program, puzzle, path):
                    correct += 1
    median, p95 = (round(float(value), 4) for value in np.percentile(seconds, [50, 95]))
    summary = {
        "puzzles": len(puzzles),
        "fitted": fitted,
        "correct": correct,
        "median_seconds": median,
        "p95_seconds": p95,
    }
    text = (
        f"{counted(len(puzzles), 'puzzle')}: {fitted} fitted, {correct} "
        f"correct, in {median} s, or {p95} s at the 95th percentile"
    )
    click.echo(json.dumps(summary) if as_json else text)
