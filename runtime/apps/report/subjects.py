"""Finds what is worth showing in a task, from its graph alone."""

from collections.abc import Iterator
from dataclasses import dataclass

from lossloom.compiler.graph.diagram import Builder, Diagram, Kind, Node
from lossloom.compiler.graph.program import Program
from lossloom.compiler.graph.substitute import expand
from lossloom.compiler.graph.task import Task, trainable
from lossloom.compiler.types import Type
from lossloom.runtime.apps.report.images import is_picture
from lossloom.runtime.types import runtime_type


@dataclass(frozen=True)
class Subject:
    """A named diagram, whose outputs the report shows."""

    name: str
    diagram: Diagram


@dataclass(frozen=True)
class Manipulator(Subject):
    """An edit towards a target. `targets` draws the values to aim for."""

    targets: Diagram


def image_laws(task: Task) -> Iterator[Subject]:
    """A subject for each pair of images that a law compares. It outputs the left side, then the right."""
    for law in task.laws.values():
        diagram = task.bodies[law.path].diagram
        for left, right in zip(*task.sides(law), strict=False):
            if is_picture(diagram.types[left]):
                yield Subject(law.name, diagram.cone([left, right]))


def manipulators(task: Task) -> Iterator[Manipulator]:
    """Finds a task's edits. Each takes a target, and gives a held-out picture, record or sentence and its edit.

    A manipulator shows itself by a law like PutGet: a drawn value is read back from a picture that it helped to make.
    """
    seen = set()
    for law in task.laws.values():
        diagram = task.bodies[law.path].diagram
        left, right = task.sides(law)
        for model, target in (*zip(left, right, strict=False), *zip(right, left, strict=False)):
            wire = diagram.types[target]
            is_target = _is_draw(diagram.producers[target]) and (runtime_type(wire).is_one_label or wire.scalar)
            edit = _edit(diagram, model, target) if is_target else None
            if not edit:
                continue
            # The same edit may be written in several laws, with and without its `def`s.
            flat = expand(edit)
            if flat not in seen:
                seen.add(flat)
                yield Manipulator(law.name, edit, diagram.cone([target]))


def _is_editable(wire: Type) -> bool:
    return is_picture(wire) or runtime_type(wire).is_always_cells


def showcases(program: Program) -> Iterator[Subject]:
    """The file's own `def`s that take nothing and give several pictures, at least one through a learner."""
    for name, box in program.boxes.items():
        is_in_file = box.span is not None and box.span.file == program.files[0]
        gives_pictures = not box.dom and len(box.cod) > 1 and all(map(is_picture, box.cod))
        if is_in_file and gives_pictures and box.body and trainable(box.body.mentions):
            yield Subject(name, Diagram.of(box))


def _is_draw(node: Node) -> bool:
    return node.box.random and not node.inputs


def _edit(diagram: Diagram, reading: int, target: int) -> Diagram | None:
    """The first picture on the way to `reading` that is made from both `target` and a drawn picture."""
    targeted = {target}  # The wires that depend on the target.
    originals: dict[int, int] = {}  # For each wire, the drawn picture that it comes from.
    for node in sorted(diagram.ancestors([reading]), key=lambda node: node.outputs):
        original = next((originals[wire] for wire in node.inputs if wire in originals), None)
        if _is_draw(node):
            originals |= {wire: wire for wire in node.outputs if _is_editable(diagram.types[wire])}
        elif original is not None:
            originals |= dict.fromkeys(node.outputs, original)
        if not targeted.isdisjoint(node.inputs):
            targeted.update(node.outputs)
            for edited in node.outputs:
                if original is not None and diagram.types[edited] == diagram.types[original]:
                    return _with_input(diagram, target, [original, edited])
    return None


def _with_input(diagram: Diagram, cut: int, outputs: list[int]) -> Diagram:
    """The part of a diagram that computes `outputs`, with the wire `cut` turned into its input."""
    builder = Builder((diagram.types[cut],))
    moved = {cut: builder.inputs[0]}
    for node in sorted(diagram.ancestors(outputs), key=lambda node: node.outputs):
        outputs_of_node = builder.add(node.box, [moved[wire] for wire in node.inputs], node.span)
        moved = dict(zip(node.outputs, outputs_of_node, strict=True)) | moved
    opened = builder.finish(moved[wire] for wire in outputs)
    return opened.cone(opened.outputs)


def code_spaces(task: Task) -> Iterator[Subject]:
    """For each type of code, the first call that makes it from data. It gives the code, then any labels drawn."""
    seen = set()
    for body in task.bodies.values():
        flat = expand(body.diagram)
        for node in (node for node in flat.nodes if node.box.kind is Kind.LEARNER):
            for wire, code in zip(node.outputs, node.box.cod, strict=True):
                if code in seen or runtime_type(code).code_size < 2:
                    continue
                draws = [
                    producer for producer in flat.ancestors([wire]) if producer.box.kind in (Kind.SOURCE, Kind.FORALL)
                ]
                if draws and all(producer.box.kind is Kind.SOURCE for producer in draws):
                    seen.add(code)
                    labels = [label for label in draws[0].outputs if runtime_type(flat.types[label]).is_one_label]
                    yield Subject(node.box.name, flat.cone([wire, *labels[:3]]))
