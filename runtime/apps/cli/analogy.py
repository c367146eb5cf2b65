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
_MOST_WORDS = click.option(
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
    for number in range(count):
        generated = maker.make(generator((seed, length, number)), length, examples)
        generated.puzzle.save(folder := out / f"{number:0{len(str(count - 1))}}", generated.answer)
        (folder / "program.txt").write_text(" ".join(generated.program) + "\n", encoding="utf-8")
    click.echo(f"wrote {counted(count, 'puzzle')} in {out}", err=True)


def _solver(run: Path, trust: bool) -> "Solver":
    start_torch()
    from lossloom.runtime.analogy.solver import Solver
    from lossloom.runtime.runs.run import load_run

    return Solver(load_run(run, trust=trust))


@analogy.command()
@RUN
@click.argument("puzzle", type=_PATH)
@click.option("-o", "--out", type=_PATH, help="A picture for the answer.")
@click.option("--diagram", type=_PATH, help="A .svg file for the program, with its picture at each step.")
@_MOST_WORDS
@TRUST
@JSON
def solve(
    run: Path, puzzle: Path, out: Path | None, diagram: Path | None, most_words: int, trust: bool, as_json: bool
) -> None:
    """Find a shortest program that fits the examples in the folder PUZZLE, and answer its query."""
    from lossloom.runtime.analogy.puzzles import pictures_in
    from lossloom.runtime.data.images.pixels import is_picture_file
    from lossloom.runtime.runs.folder import RunFolder

    if out and not is_picture_file(Path(out.name)):
        raise click.BadParameter("end its name in .png", param_hint="-o")
    if diagram and diagram.suffix.lower() != ".svg":
        raise click.BadParameter("end its name in .svg", param_hint="--diagram")
    inputs = [path for name, path in pictures_in(puzzle).items() if name != "answer"]
    inputs += [run, *program_inputs(RunFolder.open(run).program())]
    for path in filter(None, (out, diagram)):
        require_replaceable(path, inputs)
    with redirect_stdout(sys.stderr):  # The user's own code may print.
        solver = _solver(run, trust)
        solution = solver.solve(read := solver.read(puzzle), most_words)
    if not solution.solved:
        reach = f"at most {counted(most_words, 'word')}"
        if solution.searched < most_words - 9:
            reach += f", with up to {solution.searched} moves in a row,"
        click.echo(f"no program of {reach} fits the examples. This is the nearest miss:", err=True)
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
        with replacing_output(out) as partial:
            read.look.image(solution.answer).save(partial)
        click.echo(f"wrote {out}", err=True)
    if diagram:
        write_text(diagram, solver.as_svg(solution.program, read))
    sys.exit(0 if solution.solved else 1)


@analogy.command()
@RUN
@click.argument("folder", metavar="DIR", type=_PATH)
@click.option(
    "--baseline",
    type=click.FloatRange(0, min_open=True),
    help="Use the paper's search, for at most these seconds each.",
)
@_MOST_WORDS
@TRUST
@JSON
def bench(run: Path, folder: Path, baseline: float | None, most_words: int, trust: bool, as_json: bool) -> None:
    """Solve every puzzle in DIR, and count the programs that fit and the answers that are right."""
    import numpy as np

    from lossloom.runtime.analogy.baseline import breadth_first
    from lossloom.runtime.analogy.puzzles import pictures_in

    pictures_in(folder)
    puzzles = [path for path in (folder, *sorted(folder.iterdir())) if path.is_dir() and pictures_in(path)]
    if not puzzles:
        raise user_error(
            "bad-input", f"there are no puzzles in {folder}", hint="make some with `lossloom analogy generate`"
        )
    fitted, correct, seconds = 0, 0, []
    with redirect_stdout(sys.stderr):
        solver = _solver(run, trust)
        for path in puzzles:
            puzzle, start = solver.read(path), time.perf_counter()
            if baseline:
                program = breadth_first(solver.space, puzzle, most_words, baseline)
            else:
                program = solution.program if (solution := solver.solve(puzzle, most_words)).solved else None
            seconds.append(time.perf_counter() - start)
            fitted += program is not None
            correct += program is not None and solver.is_right(program, puzzle, path)
    median, high = (round(float(value), 4) for value in np.percentile(seconds, [50, 95]))
    figures = {
        "puzzles": len(puzzles),
        "fitted": fitted,
        "correct": correct,
        "median_seconds": median,
        "p95_seconds": high,
    }
    text = (
        f"{counted(len(puzzles), 'puzzle')}: {fitted} fitted, {correct} "
        f"correct, in {median} s, or {high} s at the 95th percentile"
    )
    click.echo(json.dumps(figures) if as_json else text)
