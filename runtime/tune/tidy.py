"""Removes a recording's lines that are constant, repeated or never read."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

from lossloom.runtime.tune.recording import Line, RecordedPhase, Recording, Sort, View, views_in, with_views


def tidy(recording: Recording) -> None:
    lines = [line for phase in recording.phases for line in phase.lines]
    # What is written to, or handed to the caller, must be made afresh and be no other value's memory.
    own = {buffer for line in lines for buffer in line.changed}
    own |= {view.buffer for phase in recording.phases for view in views_in(phase.results)}
    constants, twins = recording.outside.keys() - recording.varying - own, dict[int, int]()
    for phase in recording.phases:
        phase.lines[:] = _distinct(recording, phase, own, constants, twins)
    needed: set[int] = set()
    for phase in reversed(recording.phases):
        needed |= {view.buffer for view in views_in(phase.results)}
        kept = []
        for line in reversed(phase.lines):
            if line.sort is not Sort.PURE or line.changed or not needed.isdisjoint(line.new):
                needed.update(line.read)
                kept.append(line)
        phase.lines[:] = reversed(kept)
    recording.outside = {
        buffer: tensor for buffer, tensor in recording.outside.items() if buffer in needed | recording.varying
    }


def _distinct(
    recording: Recording, phase: RecordedPhase, own: set[int], constants: set[int], twins: dict[int, int]
) -> list[Line]:
    """Lines are compared within a phase, since the optimizer changes the parameters after it."""

    def merged(view: View) -> View:
        return View(twins.get(view.buffer, view.buffer), view.geometry)

    kept: list[Line] = []
    seen: dict[Hashable, Line] = {}
    writes: dict[int, int] = {}
    for recorded in phase.lines:
        keywords = {name: with_views(value, merged) for name, value in recorded.keywords.items()}
        line = replace(recorded, arguments=with_views(recorded.arguments, merged), keywords=keywords)
        if line.sort is Sort.PURE and not line.changed and own.isdisjoint(line.new):
            if constants.issuperset(line.read):
                _fold(recording, line)
                constants.update(line.new)
                continue
            # The text tells 1 from 1.0, and 0.0 from -0.0.
            key = line.function, repr((line.arguments, keywords)), *map(writes.get, line.read)
            if (twin := seen.setdefault(key, line)) is not line:
                twins.update(zip(line.new, twin.new, strict=True))
                continue
        writes |= dict.fromkeys(line.changed, len(kept))
        kept.append(line)
    return kept


def _fold(recording: Recording, line: Line) -> None:
    def value(argument: Any) -> Any:
        return with_views(argument, lambda view: recording.outside[view.buffer].as_strided(*view.geometry))

    result = line.function(*value(line.arguments), **{name: value(each) for name, each in line.keywords.items()})
    pairs = zip(line.made, result, strict=True) if isinstance(line.made, tuple) else [(line.made, result)]
    recording.outside |= {buffer: tensor for buffer, tensor in pairs if buffer is not None}
