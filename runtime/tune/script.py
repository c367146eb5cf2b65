"""Turns a recording into straight-line Python, and runs it."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any

import torch
from torch import Tensor

from lossloom.runtime.tune.lanes import LanePlan
from lossloom.runtime.tune.recording import Line, Recording, Sort, View, predecessors, views_in
from lossloom.runtime.tune.threads import beside

Part = Callable[..., Any]
_ALIGNMENT = 64


class Script:
    """Each run of lines becomes a function, or part. Parts leave tensors for one another on a `shelf`.

    With no `splits`, the lines run in order. If `timed`, each notes when it ended.
    """

    def __init__(self, recording: Recording, splits: Sequence[LanePlan] = (), timed: bool = False) -> None:
        self._recording, self._timed = recording, timed
        self._names: dict[str, Any] = {"clock": time.perf_counter}
        self.ends: list[float] = self._names.setdefault("ends", [])
        splits = splits or [LanePlan([], [], phase.lines) for phase in recording.phases]
        runs = [lines for found in splits for lines in (found.first, *found.lanes, found.last)]
        # The step's inputs are made by part -1.
        self._makers = {buffer: part for part, lines in enumerate(runs) for line in lines for buffer in line.new}
        self._makers |= dict.fromkeys(recording.inputs, -1)
        self._takers: dict[int, list[int]] = defaultdict(list)
        for part, lines in enumerate(runs):
            self._take(part, [buffer for line in lines for buffer in line.read])
        lasts = [-1]
        for found, phase in zip(splits, recording.phases, strict=True):
            lasts.append(lasts[-1] + len(found.lanes) + 2)
            self._take(lasts[-1], [view.buffer for view in views_in(phase.results)])
        self._phases: list[tuple[Part, list[Part], Part]] = []
        for found, phase, previous, last in zip(splits, recording.phases, lasts, lasts[1:], strict=False):
            waits, signals = _messages(phase.lines, found.lanes)
            lanes = [self._part(previous + 2 + at, lines, waits, signals) for at, lines in enumerate(found.lanes)]
            first = self._part(previous + 1, found.first, {}, {})
            self._phases.append((first, lanes, self._part(last, found.last, {}, {}, phase.results)))
        self._most_messages = sum(map(len, runs))
        self._shelved = [
            ([(buffer, part) for part in self._takers[buffer]], recording.whole[buffer].geometry[1:])
            for buffer in recording.inputs
        ]

    def __call__(self, inputs: Sequence[Tensor], is_real: bool = True) -> Iterator[list[Tensor | None]]:
        """Yields each phase's results."""
        shelf: dict[tuple[int, int], Tensor] = {}
        for (keys, layout), tensor in zip(self._shelved, inputs, strict=True):
            # Kernels choose a result's layout by their inputs' strides, and some round by an address's alignment.
            lies_alike = (tensor.stride(), tensor.storage_offset()) == layout and not tensor.data_ptr() % _ALIGNMENT
            shelf |= dict.fromkeys(keys, tensor if lies_alike else tensor.clone(memory_format=torch.contiguous_format))
        for first, lanes, last in self._phases:
            first(shelf, is_real)
            if lanes:
                queues = [[SimpleQueue[None]() for _ in lanes] for _ in lanes]
                with beside([partial(lane, shelf, is_real, queues) for lane in lanes[1:]], partial(self._wake, queues)):
                    lanes[0](shelf, is_real, queues)
            yield last(shelf, is_real)

    def _wake(self, queues: list[list[SimpleQueue[None]]]) -> None:
        """A lane that then misses a tensor fails in its turn."""
        for queue in (queue for row in queues for queue in row for _ in range(self._most_messages)):
            queue.put(None)

    def _take(self, part: int, buffers: Sequence[int]) -> None:
        for buffer in buffers:
            if self._makers.get(buffer, part) != part and part not in self._takers[buffer]:
                self._takers[buffer].append(part)

    def _part(
        self,
        part: int,
        lines: Sequence[Line],
        waits: Mapping[Line, list[str]],
        signals: Mapping[Line, list[str]],
        results: list[View | None] | None = None,
    ) -> Part:
        last_uses = {buffer: line for line in lines for buffer in (*line.read, *line.new) if buffer in self._makers}
        returned, held = [view.buffer for view in views_in(results or ())], set[int]()

        def fetched(buffers: Sequence[int]) -> Iterator[str]:
            for buffer in buffers:
                if self._makers.get(buffer, part) != part and buffer not in held:
                    held.add(buffer)
                    yield f"b{buffer} = shelf.pop({buffer, part})"

        body: list[str] = []
        for buffer in returned:
            last_uses.pop(buffer, None)
        for line in lines:
            body += [*waits.get(line, ()), *fetched(line.read), self._statement(line)]
            body += [f"shelf[{buffer, taker}] = b{buffer}" for buffer in line.new for taker in self._takers[buffer]]
            body += signals.get(line, ())
            body += [f"del b{buffer}" for buffer in {*line.read, *line.new} if last_uses.get(buffer) is line]
            body += ["ends.append(clock())"] * self._timed
        body += [*fetched(returned), f"return {self._text(results)}"]
        exec("\n    ".join(["def part(shelf, is_real, queues=None):", *body]), self._names)
        made: Part = self._names.pop("part")
        return made

    def _statement(self, line: Line) -> str:
        def target(buffer: int | None) -> str:
            return "_" if buffer is None else f"b{buffer}"

        arguments = ["is_real"] * (line.sort is Sort.PYTHON) + [*map(self._text, line.arguments)]
        arguments += [f"{name}={self._text(value)}" for name, value in line.keywords.items()]
        call = f"{self._name(line.function)}({', '.join(arguments)})"
        if isinstance(line.made, tuple):
            return f"[{', '.join(map(target, line.made))}] = {call}"
        return call if line.made is None else f"b{line.made} = {call}"

    def _name(self, value: Any) -> str:
        self._names[name := f"c{len(self._names)}"] = value
        return name

    def _text(self, value: Any) -> str:
        if isinstance(value, list) and any(views_in(value)):
            return f"[{', '.join(map(self._text, value))}]"
        if not isinstance(value, View):
            return self._name(value)
        if value.buffer in self._recording.outside:
            return self._name(self._recording.outside[value.buffer].as_strided(*value.geometry))
        is_whole = value == self._recording.whole[value.buffer]
        return f"b{value.buffer}" if is_whole else f"b{value.buffer}.as_strided{value.geometry}"


def _messages(lines: Sequence[Line], lanes: Sequence[Sequence[Line]]) -> tuple[dict[Line, list[str]], ...]:
    """What each line does before and after it runs, so that it follows its predecessors in other lanes."""
    places = {line: (lane, at) for lane, found in enumerate(lanes) for at, line in enumerate(found)}
    before = predecessors(lines) if lanes else {}
    waits, signals = defaultdict(list), defaultdict(list)
    heard: dict[tuple[int, int], int] = {}
    for line, (lane, _) in places.items():
        for other, at in sorted((places[found] for found in before[line] if found in places), reverse=True):
            if other != lane and at > heard.get((other, lane), -1):
                heard[other, lane] = at
                waits[line].append(f"queues[{other}][{lane}].get()")
                signals[lanes[other][at]].append(f"queues[{other}][{lane}].put(None)")
    return waits, signals
