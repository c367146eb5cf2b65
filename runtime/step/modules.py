"""Makes the module of each learner and process."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from lossloom.compiler import limits
from lossloom.compiler.diagnostics import LossloomError, fault, noting, unknown
from lossloom.compiler.graph.diagram import Box, Kind, Spec
from lossloom.compiler.graph.program import follows
from lossloom.compiler.schedule.ir import Weights
from lossloom.compiler.types import Type
from lossloom.compiler.words.providers import default_architecture
from lossloom.runtime.data.images.shapes import outline
from lossloom.runtime.nets.averages import moving_copy
from lossloom.runtime.nets.grid import GridWord
from lossloom.runtime.nets.holder import Function, parameter_sets
from lossloom.runtime.nets.images import Augment, Resize, Warp
from lossloom.runtime.nets.layers import Port
from lossloom.runtime.nets.networks import ARCHITECTURES
from lossloom.runtime.text.format_1 import pretrained_in_format_1
from lossloom.runtime.text.networks import lexicon, sequence
from lossloom.runtime.text.pretrained import pretrained
from lossloom.runtime.user_code import loading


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


def make_module(box: Box, made: Mapping[str, nn.Module], is_format_1: bool = False) -> nn.Module:
    """`made` has the learner that it follows, if it is a moving copy.

    For a run that `is_format_1`, a pretrained model is called as it was when that run trained it.
    """
    for wire in box.dom + box.cod:
        if not wire.concrete:
            hint = f"give it a shape, as in `type {wire} = real[32]`"
            raise fault("abstract", f"`{wire}` is abstract, so `{box.name}` can't be built", box.span, hint)
    if learner := follows(box):
        if learner.name not in made:
            raise LossloomError()
        with loading.user_code(f"copying `{learner.name}`", box.span):
            return moving_copy(made[learner.name])
    if not isinstance(spec := box.spec, Spec):
        if box.kind is Kind.PROCESS:
            hint = 'write `= python("file.py:name")` after it, or pass it to `build` in `learners=`'
            raise fault("abstract", f"the process `{box.name}` has no implementation", box.span, hint)
        with noting(box.span, "it is declared here"):
            spec = default_architecture(box.dom, box.cod)
    if spec.name == "python":
        return _from_python(box, spec)
    with noting(spec.span or box.span, "it is declared here"):
        if spec.name in PROCESSES:
            return PROCESSES[spec.name](box.cod[0], **spec.options)
        if spec.name in LANGUAGE_AND_PRETRAINED:
            make = LANGUAGE_AND_PRETRAINED[spec.name]
            if make is pretrained:
                make = pretrained_in_format_1 if is_format_1 else partial(make, is_fixed=box.kind is Kind.PROCESS)
            with loading.user_code(f"building `{box.name}`", spec.span):
                module = make(*ports_of(box), **spec.options)
            return module.requires_grad_(box.kind is Kind.LEARNER)
    return _built_in(box, spec)


def ports_of(box: Box) -> list[list[Port]]:
    return [
        [Port(wire.shape, wire.kind == "image", wire.tokenizer, wire.discrete, wire.labels) for wire in side]
        for side in (box.dom, box.cod)
    ]


def _grid_word(gives: Type, word: str, dir: Path | None) -> nn.Module:
    return GridWord(word, outline(word.removeprefix("to_"), dir) if word.startswith("to_") else None)


PROCESSES: Mapping[str, Callable[..., nn.Module]] = {
    "augment": lambda gives, **options: Augment(**options),
    "warp": lambda gives, **options: Warp(**options),
    "resize": lambda gives: Resize(gives.shape[1:]),
    "grid": _grid_word,
}
LANGUAGE_AND_PRETRAINED: Mapping[str, Callable[..., nn.Module]] = {
    "sequence": sequence,
    "lexicon": lexicon,
    "pretrained": pretrained,
}


def _built_in(box: Box, spec: Spec) -> nn.Module:
    make = partial(ARCHITECTURES[spec.name], *ports_of(box), **spec.options)
    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in make().parameters())
    if count > limits.PARAMETERS:
        message = f"`{box.name}` would have {count:,} parameters, past the limit of {limits.PARAMETERS:,}"
        raise fault("limit", message, spec.span or box.span, "use narrower layers, or a module of your own")
    with loading.user_code(f"building `{box.name}`", box.span):
        return make()


def _from_python(box: Box, spec: Spec) -> nn.Module:
    found, options = loading.load(spec)
    if isinstance(found, nn.Module) or not callable(found):
        if options:
            raise fault("bad-module", "this object is already made, so it takes no options", spec.span)
    elif box.kind is Kind.PROCESS and not isinstance(found, type) and loading.accepts(found, len(box.dom), options):
        found = partial(found, **options)
    else:
        with loading.user_code(f"building `{box.name}`", spec.span):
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
