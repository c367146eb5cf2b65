"""Proofs as rows of string diagrams."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lossloom.compiler.draw.figure import Figure, figure_of, short
from lossloom.compiler.draw.sheet import Row, Sign
from lossloom.compiler.graph.diagram import Builder, Diagram, Kind, Wires
from lossloom.compiler.graph.mixture import mixture
from lossloom.compiler.reason.attempt import Checked
from lossloom.compiler.reason.proofs import Cases, Rule
from lossloom.compiler.reason.text import reason_text, rule_name


def proof_rows(name: str, checked: Checked) -> Iterator[Row]:
    """A row for each step, with the boxes that it replaces and those that it puts there marked."""
    title = f"{name}: {checked.goal.name}"
    for number, derived in enumerate(checked.proof.derived, 1):
        left, right = (figure_of(_mixed(side)) for side in (derived.fact.left, derived.fact.right))
        yield Row(
            f"{short(title)} ({number})",
            left,
            Sign(above=(reason_text(checked, derived),), below=("in distribution",)),
            right,
        )
    for number, lemma in enumerate(checked.proof.lemmas if isinstance(checked.goal, Rule) else (), 1):
        heading = f"{short(title)}, lemma {number}" if number < len(checked.proof.lemmas) else short(title)
        chain = lemma.chain
        if not lemma.steps:
            figure = _figure(chain, chain.outputs[0], set())
            yield Row(heading, figure, Sign(above=("the same diagram",)), figure)
        for step, before, after in zip(lemma.steps, chain.outputs, chain.outputs[1:], strict=False):
            old, new = (
                {node.outputs for node in chain.ancestors([_follow(chain, wire, step.path)])}
                for wire in (before, after)
            )
            yield Row(
                heading,
                _figure(chain, before, old - new),
                Sign(above=(rule_name(checked, step.rule),)),
                _figure(chain, after, new - old),
            )
            heading = ""


def _follow(chain: Diagram, wire: int, path: Sequence[int]) -> int:
    for port in path:
        wire = chain.producers[wire].inputs[port]
    return wire


def _with_random_boxes(diagram: Diagram, outputs: Wires) -> tuple[Diagram, dict[int, int]]:
    """The diagram as a user would write it, with no wires for samples, and the new number of each wire."""
    nodes = [node for node in diagram.ancestors(outputs) if not node.box.cod[0].kind.is_sample]
    read = {*outputs, *(wire for node in nodes for wire in node.inputs)}
    inputs = [wire for wire, wire_type in enumerate(diagram.dom) if not wire_type.kind.is_sample and wire in read]
    builder = Builder(tuple(diagram.dom[wire] for wire in inputs))
    moved = dict(zip(inputs, builder.inputs, strict=True))
    for node in sorted(nodes, key=lambda node: node.outputs):
        is_random = bool(node.box.dom) and node.box.dom[-1].kind.is_sample
        box = replace(node.box, dom=node.box.dom[:-1], random=True) if is_random else node.box
        new_outputs = builder.add(box, [moved[wire] for wire in node.inputs[: len(box.dom)]])
        moved.update(zip(node.outputs, new_outputs, strict=True))
    return builder.finish(moved[wire] for wire in outputs), moved


def _figure(chain: Diagram, wire: int, marked: set[Wires]) -> Figure:
    diagram, moved = _with_random_boxes(chain, (wire,))
    names = {moved[port]: f"x{port + 1}" for port in range(len(chain.dom)) if port in moved}
    primes = {}
    for node in chain.nodes:
        if node.outputs[0] not in moved or not node.inputs:
            continue
        sample = node.inputs[-1]
        if sample < len(chain.dom) and chain.dom[sample].kind.is_sample:
            primes[moved[node.outputs[0]]] = "'" * chain.dom[:sample].count(chain.dom[sample])
    changed = {moved[outputs[0]] for outputs in marked if outputs[0] in moved}
    figure = figure_of(diagram, names, primes)
    glyphs = []
    for glyph in figure.glyphs:
        drawn = None if glyph.node is None else diagram.nodes[glyph.node]
        is_marked = drawn is not None and drawn.outputs[0] in changed and drawn.box.role is not Kind.SOURCE
        glyphs.append(replace(glyph, marked=is_marked))
    return replace(figure, glyphs=tuple(glyphs))


def _mixed(cases: Cases) -> Diagram:
    return mixture(
        "mix", [_with_random_boxes(case, case.outputs)[0] for _, case in cases], [float(weight) for weight, _ in cases]
    )
