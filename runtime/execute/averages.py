"""Finds and makes the `ema` processes among a task's boxes."""

from collections.abc import Mapping

from torch import nn

from lossloom.compiler.graph.diagram import Box, Recipe
from lossloom.compiler.graph.program import follows
from lossloom.runtime.execute.modules import make_module
from lossloom.runtime.execute.user_python import user_code
from lossloom.runtime.nets.averages import moving_copy


def followed_learners(boxes: Mapping[str, Box]) -> dict[str, tuple[str, float]]:
    """For each `ema`, its learner's name and its decay."""
    return {
        name: (learner.name, box.recipe.options["decay"])
        for name, box in boxes.items()
        if (learner := follows(box)) and isinstance(box.recipe, Recipe)
    }


def make_module_or_copy(box: Box, made: Mapping[str, nn.Module]) -> nn.Module:
    """`made` has the learner that it follows, if it is a moving copy."""
    if (learner := follows(box)) and learner.name in made:
        with user_code(f"copying `{learner.name}`", box.span):
            return moving_copy(made[learner.name])
    return make_module(box, made)
