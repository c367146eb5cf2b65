"""Algorithm 2 of the paper, to time the search against."""

import time
from collections import deque

import torch
from torch import Tensor

from lossloom.runtime.analogy.matching import Seen, Target
from lossloom.runtime.analogy.puzzles import Puzzle
from lossloom.runtime.analogy.space import OUT, RESET, Space


@torch.no_grad()
def breadth_first(space: Space, puzzle: Puzzle, most_words: int, most_seconds: float) -> list[str] | None:
    """Searches breadth first, extending one program at a time and keeping its buffers.

    It drops a program whose `out` gives a wrong object, or no new one.
    """
    start = time.perf_counter()
    inputs = [space.encode(space.objects(before)) for before, _ in puzzle.examples]
    targets = [Target(space, after) for _, after in puzzle.examples]
    sizes = list(map(len, inputs))
    level = 0 if space.analogy.describe else 1
    first = torch.cat(inputs)
    waiting: deque[tuple[list[str], Tensor, list[int]]] = deque([([], first, [0] * len(targets))])
    while waiting and time.perf_counter() - start < most_seconds:
        program, memory, covered = waiting.popleft()
        now_covered = list(covered)
        seen_by_example = Seen.of(space, memory).values.split(sizes)
        for example, (target, seen) in enumerate(zip(targets, seen_by_example, strict=True)):
            masks = [by_level[level] for by_level in target.covers(Seen(seen))]
            if None in masks:
                break
            for mask in masks:
                now_covered[example] |= mask or 0
        else:
            if now_covered == [target.full[level] for target in targets]:
                return [*program, OUT]
            if now_covered != covered:
                waiting.append(([*program, OUT], memory, now_covered))
        if len(program) < most_words - 1:
            if program[-1:] == [OUT]:
                waiting.append(([*program, RESET], first, covered))
            waiting += [
                ([*program, word], space.apply(index, memory), covered) for index, word in enumerate(space.words)
            ]
    return None
