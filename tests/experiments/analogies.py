"""The experiments of the analogy paper. Usage: python -m tests.experiments.analogies [NAME ...]"""

import time
from functools import cache

import numpy as np
import torch

from lossloom.runtime import Puzzle, Solver
from lossloom.runtime.analogy.baseline import breadth_first
from lossloom.runtime.analogy.generate import Maker
from lossloom.runtime.analogy.grid import placed, sheared
from lossloom.runtime.analogy.shapes import shapes_in
from lossloom.runtime.apps.report.charts import principal_plane
from tests.experiments.common import (
    DATA,
    MNIST,
    PICTURES,
    RUNS,
    chart,
    main,
    save_chart,
    save_grid,
    sources,
    trained,
    whole,
)
from tests.experiments.digits import judge_and_test_set
from tests.experiments.judges import reads

SHAPES = DATA / "shapes"
SPACES = ("guided", "unguided")
OUTLINES = ["circle", "delta", "square", "triangle"]


@cache
def names():
    return list(shapes_in(SHAPES))


def characters():
    return [name for name in names() if name not in OUTLINES]


def solver_for(space, name=None, settings=(), *options):
    return Solver(trained(name or space, f"analogy_{space}", {"shapes": SHAPES, **dict(settings)}, *options))


def puzzles(space, count, lengths, examples, folder=SHAPES, only=()):
    maker = Maker(folder, space == "unguided", only)
    for number in range(count):
        length = lengths[number % len(lengths)]
        yield length, maker.make(np.random.default_rng([examples, length, number]), length, examples)


def is_right(solver, program, made, unseen=()):
    """Against the generator's own record: by label and cell if guided, and else by the pixels of every cell."""
    codes = solver.space.execute(program, made.puzzle.query)[-1]
    if solver.space.analogy.describe:
        labels = {name: number for number, name in enumerate(names()) if name not in unseen}
        found = set(zip(*(wire.argmax(1).tolist() for wire in solver.space.describe(codes)), strict=True))
        return found == {(labels.get(name, len(names())), 3 * row + column) for name, _, row, column in made.things}
    errors, inks = (
        (each[0, 2:-2, 2:-2].square().view(3, 20, 3, 20).sum((1, 3)))
        for each in (solver.space.picture(codes) - made.answer, made.answer)
    )
    return bool((errors <= 0.05 * inks + 0.1).all())


def tally(title, solver, stream, unseen=(), doubts=True):
    """Gives each puzzle's length and whether a program fitted."""
    rows = []
    for length, made in stream:
        found = solver.solve(made.puzzle, doubts=doubts)
        right = doubts and found.solved and is_right(solver, found.program, made, unseen)
        rows.append(
            (length, found.solved, right, found.alternative is None, found.seconds, len(found.program) <= length)
        )
    lengths, fitted, right, clear, seconds, short = map(np.array, zip(*rows, strict=True))
    print(
        f"  {title}: {fitted.sum():,} of {len(rows):,} fit, {right.sum():,} "
        f"right, {(right & clear).sum():,} of the {clear.sum():,} not "
        f"flagged; {(fitted & ~short).sum()} longer than their source; median "
        f"{np.median(seconds):.3f} s, 95% {np.percentile(seconds, 95):.3f} s",
        flush=True,
    )
    return lengths, fitted


def by_length():
    figure, (axes,) = chart(width=5)
    for space, paper, marker in zip(SPACES, (100, 94.7), "sx", strict=True):
        lengths, fitted = tally(
            f"{space}, one example", solver_for(space), puzzles(space, 20_000, range(1, 11), 1), doubts=False
        )
        (line,) = axes.plot(
            range(1, 11), [100 * fitted[lengths == n].mean() for n in range(1, 11)], f"{marker}-", label=space
        )
        axes.axhline(paper, color=line.get_color(), linestyle=":", label=f"the paper's {space} mean")
    axes.set(xlabel="length of the program", ylabel="a program fits, %", ylim=(90, 100.5))
    axes.legend(frameon=False, fontsize=8)
    save_chart("analogy_lengths", figure)


def answers():
    for space in SPACES:
        solver = solver_for(space)
        tally("two examples, to length 10", solver, puzzles(space, 200, range(1, 11), 2))
        tally("nine examples, to length 10", solver, puzzles(space, 500, range(1, 11), 9))
        tally("nine examples, length 20", solver, puzzles(space, 200, [20], 9))
        tally(
            "shapes_unseen, to length 20",
            solver,
            puzzles(space, 200, range(1, 21), 9, DATA / "shapes_unseen"),
            characters(),
        )


def held_out():
    five = characters()[1::3]
    for space in SPACES:
        for part, settings in (
            ("space", {"space_without": five, "primitives_without": five}),
            ("primitives", {"primitives_without": five}),
        ):
            reuse = ({"primitives.load": RUNS / space}, "--stages", "primitives") if part == "primitives" else ({},)
            solver = solver_for(space, f"{space}_without_{part}", settings | reuse[0], *reuse[1:])
            tally(
                f"only {five}, kept from the {part}",
                solver,
                puzzles(space, 300, range(1, 11), 9, only=five),
                five * (part == "space"),
            )


def speed():
    solver, ratios, seconds, unfinished = solver_for("unguided"), [], np.zeros(2), 0
    for _, made in puzzles("unguided", 10, [10], 9):
        solver.solve(made.puzzle)
        ours, start = solver.solve(made.puzzle, 10, doubts=False).seconds, time.perf_counter()
        unfinished += breadth_first(solver.space, made.puzzle, 10, 20) is None
        seconds += (both := (ours, time.perf_counter() - start))
        ratios.append(both[1] / ours)
    print(
        f"  ours {seconds[0]:.2f} s and algorithm 2 {seconds[1]:.0f} s in all, with "
        f"{unfinished} cut off at 20 s; ratios {np.sort(ratios).round()}"
    )


def spaces():
    glyphs = torch.stack(list(shapes_in(SHAPES).values()))
    cells, shapes = torch.arange(9).repeat(len(glyphs)), torch.arange(len(glyphs)).repeat_interleave(9)
    figure, axes = chart(4, width=2.8, height=2.8)
    for at, space in enumerate(SPACES):
        solver = solver_for(space)
        points, _ = principal_plane(solver.space.encode(placed(glyphs[shapes], cells)))
        axes[at].scatter(*points.T, c=cells, cmap="tab10", s=10)
        axes[at].set_title(f"{space}, by cell", fontsize=10)
    axes[2].scatter(*points.T, c=shapes, cmap="tab20", s=10)
    axes[2].set_title("unguided, by shape", fontsize=10)
    leaning = torch.cat([sheared(glyphs, times) for times in (0, 1, -1)])
    points, _ = principal_plane(solver.space.encode(placed(leaning, torch.full((len(leaning),), 4))))
    for name, part in zip(("upright", "affine-right", "affine-left"), points.chunk(3), strict=True):
        axes[3].scatter(*part.T, s=10, label=name)
    axes[3].set_title("unguided, by shear", fontsize=10)
    axes[3].legend(fontsize=7)
    for each in axes:
        each.set(xticks=[], yticks=[])
    save_chart("analogy_spaces", figure)
    made = next(
        made
        for _, made in puzzles("unguided", 200, [7], 6)
        if len(made.things) == 4 and len(set(made.program)) == 6 and len(solver.solve(made.puzzle).program) == 7
    )
    (PICTURES / "analogy_solution.svg").write_text(solver.as_svg(solver.solve(made.puzzle).program, made.puzzle))


def composes(solver, space, lengths, only=(), unseen=()):
    """The share of random programs that the networks run rightly, with no search."""
    stream = puzzles(space, 200, lengths, 0, only=only)
    return sum(is_right(solver, made.program, made, unseen) for _, made in stream) / 2


def generalisation():
    """With no made-up characters, as in the paper."""
    figure, (encoders, primitives, affines) = chart(3, width=3.6)
    short, counts, others = range(1, 11), (1, 4, 12), characters()
    lines = {"all shapes": [], "only those never seen": []}
    for count in counts:
        settings = {
            "strokes": 0,
            "unlabelled": others,
            "space_without": others[count:],
            "primitives_without": others[count:],
        }
        solver = solver_for("guided", f"guided_{count}", settings, "--steps", 700)
        for name, only in zip(lines, ((), others[count:]), strict=True):
            lines[name].append(composes(solver, "guided", short, only, others))
    for name, values in lines.items():
        encoders.plot(counts, values, "o-", label=name)
    encoders.set(
        xlabel="characters seen, all labelled as unseen", ylabel="programs run rightly, %", title="C.3: the encoder"
    )
    print(f"  C.3 {counts}: {lines}")
    for name, total, points in (("shapes", 20, (5, 15, 20)), ("cells", 9, (3, 6, 9))):
        values = []
        for count in points:
            settings = (
                {"primitives_without": names()[count:]}
                if name == "shapes"
                else {"primitives_cells": list(range(count))}
            )
            settings |= {"strokes": 0, "primitives.load": RUNS / "guided"}
            solver = (
                solver_for("guided", f"guided_{count}_{name}", settings, "--steps", 700, "--stages", "primitives")
                if count < total
                else solver_for("guided")
            )
            values.append(composes(solver, "guided", short))
        primitives.plot([100 * count / total for count in points], values, "o-", label=name)
        print(f"  C.4 {name} {points}: {values}")
    primitives.set(xlabel="% that the primitives were trained on", title="C.4: guided primitives")
    plain = {"strokes": 0, "speckle": 0, "space_without": others[1::3], "primitives_without": others[1::3]}
    solvers = {
        "shapes alone": solver_for("unguided", "unguided_plain", plain | {"shears": 0}, "--steps", 1000),
        "and their shears": solver_for("unguided", "unguided_sheared", plain, "--steps", 1000),
        "and made-up ones": solver_for(
            "unguided", "unguided_without_space", {key: plain[key] for key in list(plain)[2:]}
        ),
    }
    for name, solver in solvers.items():
        affines.plot(
            (1, 4, 7, 10),
            values := [composes(solver, "unguided", [length]) for length in (1, 4, 7, 10)],
            "o-",
            label=name,
        )
        print(f"  C.5 {name}: {values}")
    affines.set(xlabel="length of the program", title="C.5: unguided, 15 of 20 shapes")
    for axes in (encoders, primitives, affines):
        axes.set_ylim(-3, 103)
        axes.legend(frameon=False, fontsize=8)
    save_chart("analogy_generalisation", figure)


def digits():
    """Each puzzle turns, perhaps inverts, and perhaps changes the digit. Its examples are by different writers."""
    solver, (judge, _, _) = Solver(trained("analogy_digits", "analogy_digits", MNIST)), judge_and_test_set()
    pictures, labels = whole(sources("digits", "digits", MNIST)[1])
    made, fitted, right, shown = np.random.default_rng(0), 0, 0, []
    for _ in range(200):
        turns, inverts, digit = int(made.integers(4)), bool(made.integers(2)), int(made.integers(-10, 10))
        *chosen, query = made.integers(len(labels), size=4)
        outputs = [made.choice((labels == digit).nonzero()[:, 0]) if digit >= 0 else at for at in chosen]
        posed = [(1 - pictures[at] if inverts else pictures[at]).rot90(turns, (1, 2)) for at in outputs]
        found = solver.solve(Puzzle(list(zip(pictures[chosen], posed, strict=True)), pictures[query]))
        upright = (1 - found.answer if inverts else found.answer).rot90(-turns, (1, 2))
        fitted += found.solved
        right += found.solved and int(reads(judge, upright[None])) == (digit if digit >= 0 else int(labels[query]))
        shown.append(torch.stack([pictures[chosen[0]], posed[0], pictures[query], found.answer]))
    print(f"  {fitted} of 200 fit, and the judge reads the right digit in the right pose in {right}")
    save_grid("analogy_digits", shown[:12])


if __name__ == "__main__":
    main(by_length, answers, held_out, speed, spaces, generalisation, digits)
