"""The report's charts, each as a PNG in a data URI."""

import base64
import io
import warnings
from collections.abc import Sequence

import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter
from PIL import Image
from torch import Tensor

from lossloom.compiler.draw.figure import short
from lossloom.compiler.types import Type
from lossloom.runtime.types import runtime_type

_BLUE, _ORANGE = "#0072b2", "#c44e00"
_DPI = 160
_MAX_LABELS = 20
_COLOUR_NAMES = ("red", "green", "blue", "orange", "purple", "brown", "pink", "gray", "cyan")


def data_uri(picture: Image.Image | Figure) -> str:
    buffer = io.BytesIO()
    if isinstance(picture, Figure):
        with warnings.catch_warnings(action="ignore"):  # A label's script may be missing from the font.
            picture.savefig(buffer, format="png", dpi=_DPI, metadata={"Software": None})
    else:
        picture.save(buffer, "png")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def curve(steps: Sequence[int], values: Sequence[float], held_out: float | None) -> str:
    """A training curve, with a dot for the held-out value at its end."""
    figure = Figure((3.0, 1.6))
    axes = figure.add_axes((0.17, 0.15, 0.77, 0.8))
    axes.plot(steps, values, color=_BLUE, linewidth=1.1, marker="." if len(steps) < 20 else None)
    plotted = list(values)
    if held_out is not None:
        plotted.append(held_out)
        axes.plot(steps[-1:], [held_out], "o", color=_ORANGE, markersize=4.5, clip_on=False)
    if min(plotted) > 0 and max(plotted) > 30 * min(plotted):
        axes.set_yscale("log")
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.4g}"))
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.tick_params(labelsize=7, length=2, color="#999999")
    axes.tick_params(which="minor", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    return data_uri(figure)


def principal_plane(codes: Tensor) -> tuple[Tensor, float]:
    """The rows on their first two principal axes, and the share of the variance that those hold."""
    centred = codes.flatten(1).double().nan_to_num(0, 0, 0)
    centred = centred - centred.mean(0)
    left_vectors, singular_values, _ = torch.linalg.svd(centred, full_matrices=False)
    variance = singular_values.square()
    explained = float(variance[:2].sum() / variance.sum()) if variance.any() else 1.0
    return left_vectors[:, :2] * singular_values[:2], explained


def label_names(wire: Type) -> list[str]:
    return list(wire.labels) or [str(number) for number in range(runtime_type(wire).label_count)]


def scatter(points: Tensor, labels: Tensor | None = None, wire: Type | None = None) -> str:
    """A scatter plot of 2-D points, coloured by `labels`, whose type is `wire`."""
    figure = Figure((4.3, 3.1))
    axes = figure.add_axes((0.01, 0.01, 0.72 if wire else 0.98, 0.98), xticks=[], yticks=[])
    axes.spines[:].set_color("#dcdcdc")
    if labels is None or wire is None:
        axes.scatter(points[:, 0], points[:, 1], s=5, color=_BLUE, alpha=0.6, linewidths=0)
        return data_uri(figure)
    names, numbers = label_names(wire), runtime_type(wire).label_numbers(labels)
    palette = colormaps["tab10" if len(names) <= 10 else "tab20"]
    are_colours = all(name in _COLOUR_NAMES for name in names)
    colours = [f"tab:{name}" if are_colours else palette(number % palette.N) for number, name in enumerate(names)]
    axes.scatter(
        points[:, 0], points[:, 1], s=5, c=[colours[number] for number in numbers.tolist()], alpha=0.75, linewidths=0
    )
    if len(names) <= _MAX_LABELS:
        handles = [axes.scatter([], [], s=18, color=colour) for colour in colours]
        # The names are set afterwards, since matplotlib reads `$` as maths and hides a label that starts with `_`.
        legend = figure.legend(
            handles,
            ["."] * len(names),
            loc="center left",
            bbox_to_anchor=(0.72, 0.5),
            frameon=False,
            fontsize=7,
            labelspacing=0.3,
        )
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set(text=short(name), parse_math=False)
    return data_uri(figure)
