"""Shares a phase's lines between threads. Each line then runs on one, so the sharing changes no result."""

import heapq
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lossloom.runtime.tune.recording import Line, Recording, Sort, predecessors

# About how many seconds it takes to wake a waiting thread.
_HANDOVER = 30e-6
_SMALL = 2**13


class LanePlan(NamedTuple):
    """`first` and `last` run on their own, before and after the `lanes`. `seconds` is the foreseen time of all."""

    first: list[Line]
    lanes: list[list[Line]]
    last: list[Line]
    seconds: float = 0.0


def split(recording: Recording, lines: Sequence[Line], seconds: Mapping[Line, float], count: int) -> LanePlan:
    """The user's code stays out of the lanes. So do the last small sums, which would only contend for Python's lock."""

    def size(buffer: int) -> int:
        return math.prod(recording.whole[buffer].geometry[0])

    before, first, feeding = predecessors(lines), set[Line](), set[Line]()
    for line in reversed(lines):
        if line in first or line.sort is Sort.PYTHON:
            first.update(before[line], [line])
        elif line in feeding or any(size(buffer) > _SMALL for buffer in (*line.read, *line.new)):
            feeding.update(before[line], [line])
    middle = [line for line in lines if line in feeding and line not in first]
    sizes = {line: sum(map(size, (*line.new, *line.changed))) for line in middle}
    lanes, together = _simulate(middle, seconds, sizes, count)
    head, tail = ([line for line in lines if line in part] for part in (first, {*lines} - first - feeding))
    return LanePlan(head, lanes, tail, together + sum(seconds[line] for line in head + tail))


def _simulate(
    lines: Sequence[Line], seconds: Mapping[Line, float], sizes: Mapping[Line, int], count: int
) -> tuple[list[list[Line]], float]:
    """A line goes to the lane whose cache has its inputs, unless another is idle. The longest path goes first."""
    before, after = predecessors(lines), {line: list[Line]() for line in lines}
    path: dict[Line, float] = {}
    for line in reversed(lines):
        path[line] = seconds[line] + max(map(path.__getitem__, after[line]), default=0)
        for earlier in before[line]:
            after[earlier].append(line)
    numbers, unmet = {line: at for at, line in enumerate(lines)}, {line: len(before[line]) for line in lines}
    lanes: list[list[Line]] = [[] for _ in range(count)]
    ready: list[list[tuple[float, int]]] = [[] for _ in range(count)]
    unplaced = sorted((-path[line], numbers[line]) for line in lines if not before[line])
    running: dict[int, float] = {}
    lane_of: dict[Line, int] = {}
    now = 0.0
    while True:
        for lane in sorted(set(range(count)) - running.keys(), key=lambda idle: not ready[idle]):
            near = [queue for queue in (ready[lane], unplaced) if queue]
            if queues := near or [queue for queue in ready if queue and -queue[0][0] > _HANDOVER]:
                line = lines[heapq.heappop(min(queues, key=lambda queue: queue[0]))[1]]
                lanes[lane].append(line)
                lane_of[line], running[lane] = lane, now + seconds[line] + (0 if near else _HANDOVER)
        if not running:
            return lanes, now
        lane = min(running, key=running.__getitem__)
        now = running.pop(lane)
        for later in after[lanes[lane][-1]]:
            unmet[later] -= 1
            if not unmet[later]:
                home = lane_of[max(before[later], key=lambda earlier: (sizes[earlier], lane_of[earlier] == lane))]
                heapq.heappush(ready[home], (-path[later], numbers[later]))
