"""Makes puzzles on the paper's grid from random programs, with the exact words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lossloom.compiler.words.processes import GRID_WORDS
from lossloom.runtime.analogy.grid import placed, sheared
from lossloom.runtime.analogy.puzzles import Puzzle
from lossloom.runtime.analogy.shapes import outline, shapes_in
from lossloom.runtime.analogy.space import OUT, RESET, word_of

_MOVES = {"shift-right": (0, 1), "shift-left": (0, -1), "shift-up": (-1, 0), "shift-down": (1, 0)}
_LEANS = {"affine-right": 1, "affine-left": -1}
_TRIES = 30
# The shape's name, its shears in order, its row and its column.
Thing = tuple[str, tuple[int, ...], int, int]


@dataclass(frozen=True)
class Made:
    """A generated puzzle. `things` are what the answer shows."""

    puzzle: Puzzle
    answer: Tensor
    program: list[str]
    things: list[Thing]


def random_program(rng: np.random.Generator, length: int, words: Sequence[str]) -> list[str]:
    """Draws a program of `length` words.

    As in the paper, it ends in `out`, has `reset` only after `out`, and never converts twice in a row.
    """
    program: list[str] = []
    while len(program) < length - 1:
        last = program[-1] if program else ""
        allowed = [word for word in words if not (word.startswith("to-") and last.startswith("to-"))]
        program.append(str(rng.choice([*allowed, RESET if last == OUT else OUT])))
    return [*program, OUT]


def run_exactly(program: Sequence[str], things: Sequence[Thing]) -> list[Thing]:
    """Runs a program on symbolic objects, with no networks."""

    def moved(word: str, name: str, leans: tuple[int, ...], row: int, column: int) -> Thing:
        if word in _MOVES:
            return name, leans, min(2, max(0, row + _MOVES[word][0])), min(2, max(0, column + _MOVES[word][1]))
        if word in _LEANS:
            return name, (*leans, _LEANS[word]), row, column
        return word.removeprefix("to-"), (), row, column

    memory, output = list(things), []
    for word in program:
        if word == OUT:
            output += memory
        else:
            memory = list(things) if word == RESET else [moved(word, *thing) for thing in memory]
    return list(dict.fromkeys(output))


class Maker:
    """Generates puzzles, whose inputs have one to three objects.

    No picture has two different objects in one cell, which couldn't be told apart.
    """

    def __init__(self, folder: Path | None, affines: bool = True, only: Sequence[str] = ()) -> None:
        shapes = shapes_in(folder)
        self._names = list(only or shapes)
        self._shapes = shapes | {word[3:]: outline(word[3:], folder) for word in GRID_WORDS if word.startswith("to_")}
        self._words = [word for word in map(word_of, GRID_WORDS) if affines or word not in _LEANS]
        self._glyph = lru_cache(4096)(self._leaning)

    def _leaning(self, name: str, leans: tuple[int, ...]) -> Tensor:
        return sheared(self._glyph(name, leans[:-1]), leans[-1]) if leans else self._shapes[name]

    def _is_clear(self, things: Sequence[Thing]) -> bool:
        """Whether every object is visible, and no cell holds two different ones."""
        cells: dict[tuple[int, int], Tensor] = {}
        glyphs = [(self._glyph(name, leans), (row, column)) for name, leans, row, column in things]
        return all(torch.equal(cells.setdefault(cell, glyph), glyph) and glyph.sum() > 10 for glyph, cell in glyphs)

    def draw(self, things: Sequence[Thing]) -> Tensor:
        glyphs = torch.stack([self._glyph(name, leans) for name, leans, _, _ in things])
        return placed(glyphs, torch.tensor([3 * row + column for _, _, row, column in things])).amax(0)

    def _pairs(self, rng: np.random.Generator, program: Sequence[str]) -> Iterator[tuple[list[Thing], list[Thing]]]:
        """Yields random inputs with their outputs, until `_TRIES` in a row are unclear."""
        failures = 0
        while failures < _TRIES:
            cells = rng.permutation(9)[: rng.integers(1, 4)].tolist()
            names = [self._names[index] for index in rng.integers(len(self._names), size=len(cells))]
            before: list[Thing] = [(name, (), cell // 3, cell % 3) for name, cell in zip(names, cells, strict=True)]
            failures += 1
            after = run_exactly(program, before)
            if self._is_clear(after):
                failures = 0
                yield before, after

    def make(self, rng: np.random.Generator, length: int, examples: int) -> Made:
        while True:
            program = random_program(rng, length, self._words)
            pairs = [pair for _, pair in zip(range(examples + 1), self._pairs(rng, program), strict=False)]
            if len(pairs) > examples:
                pictures = [(self.draw(before), self.draw(after)) for before, after in pairs]
                query, answer = pictures.pop()
                return Made(Puzzle(pictures, query), answer, program, pairs[-1][1])
