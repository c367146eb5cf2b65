"""Checks an `ema` process."""

from dataclasses import replace

from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.elaborate.arguments import fillers
from lossloom.compiler.elaborate.scope import Scope
from lossloom.compiler.elaborate.values import spec
from lossloom.compiler.graph.diagram import Box, Diagram, Kind, Spec, named
from lossloom.compiler.graph.substitute import fill
from lossloom.compiler.syntax import tree
from lossloom.compiler.words import PROCESSES


def moving_copy(box: Box, call: tree.Call, scope: Scope) -> Box:
    """Builds an `ema` process: the diagram that it follows, with each learner `f` replaced by a process `name.f`."""
    if not call.arguments:
        raise user_error(
            "arity", "`ema` needs the diagram to follow", call.span, "write `ema(enc ; head, decay = 0.99)`"
        )
    options = spec(replace(call, arguments=call.arguments[1:]), PROCESSES, "process provider", scope).options
    diagram = fillers([(box, call.arguments[0])], scope)[box.key]
    followers = {
        key: Diagram.of(
            replace(
                learner,
                kind=Kind.PROCESS,
                name=f"{box.name}.{learner.name}",
                spec=Spec("ema", {**options, "of": learner}, call.span),
            )
        )
        for key, learner in diagram.mentions.items()
        if learner.kind is Kind.LEARNER
    }
    if not followers:
        raise user_error("bad-value", "`ema` follows learners, and this diagram has none", call.arguments[0].span)
    return named(box.name, fill(diagram, followers), box.span)
