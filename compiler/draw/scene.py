"""Shapes on a page, in points, with y running down. Each output format draws just these."""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from lossloom.compiler.draw.palette import INK

Point = tuple[float, float]


@dataclass(frozen=True)
class Path:
    """A stroke from `start`. A segment of one point is a line, and one of three is a cubic curve."""

    start: Point
    segments: tuple[tuple[Point, ...], ...]
    stroke: str | None = INK
    fill: str | None = None
    width: float = 1.2
    dashed: bool = False
    closed: bool = False


@dataclass(frozen=True)
class Circle:
    centre: Point
    radius: float
    fill: str
    stroke: str | None = None


@dataclass(frozen=True)
class Text:
    """A label on the page.

    It is monospaced, so that its width is known without the font. `at` is level with its middle.
    """

    at: Point
    text: str
    size: float
    colour: str = INK
    anchor: Literal["start", "middle"] = "middle"
    bold: bool = False

    @property
    def bounds(self) -> tuple[float, float, float, float]:
        x, y = self.at
        width = text_width(self.text, self.size)
        left = x if self.anchor == "start" else x - width / 2
        return left, y - self.size / 2, left + width, y + self.size / 2


@dataclass(frozen=True)
class Picture:
    """A square of pixels from a data URI, with its top left corner `at`. Only SVG shows it."""

    at: Point
    side: float
    uri: str


@dataclass
class Scene:
    """Shapes in drawing order, so later ones cover earlier ones. An inner scene is paired with its top left corner."""

    width: float
    height: float
    shapes: list["Path | Circle | Text | Picture | tuple[Point, Scene]"] = field(default_factory=list)
    title: str = ""

    def scaled(self, factor: float) -> "Scene":
        return Scene(factor * self.width, factor * self.height, list(self.flat(factor=factor)))

    def flat(self, origin: Point = (0, 0), factor: float = 1) -> Iterator[Path | Circle | Text | Picture]:
        """Every shape, in the outermost scene's coordinates."""

        def moved(point: Point) -> Point:
            return origin[0] + factor * point[0], origin[1] + factor * point[1]

        for shape in self.shapes:
            match shape:
                case Path():
                    segments = tuple(tuple(map(moved, segment)) for segment in shape.segments)
                    yield replace(shape, start=moved(shape.start), segments=segments, width=factor * shape.width)
                case Circle():
                    yield replace(shape, centre=moved(shape.centre), radius=factor * shape.radius)
                case Text():
                    yield replace(shape, at=moved(shape.at), size=factor * shape.size)
                case Picture():
                    yield replace(shape, at=moved(shape.at), side=factor * shape.side)
                case (corner, inner):
                    yield from inner.flat(moved(corner), factor)


def number(value: float) -> str:
    return f"{value:.2f}".rstrip("0").rstrip(".")


def text_width(text: str, size: float) -> float:
    return size * sum(1.05 if unicodedata.east_asian_width(character) in "WF" else 0.61 for character in text)


def polygon(corners: Iterable[Point], fill: str | None, stroke: str | None = INK, dashed: bool = False) -> Path:
    start, *rest = corners
    return Path(start, tuple((corner,) for corner in rest), stroke, fill, dashed=dashed, closed=True)


def rounded(
    left: float, top: float, right: float, bottom: float, radius: float, fill: str | None, stroke: str | None
) -> Path:
    """A rectangle with rounded corners."""
    r = radius
    pull = 0.45 * radius  # From a corner to its curve's control points.
    segments = (
        ((right - r, top),), ((right - pull, top), (right, top + pull), (right, top + r)),
        ((right, bottom - r),), ((right, bottom - pull), (right - pull, bottom), (right - r, bottom)),
        ((left + r, bottom),), ((left + pull, bottom), (left, bottom - pull), (left, bottom - r)),
        ((left, top + r),), ((left, top + pull), (left + pull, top), (left + r, top)),
    )  # fmt: skip
    return Path((left + r, top), segments, stroke, fill, closed=True)
