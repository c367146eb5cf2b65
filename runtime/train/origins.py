"""Traces a value or a gradient that is not finite back to the operation that made it."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor
from torch.autograd.graph import Node

from lossloom.compiler.schedule.emit import mixes_samples
from lossloom.compiler.schedule.ir import Op, Role
from lossloom.runtime.step.routing import Route, backpropagate
from lossloom.runtime.train.rerun import Rerun, leaves_among

Gradients = Sequence[Tensor | None]


def is_finite(value: object) -> bool:
    if not isinstance(value, Tensor):
        return True
    return bool((value.coalesce().values() if value.is_sparse else value).isfinite().all())


def origin_of_value(rerun: Rerun, slot: int) -> tuple[Op, int]:
    """The first operation behind `slot` whose output is not finite, and that output. A masked NaN is not followed."""
    producers = {output: op for op in rerun.compiled.schedule.ops for output in op.outputs}
    values = rerun.values
    rows = _bad_rows(values[slot])
    while True:
        op = producers[slot]
        bad = {source: _bad_rows(values[source]) for source in op.inputs if not is_finite(values[source])}
        in_those_rows = {source: bad_rows & rows for source, bad_rows in bad.items() if bad_rows.shape == rows.shape}
        suspects = {source: shared for source, shared in in_those_rows.items() if shared.any()}
        if not suspects and (_may_mix_rows(op) or not in_those_rows):
            suspects = bad
        if not suspects:
            return op, slot
        slot, rows = next(iter(suspects.items()))


def _bad_rows(value: Tensor) -> Tensor:
    bad = ~value.isfinite()
    return bad.reshape(len(bad), -1).any(1) if bad.dim() else bad


def _may_mix_rows(op: Op) -> bool:
    return op.role is Role.CALL or mixes_samples(op.name)


class GradientTracer:
    """Watches every node of a rerun's autograd graph, inside modules too."""

    def __init__(self, rerun: Rerun) -> None:
        self._owners = rerun.nodes_by_op()
        # The nodes that were given finite gradients and made others, and where each node sent such gradients.
        self._origins: list[Node] = []
        self._spoiled: dict[Node, list[Node]] = {}
        for node in self._owners:
            node.register_hook(partial(self._note, node))

    def gradients(self, loss: Tensor, weights: Sequence[Tensor]) -> Gradients:
        self._origins, self._spoiled = [], {}
        return list(backpropagate([Route(loss, weights)]).values())

    def origin(self) -> tuple[Op, Node] | None:
        """Where the last `gradients` stopped being finite."""
        return next(((self._owners[node], node) for node in self._origins if self._spoils_a_weight(node)), None)

    def _note(self, node: Node, outgoing: Gradients, incoming: Gradients) -> None:
        edges = zip(node.next_functions, outgoing, strict=False)
        if spoiled := [earlier for (earlier, _), gradient in edges if earlier and not is_finite(gradient)]:
            self._spoiled[node] = spoiled
            if all(map(is_finite, incoming)):
                self._origins.append(node)

    def _spoils_a_weight(self, origin: Node) -> bool:
        """Whether its gradient gets as far as a parameter. A `relu` or a mask may yet stop it."""
        stack, seen = [origin], set[Node]()
        while stack:
            node = stack.pop()
            if node not in seen:
                seen.add(node)
                stack += self._spoiled.get(node, ())
        return bool(leaves_among(seen))
