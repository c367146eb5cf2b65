"""Checks a `source`: provided, abstract, derived, filtered or mixed."""

from collections.abc import Mapping
from dataclasses import replace

from lossloom.compiler.diagnostics import counted, unknown, user_error
from lossloom.compiler.elaborate.bindings import bind, relate
from lossloom.compiler.elaborate.expressions import ExpressionElaborator, is_box_word
from lossloom.compiler.elaborate.scope import Declared, Scope
from lossloom.compiler.elaborate.sketch import Sketch
from lossloom.compiler.elaborate.types import read_type, widths
from lossloom.compiler.elaborate.values import by_name, names_word, read_options, spec
from lossloom.compiler.graph.diagram import Box, Builder, Diagram, Kind, Selection, Wires, named
from lossloom.compiler.graph.mixture import mixture, unrolled
from lossloom.compiler.graph.substitute import expand
from lossloom.compiler.syntax import tree
from lossloom.compiler.syntax.tree import Expr, Name
from lossloom.compiler.types import KINDS, Types, show
from lossloom.compiler.words import SOURCES
from lossloom.compiler.words.boxes import WIRING
from lossloom.compiler.words.sources import MIX
from lossloom.compiler.words.training import SOURCE


def called_word(source: tree.Source) -> Name | None:
    """The head of `source s = word(...)`."""
    value = source.value
    return value.head if isinstance(value, tree.Call) and isinstance(value.head, Name) else None


def declare_source(source: tree.Source, scope: Scope) -> Declared:
    name, value = source.name, source.value
    word = called_word(source)
    cod = read_type(source.cod, scope) if source.cod else None
    groups = widths(source.cod, scope) if source.cod else ()
    size_options = [option for option in source.options if option.name.text in SOURCE.options]
    sizes = read_options(SOURCE, by_name(size_options, SOURCE.options, "source"), scope)
    other_options = tuple(option for option in source.options if option not in size_options)
    is_sized = any(sizes.values())
    if isinstance(value, tree.Call) and word and word.text == "mix":
        box = _mixed(replace(source, options=other_options), value, cod, scope)
        return Declared(_filtered(name, Diagram.of(box), len(box.cod), sizes) if is_sized else box, groups)
    by_name(other_options, SOURCE.options, "source")
    if value is not None and not (word and names_word(word, SOURCES, scope)):
        if word and not (scope.get(word.text) or word.text in {*WIRING, *KINDS} or is_box_word(word)):
            raise unknown("provider", word.text, [*SOURCES, "mix"], word.span)
        block = value if isinstance(value, tree.Block) else tree.Block((), value)
        body, width = _derived(source, block, cod, scope)
        is_base = is_sized or len(body.outputs) > width
        return Declared(_filtered(name, body, width, sizes) if is_base else named(name.text, body, name.span), groups)
    if not cod:
        hint = f"write it after the name: `source {name.text} : (Picture, Label)`"
        raise user_error("cannot-infer", f"`{name.text}` needs a type of at least one wire", name.span, hint)
    provider = spec(value, SOURCES, "provider", scope, (), cod) if isinstance(value, Expr) else None
    box = Box(Kind.SOURCE, name.text, (), cod, random=True, spec=provider, span=name.span)
    if is_sized:
        box = _filtered(name, Diagram.of(replace(box, name=f"all of {name.text}")), len(cod), sizes)
    return Declared(box, groups)


def _checked_outputs(elaborator: ExpressionElaborator, expr: Expr, cod: Types | None, source: tree.Source) -> Wires:
    """Adds `expr` to the sketch, and checks its wires against the source's declared type."""
    outputs, name = elaborator.feed(expr), source.name.text
    if not outputs or (cod is not None and len(cod) != len(outputs)):
        wanted = show(cod) if cod else "at least one wire"
        message = f"`{name}` must give {wanted}, but this gives {show(elaborator.sketch.types_of(outputs))}"
        raise user_error("arity", message, expr.span, "`id` passes a wire on, and `discard` drops one")
    for wire, declared in zip(outputs, cod or (), strict=False):
        elaborator.sketch.expect(
            wire, declared, f"`{name}` must give", expr.span, source.cod.span if source.cod else None
        )
    return outputs


def _derived(source: tree.Source, block: tree.Block, cod: Types | None, scope: Scope) -> tuple[Diagram, int]:
    """Builds a derived source's diagram, and counts the wires that the source gives.

    The diagram's outputs are those wires, then the left sides of the `where` conditions, then the right sides.
    """
    name = source.name
    elaborator = ExpressionElaborator(Sketch((), name.span), scope.inner())
    lefts: Wires = ()
    rights: Wires = ()
    for step in block.steps:
        if isinstance(step, tree.Bind):
            bind(elaborator, step)
        else:
            left, right = relate(elaborator, step)
            lefts, rights = lefts + left, rights + right
    outputs = _checked_outputs(elaborator, block.result, cod, source)
    return elaborator.sketch.finish(outputs + lefts + rights, name.span), len(outputs)


def _filtered(name: Name, body: Diagram, width: int, sizes: Mapping[str, int | None]) -> Box:
    """A source of the rows of `body` that pass its conditions. The first `width` outputs are the source's wires.

    Learners that compute those wires stay outside the filter, where gradient reaches them.
    """
    body = expand(body)
    outputs, compared = body.outputs[:width], body.outputs[width:]
    compared_draws = {node.outputs for node in body.ancestors(compared) if node.box.random}
    outside_nodes = []
    outside_wires: set[int] = set()
    for node in sorted(body.ancestors(outputs), key=lambda node: node.outputs):
        # A random call that a condition has looked at can't be made again.
        if (
            node.box.kind is Kind.LEARNER or outside_wires.intersection(node.inputs)
        ) and node.outputs not in compared_draws:
            outside_nodes.append(node)
            outside_wires.update(node.outputs)
    read = [*(wire for node in outside_nodes for wire in node.inputs), *outputs]
    kept = tuple(dict.fromkeys(wire for wire in read if wire not in outside_wires)) if outside_nodes else outputs
    selection = Selection(replace(body, outputs=kept + compared), len(compared) // 2, **sizes)
    cod = tuple(body.types[wire] for wire in kept)
    base = Box(Kind.SOURCE, name.text, (), cod, random=True, spec=selection, span=name.span)
    if not outside_nodes:
        return base
    builder = Builder(())
    new_wire = dict(zip(kept, builder.add(base, (), name.span), strict=True))
    for node in outside_nodes:
        results = builder.add(node.box, [new_wire[wire] for wire in node.inputs], node.span)
        new_wire.update(zip(node.outputs, results, strict=True))
    return named(name.text, builder.finish(new_wire[wire] for wire in outputs), name.span)


def _mixed(source: tree.Source, call: tree.Call, cod: Types | None, scope: Scope) -> Box:
    """Checks a `mix(...)`. One that names itself is unrolled to its `depth`."""
    name = source.name
    given = by_name([*call.options, *source.options], MIX.options, "`mix`")
    options = read_options(MIX, given, scope)
    if not call.arguments:
        raise user_error("arity", "`mix` needs the sources to mix", call.span)
    if cod is None and any(inner == name for part in call.arguments for inner, _ in tree.walk(part)):
        hint = f"write `source {name.text} : Type = mix(...)`"
        raise user_error("cannot-infer", f"`{name.text}` names itself, so it needs a type", name.span, hint)
    itself = Box(Kind.HOLE, name.text, (), cod or (), random=True, span=name.span)
    inner = scope.inner()
    inner.names[name.text] = Declared(itself)
    parts = []
    for part in call.arguments:
        elaborator = ExpressionElaborator(Sketch((), part.span), inner)
        parts.append(elaborator.sketch.finish(_checked_outputs(elaborator, part, cod, source), part.span))
        cod = parts[0].cod
    steps = [part for part in parts if itself.key in part.mentions]
    weights, depth = options["weights"], options["depth"]
    if not steps:
        if depth is not None:
            raise user_error(
                "bad-value", "`depth` is for a mixture that names itself", given["depth"].span, "remove it"
            )
        if weights is not None and (len(weights) != len(parts) or not any(weights)):
            message = f"a mixture of {counted(len(parts), 'source')} needs as many weights, not all zero"
            raise user_error("bad-value", message, given["weights"].span)
        return named(name.text, mixture(name.text, parts, weights), name.span)
    starts = [part for part in parts if itself.key not in part.mentions]
    if weights is not None or depth is None or not starts:
        message = f"`{name.text}` names itself, so it needs a `depth`, no `weights`, and a part that doesn't name it"
        raise user_error("bad-value", message, call.span, f"write `mix(start, {name.text} ; step) with depth = 5`")
    return named(name.text, unrolled(itself, starts, steps, depth), name.span)
