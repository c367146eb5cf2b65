"""Makes the module of each learner and process."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn

from lossloom.compiler import limits
from lossloom.compiler.diagnostics import fault, unknown
from lossloom.compiler.graph.diagram import Box, Kind, Recipe
from lossloom.compiler.schedule.ir import Weights
from lossloom.compiler.vocabulary.providers import default_architecture
from lossloom.runtime.execute import user_python
from lossloom.runtime.nets.holder import Function, parameter_sets
from lossloom.runtime.nets.layers import Port
from lossloom.runtime.nets.networks import ARCHITECTURES


def adopt(name: str, given: object, boxes: Mapping[str, Box]) -> nn.Module:
    """The caller's own module or function for a box."""
    if name not in boxes:
        raise unknown("learner or process", name, boxes)
    if isinstance(given, nn.Module):
        return given
    if callable(given) and not isinstance(given, type) and boxes[name].kind is Kind.PROCESS:
        return Function(given)
    found = f"the class {given.__name__}" if isinstance(given, type) else f"a {type(given).__name__}"
    raise fault("bad-module", f"`{name}` needs an instance of torch.nn.Module, not {found}", boxes[name].span)


def make_module(box: Box) -> nn.Module:
    for wire in box.dom + box.cod:
        if not wire.concrete:
            hint = f"give it a shape, as in `type {wire} = real[32]`"
            raise fault("abstract", f"`{wire}` is abstract, so `{box.name}` can't be built", box.span, hint)
    if isinstance(box.recipe, Recipe):
        return _from_python(box, box.recipe) if box.recipe.name == "python" else _built_in(box, box.recipe)
    if box.kind is Kind.PROCESS:
        hint = 'write `= python("file.py:name")` after it, or pass it to `build` in `learners=`'
        raise fault("abstract", f"the process `{box.name}` has no implementation", box.span, hint)
    return _built_in(box, default_architecture(box.dom, box.cod))


def _built_in(box: Box, recipe: Recipe) -> nn.Module:
    inputs, outputs = ([Port(wire.shape, wire.kind == "image") for wire in side] for side in (box.dom, box.cod))
    make = partial(ARCHITECTURES[recipe.name], inputs, outputs, **recipe.options)
    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in make().parameters())
    if count > limits.PARAMETERS:
        message = f"`{box.name}` would have {count:,} parameters, past the limit of {limits.PARAMETERS:,}"
        raise fault("limit", message, recipe.span or box.span, "use narrower layers, or a module of your own")
    with user_python.user_code(f"building `{box.name}`", box.span):
        return make()


def _from_python(box: Box, recipe: Recipe) -> nn.Module:
    found, options = user_python.load(recipe)
    if isinstance(found, nn.Module) or not callable(found):
        if options:
            raise fault("bad-module", "this object is already made, so it takes no options", recipe.span)
    elif box.kind is Kind.PROCESS and not isinstance(found, type) and user_python.accepts(found, len(box.dom), options):
        found = partial(found, **options)
    else:
        with user_python.user_code(f"building `{box.name}`", recipe.span):
            found = found(**options)
    return adopt(box.name, found, {box.name: box})


def weight_sets(modules: Mapping[str, nn.Module]) -> tuple[dict[str, Weights], dict[str, list[Tensor]]]:
    """The names of each module's sets of parameters, and the tensors in each set."""
    tensors = parameter_sets(modules)
    # A box with no parameters at all keeps a name, since it may still have dropout or buffers to train.
    names = {name: frozenset([name] * (next(module.parameters(), None) is None)) for name, module in modules.items()}
    for shared in tensors:
        names |= {name: names[name] | {shared} for name in shared.split("+")}
    return names, tensors
