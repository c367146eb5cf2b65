"""Decides where `--resume` goes on from, which is never before the end of a stage that has finished."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lossloom.compiler.graph.program import Stage
from lossloom.runtime.runs.checkpoints import Checkpoint, newest_first
from lossloom.runtime.runs.folder import RunFolder, SavedStage


@dataclass(frozen=True)
class Start:
    """Where a training starts or resumes.

    `turn` counts the stages as they run, rounds too, and the first `logged` bytes of the metrics are kept.

    The state comes from the bytes of a `checkpoint`, or else from the `weights` of a saved stage, or else is new.
    """

    turn: int = 0
    step: int = 0
    logged: int = 0
    checkpoint: bytes = b""
    weights: SavedStage | None = None


def find_start(folder: RunFolder, order: Sequence[Stage]) -> Start:
    """Picks the newest good state to resume from. `order` has the stages as they run."""
    saved = {_turns_of(stage, order)[stage.round or 0]: stage for stage in folder.manifest.stages}
    finished = max((turn for turn, stage in saved.items() if stage.finished), default=-1)
    end_of_finished = (finished, saved[finished].steps) if finished in saved else (0, 0)
    for path, content in newest_first(folder.path):
        try:
            position = Checkpoint(content).position
        except ValueError as error:
            print(f"skipping {path}, which is damaged: {error}", file=sys.stderr)
            continue
        if finished in saved and (position.turn, position.step) == end_of_finished:
            # The stage's held-out figures were logged after this checkpoint, and are kept.
            return Start(position.turn, position.step, _logged_until(folder, saved[finished]), content)
        if (position.turn, position.step) >= end_of_finished:
            return Start(position.turn, position.step, position.metrics, content)
    last = max(saved, default=0)
    if last > finished + 1:
        # It stopped in a later round of the same stage, whose weights have taken the place of the finished round's.
        stage = saved[last]
        print(f"{folder.path} has no good checkpoint, so it goes on from its weights, with new optimizers")
        return Start(last, stage.steps, _logged_until(folder, stage), weights=stage)
    if finished < 0:
        print(f"{folder.path} has no checkpoint, so it starts afresh")
        return Start()
    stage = saved[finished]
    if finished + 1 < len(order):
        print(f"{folder.path} has no good checkpoint, so it goes on from the finished weights of stage {stage.name}")
    return Start(finished + 1, 0, _logged_until(folder, stage), weights=stage)


def _turns_of(saved: SavedStage, order: Sequence[Stage]) -> list[int]:
    return [turn for turn, stage in enumerate(order) if stage.name == saved.name]


def with_rounds(folder: RunFolder, order: Sequence[Stage]) -> list[SavedStage]:
    """The saved stages, each with its `round`, which format 1 has only in the metrics.

    Failing those, it is taken for the last, so that nothing finished is trained again.
    """
    stages = []
    for saved in folder.manifest.stages:
        if saved.round is None:
            records = [record for record in folder.records() if record["stage"] == saved.name]
            rounds = [record["round"] for record in records if record["step"] == saved.steps or not saved.finished]
            saved = replace(saved, round=max(rounds, default=len(_turns_of(saved, order)) - 1))
        stages.append(saved)
    return stages


def _logged_until(folder: RunFolder, saved: SavedStage) -> int:
    """The size of the metrics, up to the last line that those weights account for."""
    if not folder.logged():
        return 0
    lines = (folder.path / "metrics.jsonl").read_bytes().splitlines(keepends=True)
    saved_at = (saved.round or 0, saved.steps)
    size = kept = 0
    for line, record in zip(lines, folder.records(), strict=False):  # A crash may have cut the last line short.
        size += len(line)
        if record["stage"] == saved.name and (record["round"], record["step"]) <= saved_at:
            kept = size
    return kept
