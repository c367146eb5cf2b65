"""Finds the `ema` processes among a task's boxes."""

from collections.abc import Mapping

from lossloom.compiler.graph.diagram import Box, Spec
from lossloom.compiler.graph.program import follows


def followed_learners(boxes: Mapping[str, Box]) -> dict[str, tuple[str, float]]:
    """For each `ema`, its learner's name and its decay."""
    return {
        name: (learner.name, box.spec.options["decay"])
        for name, box in boxes.items()
        if (learner := follows(box)) and isinstance(box.spec, Spec)
    }
