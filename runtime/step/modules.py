"""Makes the module of each learner and process."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor, nn

from lossloom.compiler import limits
from lossloom.compiler.diagnostics import LossloomError, noting, unknown, user_error
from lossloom.compiler.graph.diagram import Box, Kind, Spec
from lossloom.compiler.graph.program import follows
from lossloom.compiler.schedule.ir import Weights
from lossloom.compiler.words import ARCHITECTURES, PROCESSES, Architecture, default_architecture, is_plugin
from lossloom.runtime.nets.averages import moving_copy
from lossloom.runtime.nets.holder import Function, parameter_sets
from lossloom.runtime.step.words import implementation, ports
from lossloom.runtime.text.format_1 import pretrained_in_format_1
from lossloom.runtime.user_code import loading


def adopt(name: str, given: object, boxes: Mapping[str, Box]) -> nn.Module:
    """The caller's own module or function for a box."""
    if name not in boxes:
        raise unknown("learner or process", name, boxes)
    if isinstance(given, nn.Module):
        return given
    if callable(given) and not isinstance(given, type) and boxes[name].kind is Kind.PROCESS:
        return Function(given)
    given_kind = f"the class {given.__name__}" if isinstance(given, type) else f"a {type(given).__name__}"
    raise user_error("bad-module", f"`{name}` needs an instance of torch.nn.Module, not {given_kind}", boxes[name].span)


def make_module(box: Box, modules: Mapping[str, nn.Module], is_format_1: bool = False) -> nn.Module:
    """`modules` has the learner that it follows, if it is a moving copy.

    For a run that `is_format_1`, a pretrained model is called as it was when that run trained it.
    """
    for wire in box.dom + box.cod:
        if not wire.concrete:
            hint = f"give it a shape, as in `type {wire} = real[32]`"
            raise user_error("abstract", f"`{wire}` is abstract, so `{box.name}` can't be built", box.span, hint)
    if learner := follows(box):
        if learner.name not in modules:
            raise LossloomError()
        with loading.user_code(f"copying `{learner.name}`", box.span):
            return moving_copy(modules[learner.name])
    if not isinstance(spec := box.spec, Spec):
        if box.kind is Kind.PROCESS:
            hint = 'write `= python("file.py:name")` after it, or pass it to `build` in `learners=`'
            raise user_error("abstract", f"the process `{box.name}` has no implementation", box.span, hint)
        with noting(box.span, "it is declared here"):
            spec = default_architecture(box.dom, box.cod)
    if spec.name == "python":
        return _from_python(box, spec)
    with noting(spec.span or box.span, "it is declared here"):
        return _from_word(box, spec, is_format_1)


def _from_word(box: Box, spec: Spec, is_format_1: bool) -> nn.Module:
    word = (PROCESSES if box.kind is Kind.PROCESS else ARCHITECTURES)[spec.name]
    make = implementation(spec.name, word, None)
    if spec.name == "pretrained":
        make = pretrained_in_format_1 if is_format_1 else partial(make, is_fixed=box.kind is Kind.PROCESS)
    build = partial(make, ports(box.dom), ports(box.cod), **spec.options)
    with loading.user_code(f"building `{box.name}`", None):
        if isinstance(word, Architecture) and word.counts_parameters:
            _require_few_parameters(box, build)
        module = build()
    if not isinstance(module, nn.Module):
        raise user_error("bad-plugin", f"`{spec.name}` built a {type(module).__name__}, not a torch.nn.Module")
    if is_plugin(spec.name):
        vars(module)["takes_flat_records"] = True
        return module
    return module.requires_grad_(box.kind is Kind.LEARNER)


def _require_few_parameters(box: Box, build: Callable[[], nn.Module]) -> None:
    with torch.device("meta"):
        count = sum(parameter.numel() for parameter in build().parameters())
    if count > limits.PARAMETERS:
        message = f"`{box.name}` would have {count:,} parameters, past the limit of {limits.PARAMETERS:,}"
        raise user_error("limit", message, hint="use narrower layers, or a module of your own")


def _from_python(box: Box, spec: Spec) -> nn.Module:
    target, options = loading.load(spec)
    if isinstance(target, nn.Module) or not callable(target):
        if options:
            raise user_error("bad-module", "this object is already made, so it takes no options", spec.span)
    elif box.kind is Kind.PROCESS and not isinstance(target, type) and loading.accepts(target, len(box.dom), options):
        target = partial(target, **options)
    else:
        with loading.user_code(f"building `{box.name}`", spec.span):
            target = target(**options)
    return adopt(box.name, target, {box.name: box})


def weight_sets(modules: Mapping[str, nn.Module]) -> tuple[dict[str, Weights], dict[str, list[Tensor]]]:
    """The names of each module's sets of parameters, and the tensors in each set."""
    tensors = parameter_sets(modules)
    # A box with no parameters at all keeps a name, since it may still have dropout or buffers to train.
    has_parameters = {name for name, module in modules.items() if next(module.parameters(), None) is not None}
    names = {name: frozenset([] if name in has_parameters else [name]) for name in modules}
    for shared in tensors:
        names |= {name: names[name] | {shared} for name in shared.split("+")}
    return names, tensors
