"""Looks through a checked program for laws that can't do what they seem to say."""

from collections.abc import Iterator, Mapping
from functools import partial

from lossloom.compiler.diagnostics import Diagnostic, suppressing
from lossloom.compiler.elaborate.computed import ExpandedLaw, expanded_laws, word_of
from lossloom.compiler.elaborate.curvature import flat_derivatives
from lossloom.compiler.elaborate.sameness import laws_with_one_value
from lossloom.compiler.graph.diagram import Box, Diagram, Kind, Node, Selection, Spec, Wires
from lossloom.compiler.graph.program import Program, Stage
from lossloom.compiler.graph.reach import Reach, reach
from lossloom.compiler.graph.task import Task
from lossloom.compiler.types import REAL_KIND
from lossloom.compiler.words import ARCHITECTURES, default_architecture, passes_gradient, record_of


def law_warnings(program: Program) -> Iterator[Diagnostic]:
    """The warnings that hold whichever modules the learners are given."""
    for task in _own_tasks(program):
        yield from laws_with_one_value(task)
        if "sigmoid" in task.builtins:
            yield from _sigmoids_of_probabilities(task)
        if "cosine" in task.builtins:
            yield from _cosines_of_scalars(task)
    for stage in program.stages:
        if "infonce" in stage.task.builtins and stage.batch == stage.accumulate:
            yield from _infonce_without_negatives(stage)


def network_warnings(program: Program) -> Iterator[Diagnostic]:
    """The warnings that hold for the networks that the file declares, which a caller in Python may replace."""
    for task in _own_tasks(program):
        networks = _networks_ending_in_linear(task, with_defaults=program.stage_of(task) is not None)
        yield from flat_derivatives(task, partial(_is_piecewise_linear, networks))
        if "bce" in task.builtins:
            for expanded in expanded_laws(task):
                yield from _unbounded_probabilities(expanded, networks)
    yield from _learners_without_gradient(program)


def _own_tasks(program: Program) -> list[Task]:
    """The tasks that can run, and that the main file writes or trains."""
    tasks = (task for task in program.tasks.values() if not task.is_pattern)
    return [task for task in tasks if task.span.file == program.files[0] or program.stage_of(task)]


def _nodes_of(expanded: ExpandedLaw) -> list[Node]:
    """The nodes of a law's sides and of its divergence."""
    return [*expanded.nodes, *(expanded.law.divergence.nodes if expanded.law.divergence else ())]


def _sigmoids_of_probabilities(task: Task) -> Iterator[Diagnostic]:
    for expanded in expanded_laws(task):
        for node in expanded.nodes:
            if word_of(node) == "sigmoid" and node.box.dom[0].discrete:
                message = f"`{node.box.dom[0]}` already holds probabilities, so this is a second sigmoid"
                yield Diagnostic("not-logits", message, node.span, "leave it out")


def _cosines_of_scalars(task: Task) -> Iterator[Diagnostic]:
    for expanded in expanded_laws(task):
        if any(word_of(node) == "cosine" and node.box.dom[0].size == 1 for node in _nodes_of(expanded)):
            message = f"`cosine` in `{expanded.law.name}` compares single numbers, so it sees only their signs"
            yield Diagnostic("no-gradient", message, expanded.law.span, "use `mse` or `l1`")


def _infonce_without_negatives(stage: Stage) -> Iterator[Diagnostic]:
    if any(isinstance(box.spec, Selection) for box in stage.task.boxes(Kind.SOURCE).values()):
        return  # Such a source may have a batch size of its own.
    for expanded in expanded_laws(stage.task):
        if any(word_of(node) == "infonce" for node in _nodes_of(expanded)):
            message = f"`infonce` in `{expanded.law.name}` has no negatives in a batch of one, so it is always 0"
            yield Diagnostic("no-gradient", message, stage.span, "give the stage a larger `batch`")


def _networks_ending_in_linear(task: Task, with_defaults: bool) -> dict[str, Spec]:
    """The built-in networks that end in a linear layer. With no stage, a learner with no `=` may come from Python."""
    networks = {}
    for name, box in task.boxes(Kind.LEARNER).items():
        spec = box.spec
        if spec is None and with_defaults:
            with suppressing("misfit"):
                spec = default_architecture(box.dom, box.cod)
        gives_reals = all(wire.kind == REAL_KIND for wire in box.cod)
        if isinstance(spec, Spec) and ARCHITECTURES[spec.name].ends_in_linear_layer and gives_reals:
            networks[name] = spec
    return networks


def _is_piecewise_linear(networks: Mapping[str, Spec], box: Box) -> bool:
    if box.name not in networks:
        return False
    options = networks[box.name].options
    activation, norm = options.get("activation", "relu"), options.get("norm", "none")
    return activation in ("relu", "leaky_relu") and norm in ("auto", "none")


def _unbounded_probabilities(expanded: ExpandedLaw, networks: Mapping[str, Spec]) -> Iterator[Diagnostic]:
    """Warns of each `bce` that reads a network's unbounded output as a probability."""
    law = expanded.law
    bce_inputs = [wire for node in expanded.nodes if word_of(node) == "bce" for wire in node.inputs]
    if law.divergence:
        sides = expanded.left + expanded.right
        read = (wire for node in law.divergence.nodes if word_of(node) == "bce" for wire in node.inputs)
        bce_inputs += [sides[wire] for wire in read if wire < len(sides)]
    for box in _producers_up_to_offset(expanded.body, tuple(bce_inputs)):
        if box.kind is Kind.LEARNER and box.name in networks:
            message = f"`bce` in `{law.name}` needs probabilities, but `{box.name}` gives any real number"
            hint = f"let `{box.name}` give a `bit`, a `class` or an `image`, which stay within [0, 1]"
            yield Diagnostic("out-of-range", message, law.span, hint, ((box.span, f"`{box.name}` is declared here"),))


def _producers_up_to_offset(flat: Diagram, wires: Wires) -> Iterator[Box]:
    """The boxes whose results reach these wires with at most a constant added."""
    for wire in wires:
        node = flat.producers[wire]
        while word_of(node) in ("add", "subtract", "convert"):
            operands = [flat.producers[operand] for operand in node.inputs]
            varying = [operand for operand in operands if word_of(operand) != "constant"]
            if len(varying) != 1:
                break
            (node,) = varying
        yield node.box


def _learners_without_gradient(program: Program) -> Iterator[Diagnostic]:
    """The learners that keep their random weights, because every law reads them through `argmax` or `above`."""
    stages = program.stages
    hardens = any(record_of(box).hardens for stage in stages for box in stage.task.builtins.values())
    if not hardens or any(stage.load for stage in stages):
        return
    trained = {name for stage in stages for name in _trained(stage, reach(stage.task, passes_gradient))}
    for stage in stages:
        reach_if_differentiable = reach(stage.task, lambda box: passes_gradient(box) or record_of(box).hardens)
        for name in sorted(_trained(stage, reach_if_differentiable) - trained):
            box = stage.task.mentions[Kind.LEARNER, name]
            if not (box.provider and ARCHITECTURES[box.provider].pretrained):
                message = f"`{name}` gets no gradient in any stage, since `argmax` and `above` pass none"
                hint = f"use its result as it is, give it a law of its own, or write `freeze = [{name}]` on the stage"
                yield Diagnostic("no-gradient", message, box.span, hint)


def _trained(stage: Stage, reached: Mapping[str, Reach]) -> set[str]:
    """The learners that a stage updates, given the boxes that each law's gradient reaches."""
    names = set[str]()
    for law in stage.task.minimised:
        keys = reached[law.name].all if law.trains is None else reached[law.name].all & law.trains
        names.update(name for kind, name in keys if kind is Kind.LEARNER)
    return names - set(stage.freeze)
