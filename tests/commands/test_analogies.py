"""The analogy search. Its space is built by hand to be exact, so that these tests need no training to converge."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from lossloom.runtime import Puzzle, Solver, load_run
from lossloom.runtime.analogy.baseline import breadth_first
from lossloom.runtime.analogy.generate import Maker, random_program, run_exactly
from lossloom.runtime.analogy.grid import placed
from lossloom.runtime.analogy.space import word_of
from lossloom.runtime.apps.cli.training.loop import train_file
from lossloom.runtime.runs.folder import RunFolder

MAKER = Maker(None)
INPUTS = [
    [("character_00", (), 0, 0), ("square", (), 1, 2)],
    [("character_02", (), 1, 1)],
    [("circle", (), 2, 1), ("character_09", (), 0, 2)],
    [("character_04", (), 2, 0)],
]


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """The shipped unguided space, with each linear map set by least squares."""
    train_file("analogy_unguided", path := tmp_path_factory.mktemp("analogy") / "run", {}, steps=1, device="cpu")
    opened, generator = load_run(path), torch.Generator().manual_seed(0)
    modules = opened.learners.requires_grad_(False)
    cells = torch.arange(1800) % 9
    pictures = placed(
        glyphs := torch.rand(1800, 20, 20, generator=generator) * torch.rand(1800, 1, 1, generator=generator).add(0.1),
        cells,
    )
    codes = modules["enc"](pictures)

    def fit(layer, outputs):
        solution = torch.linalg.lstsq(
            torch.nn.functional.pad(codes, (0, 1), value=1).double(), outputs.double(), 1e-5, driver="gelsd"
        ).solution
        layer.weight.copy_(solution[:-1].T)
        layer.bias.copy_(solution[-1])

    fit(modules["dec"].heads[0].what, glyphs.flatten(1))
    fit(modules["dec"].heads[0].where, 10 * torch.eye(9)[cells])
    for name in opened.program.analogy.primitives:
        fit(modules[name].heads[0][0], modules["enc"](modules[f"exact_{name}"](pictures)))
    RunFolder.open(path).save_stage(opened.saved, modules)
    return path


@pytest.fixture(scope="session")
def solver(run):
    return Solver(run)


def puzzle_of(program, inputs=INPUTS):
    *shown, (query, answer) = (
        (MAKER.draw(things), MAKER.draw(run_exactly(program.split(), things))) for things in inputs
    )
    return Puzzle(shown, query), answer


@pytest.fixture
def folder():
    puzzle, answer = puzzle_of("shift-down affine-right out")
    puzzle.save(Path("puzzle"), answer)
    return Path("puzzle")


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ("out", 1),
        ("shift-left shift-left shift-left shift-left to-circle to-square out", 4),
        ("affine-left affine-left to-delta affine-right shift-up out", 4),
        ("to-square out reset to-circle out", 4),
        ("shift-left shift-left to-circle out reset shift-right shift-right out", 7),
    ],
)
def test_the_program_is_a_shortest_one_and_answers_the_query(solver, program, words):
    puzzle, answer = puzzle_of(program)
    found = solver.solve(puzzle)
    assert (found.solved, len(found.program)) == (True, words)
    torch.testing.assert_close(found.answer, answer, atol=0.03, rtol=0)


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.integers(1, 4))
def test_no_program_of_the_papers_search_is_shorter(solver, seed, length):
    puzzle = MAKER.make(np.random.default_rng(seed), length, 3).puzzle
    assert len(solver.solve(puzzle).program) == len(breadth_first(solver.space, puzzle, length, 60))


@given(st.integers(0, 10**6), st.integers(1, 20))
def test_a_random_program_keeps_the_papers_rules(seed, length):
    text = " ".join(program := random_program(np.random.default_rng(seed), length, [word_of("to_square"), "shift-up"]))
    assert (len(program), program[-1]) == (length, "out")
    assert "to-square to-square" not in text
    assert text.count("reset") == text.count("out reset")


def test_solve_prints_a_diagram_that_runs_and_never_reads_the_answer(cli, run, folder):
    wanted = np.asarray(Image.open(folder / "answer.png"), float)
    (folder / "answer.png").write_text("not a picture")
    Path("solution.diag").write_text(
        cli("analogy", "solve", run, folder, "-o", "answer.png", "--diagram", "steps.svg").stdout
    )
    assert np.abs(np.asarray(Image.open("answer.png")) - wanted).max() < 8
    assert Path("steps.svg").read_text().count("<image") == 5
    ImageOps.invert(Image.open(folder / "query.png")).save("query.png")
    cli("apply", run, "solution", "query.png", "--file", "solution.diag", "-o", "again.png")
    assert np.abs(255 - np.asarray(Image.open("again.png")) - wanted).max() < 8


def with_alpha(picture):
    return Image.merge("RGBA", [Image.new("L", picture.size)] * 3 + [ImageOps.invert(picture)])


@pytest.mark.parametrize(
    ("change", "suffix"),
    [
        (ImageOps.invert, ".png"),
        (lambda picture: ImageOps.colorize(picture, "navy", "ivory"), ".PNG"),
        (with_alpha, ".png"),
        (lambda picture: picture.convert("RGB"), ".jpg"),
        (lambda picture: picture.resize((192, 192), Image.Resampling.BICUBIC), ".jpeg"),
    ],
)
def test_pictures_as_people_save_them(cli, run, folder, change, suffix):
    for path in list(folder.iterdir()):
        picture = change(Image.open(path).copy())
        path.unlink()
        picture.save(path.with_suffix(suffix))
    assert sorted(json.loads(cli("analogy", "solve", run, folder, "--json").stdout)["program"]) == [
        "affine-right",
        "out",
        "shift-down",
    ]
    assert json.loads(cli("analogy", "bench", run, ".", "--json").stdout)["correct"] == 1


def test_a_missing_pair_and_a_wrong_size_are_named(cli, run, folder):
    Image.new("L", (64, 70)).save(folder / "2_in.png")
    assert "2_in.png is 64x70" in cli("analogy", "solve", run, folder, status=1).stderr
    (folder / "1_out.png").unlink()
    assert "has no 1_out.png" in cli("analogy", "solve", run, folder, status=1).stderr


def test_with_no_fit_it_says_so_and_shows_the_nearest_miss(cli, run, folder):
    shutil.copy(folder / "query.png", folder / "1_out.png")
    result = cli("analogy", "solve", run, folder, "--json", "--max-length", 5, status=1)
    assert "no program of at most 5 words" in result.stderr
    assert (json.loads(result.stdout)["solved"], sorted(json.loads(result.stdout)["program"])) == (
        False,
        ["affine-right", "out", "shift-down"],
    )


def test_examples_that_leave_the_answer_open_are_reported(solver):
    at_the_edge = [[("circle", (), 0, 2)], [("character_03", (), 1, 2)], [("circle", (), 1, 0)]]
    assert "shift-right" in solver.solve(puzzle_of("out", at_the_edge)[0]).alternative
    assert solver.solve(puzzle_of("out")[0]).alternative is None


def test_generated_puzzles_are_benchmarked(cli, run):
    cli("analogy", "generate", "--length", 6, "--count", 5, "--out", "puzzles")
    shutil.copy("puzzles/0/query.png", "puzzles/1/answer.png")
    figures = json.loads(cli("analogy", "bench", run, "puzzles", "--json").stdout)
    assert [figures[key] for key in ("puzzles", "fitted", "correct")] == [5, 5, 4]


def test_a_guided_space_trains_on_a_folder_of_shapes_and_is_searched(cli, folder):
    Path("shapes").mkdir()
    for name in ("square", "character_01"):
        Image.fromarray(MAKER.draw([(name, (), 0, 0)])[0, 2:22, 2:22].mul(255).byte().numpy()).save(
            f"shapes/{name}.png"
        )
    cli("analogy", "train", "--space", "guided", "--shapes", "shapes", "--steps", 2, "--out", "guided")
    assert load_run("guided").program.boxes["read"].cod[0].size == 3
    assert Solver("guided").solve(folder, 3).program[-1] == "out"
