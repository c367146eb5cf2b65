"""Saves and restores the whole state of a training."""

import json
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save_file
from torch import Tensor

from lossloom.runtime.runs.files import replacing
from lossloom.runtime.runs.weights import flatten, restore
from lossloom.runtime.train.stage import StageRun

_KEPT = 2


@dataclass
class Position:
    """How far a training has got.

    `turn` counts the stages as they run, rounds too, and `metrics` is the size of the metrics file in bytes. Batches,
    noise and the learning rate follow from the seed and the step, so they have no state of their own.
    """

    turn: int
    step: int
    seconds: float
    metrics: int


def _checksum(tensors: dict[str, Tensor]) -> int:
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return checksum


def _paths(folder: Path) -> list[Path]:
    return sorted((folder / "checkpoints").glob("*-*.safetensors"))


def save_checkpoint(folder: Path, run: StageRun, position: Position) -> None:
    """Writes the weights, the optimizers and the position as one file, and deletes all but the last few."""
    weights, metadata = flatten(run.model.used)
    tensors = {f"modules/{name}": tensor for name, tensor in weights.items()}
    for number, optimizer in enumerate(run.trainer.optimizers):
        for index, entries in optimizer.state_dict()["state"].items():
            tensors |= {
                f"optimizers/{number}/{index}/{key}": value.cpu().contiguous()
                for key, value in entries.items()
                if value is not None
            }
    state = {
        "position": asdict(position),
        "tallies": {"recent": run.unreported} | ({"errors": run.balance.errors} if run.balance else {}),
        "kernels": run.model.planner.choices.made,
    }
    text = json.dumps(state | metadata | {"modules": list(run.model.used)})
    tensors["state"] = torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)
    tensors["checksum"] = torch.tensor(_checksum(tensors), device="cpu")
    final = folder / "checkpoints" / f"{position.turn:06}-{position.step:012}.safetensors"
    with replacing(final) as partial:
        save_file(tensors, partial)
    # Any later ones are damaged, or this training would have gone on from them.
    kept = [path for path in _paths(folder) if path <= final][-_KEPT:]
    for path in set(_paths(folder)) - set(kept):
        path.unlink()


def newest_first(folder: Path) -> Iterator[tuple[Path, bytes]]:
    return ((path, path.read_bytes()) for path in reversed(_paths(folder)))


class Checkpoint:
    """A saved state of a training, read from a file's bytes. Damaged bytes raise ValueError."""

    def __init__(self, content: bytes) -> None:
        try:
            self._tensors = load(content)
            if int(self._tensors.pop("checksum")) != _checksum(self._tensors):
                raise ValueError("its checksum doesn't match")
            self._state = json.loads(self._tensors["state"].numpy().tobytes())
        except (SafetensorError, KeyError) as error:
            raise ValueError(error) from None
        self.position = Position(*(self._state["position"][entry.name] for entry in fields(Position)))

    def _with_prefix(self, prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): value for name, value in self._tensors.items() if name.startswith(prefix)}

    def restore(self, run: StageRun) -> None:
        model = run.model
        for name in self._state["modules"]:
            model.used[name] = model.modules[name]
        restore(model.used, self._with_prefix("modules/"), json.loads(self._state["others"]), list(model.used))
        for number, optimizer in enumerate(run.trainer.optimizers):
            state: dict[int, dict[str, Tensor]] = {}
            parameters = optimizer.param_groups[0]["params"]
            for name, value in self._with_prefix(f"optimizers/{number}/").items():
                index, key = name.split("/")
                # A fused optimizer needs each moment laid out as its parameter is.
                parameter = parameters[int(index)]
                is_moment = key != "step" and value.shape == parameter.shape
                state.setdefault(int(index), {})[key] = (
                    torch.empty_like(parameter).copy_(value) if is_moment else value.clone()
                )
            optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        model.planner.choices.made |= self._state["kernels"]
        run.unreported = self._state["tallies"]["recent"]
        run.trainer.steps = self.position.step
        if run.balance:
            run.balance.errors = self._state["tallies"]["errors"]
