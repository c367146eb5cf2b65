"""Draws tasks and diagrams as string diagrams: SVG, TikZ or DOT."""

from lossloom.compiler.draw.page import compose
from lossloom.compiler.draw.palette import Palette
from lossloom.compiler.draw.sheet import sheet_of
from lossloom.compiler.draw.svg import svg
from lossloom.compiler.graph.diagram import Diagram
from lossloom.compiler.graph.task import Task

__all__ = ["to_svg"]


def to_svg(subject: Task | Diagram) -> str:
    sheet = sheet_of(subject)
    return svg(compose(sheet, Palette(sheet.types)))
