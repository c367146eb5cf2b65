"""Reads and writes a puzzle's folder: `0_in.png`, `0_out.png`, ..., `query.png` and perhaps `answer.png`."""

import re
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from lossloom.compiler.diagnostics import user_error
from lossloom.runtime.data.images.pixels import fitted, is_on_white, is_picture_file, open_picture

_EXAMPLE = re.compile(r"0*(\d+)[ _-]*(in|out)(?:put)?")


@dataclass(frozen=True)
class Look:
    """How a puzzle's pictures were saved. Its answer is saved in the same way."""

    on_white: bool = True
    zoom: int = 1

    def image(self, picture: Tensor) -> Image.Image:
        shown = (1 - picture if self.on_white else picture)[0].clamp(0, 1).mul(255).round().byte()
        image = Image.fromarray(shown.cpu().numpy())
        return image.resize((image.width * self.zoom, image.height * self.zoom), Image.Resampling.NEAREST)


@dataclass(frozen=True)
class Puzzle:
    """Example pairs of pictures, and a query. Each picture has shape (1, height, width), and is light on dark."""

    examples: list[tuple[Tensor, Tensor]]
    query: Tensor
    look: Look = Look()

    def save(self, folder: Path, answer: Tensor | None = None) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        pictures = {}
        for number, (before, after) in enumerate(self.examples):
            pictures[f"{number}_in"] = before
            pictures[f"{number}_out"] = after
        for name, picture in (pictures | {"query": self.query, "answer": answer}).items():
            if picture is not None:
                self.look.image(picture).save(folder / f"{name}.png")


def pictures_in(folder: Path) -> dict[str, Path]:
    """The paths of a puzzle's pictures, by standard name, such as `0_in` or `query`."""
    if not folder.is_dir():
        raise user_error(
            "missing-file", f"there is no folder {folder}", hint="name a folder with 0_in.png, 0_out.png and query.png"
        )
    paths: dict[str, Path] = {}
    for path in sorted(path for path in folder.iterdir() if is_picture_file(Path(path.name))):
        stem = path.stem.strip().lower()
        match = _EXAMPLE.fullmatch(stem)
        name = f"{match[1]}_{match[2]}" if match else stem
        if (match or name in ("query", "answer")) and paths.setdefault(name, path) != path:
            raise user_error("bad-input", f"{folder} has both {paths[name].name} and {path.name}", hint="remove one")
    return paths


def read_picture(path: Path, shape: tuple[int, ...]) -> tuple[Tensor, int]:
    """Reads a picture and shrinks it to `shape`. Returns it with the whole factor by which it was larger."""
    picture = open_picture(path, path, 1)
    _, height, width = shape
    zoom = picture.width // width
    if picture.size != (width * zoom, height * zoom):
        message = (
            f"{path} is {picture.width}x{picture.height}, but must be {width}x{height} or a whole multiple of that"
        )
        raise user_error("bad-input", message)
    return fitted(picture, height, width) / 255, zoom


def light_on_dark(picture: Tensor) -> Tensor:
    """Rescales a picture so that its background is 0 and its strongest ink is 1, whatever their colours were."""
    ink = (picture - picture.median()).mul(-1 if picture.mean() < picture.median() else 1).clamp(min=0)
    return ink / ink.max() if 0.1 < ink.max() < 0.9 else ink


def read_puzzle(folder: Path, shape: tuple[int, ...], has_ground: bool) -> Puzzle:
    """Reads a puzzle's folder.

    If the domain's pictures all have a plain background (`has_ground`), each is made light on dark by itself.
    Otherwise an inverted picture is part of the puzzle, so the query decides whether all are inverted.
    """
    paths = pictures_in(folder)
    numbers = sorted({int(name.partition("_")[0]) for name in paths if _EXAMPLE.fullmatch(name)}) or [0]
    names = [f"{number}_{side}" for number in numbers for side in ("in", "out")]
    for name in (*names, "query"):
        if name not in paths:
            raise user_error(
                "missing-file",
                f"{folder} has no {name}.png",
                hint="each example is a pair, as in 0_in.png and 0_out.png",
            )
    query, zoom = read_picture(paths["query"], shape)
    look = Look(bool(query.mean() < query.median()) if has_ground else is_on_white(query), zoom)
    pictures = [as_ink(read_picture(paths[name], shape)[0], look, has_ground) for name in names]
    return Puzzle(list(zip(pictures[::2], pictures[1::2], strict=True)), as_ink(query, look, has_ground), look)


def as_ink(picture: Tensor, look: Look, has_ground: bool) -> Tensor:
    if has_ground:
        return light_on_dark(picture)
    return torch.rsub(picture, 1) if look.on_white else picture
