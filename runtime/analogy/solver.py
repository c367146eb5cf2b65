"""The Python interface to the analogy search."""

from collections.abc import Sequence
from pathlib import Path

from torch import Tensor

from lossloom.runtime.analogy.matching import Target
from lossloom.runtime.analogy.puzzles import Puzzle, as_ink, pictures_in, read_picture, read_puzzle
from lossloom.runtime.analogy.search import MAX_WORDS, Solution, solve
from lossloom.runtime.analogy.space import Space
from lossloom.runtime.runs.run import Run, load_run


class Solver:
    """Solves puzzles with the networks of a run whose file has an `analogy` statement."""

    def __init__(self, run: str | Path | Run) -> None:
        self.space = Space(run if isinstance(run, Run) else load_run(run))

    def read(self, folder: str | Path) -> Puzzle:
        """Reads a puzzle's folder, but never its `answer.png`."""
        return read_puzzle(Path(folder), self.space.shape, bool(self.space.analogy.cell))

    def solve(self, puzzle: str | Path | Puzzle, most_words: int = MAX_WORDS, doubts: bool = True) -> Solution:
        return solve(self.space, puzzle if isinstance(puzzle, Puzzle) else self.read(puzzle), most_words, doubts)

    def execute(self, program: Sequence[str], picture: Tensor) -> Tensor:
        return self.space.picture(self.space.execute(program, picture)[-1])

    def is_right(self, program: Sequence[str], puzzle: Puzzle, folder: Path) -> bool:
        """Whether it gives the query the folder's `answer.png`, judged as an example's output is."""
        if (path := pictures_in(folder).get("answer")) is None:
            return False
        answer = as_ink(read_picture(path, self.space.shape)[0], puzzle.look, bool(self.space.analogy.cell))
        return Target(self.space, answer).is_met_by(self.space, self.space.execute(program, puzzle.query)[-1])

    def as_diag(self, program: Sequence[str]) -> str:
        from lossloom.runtime.analogy.showing import as_diag

        return as_diag(self.space, program)

    def as_svg(self, program: Sequence[str], puzzle: Puzzle) -> str:
        from lossloom.runtime.analogy.showing import as_svg

        return as_svg(self.space, program, puzzle.query, puzzle.look)
