"""Prepares for `gradient(y, x)`: autograd must follow `x` to `y`, even where nothing is being trained."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.schedule.ir import Op, Phase, Role, cone


def differentiated(phases: Sequence[Phase], fresh: Iterator[int]) -> list[Phase]:
    """Makes each such `x` ask for a gradient, and marks every operation from there to its `gradient`."""
    ops = [op for phase in phases for op in phase.ops]
    gradients = [op for op in ops if (op.role, op.name) == (Role.APPLY, "gradient")]
    if not gradients:
        return list(phases)
    leaves = {slot: next(fresh) for slot in dict.fromkeys(op.inputs[1] for op in gradients)}
    marked = {op.outputs for op in gradients}
    for gradient in gradients:
        following = {gradient.inputs[1]}
        for op in cone(ops, gradient.inputs[:1]):
            if not following.isdisjoint(op.inputs):
                following.update(op.outputs)
                marked.add(op.outputs)
        if gradient.inputs[0] not in following:
            hint = "name the wire with `let`, and compute the first input from that name"
            raise user_error(
                "bad-value", "the first input of `gradient` doesn't depend on its second", gradient.span, hint
            )

    def rewritten(op: Op) -> Iterator[Op]:
        inputs = tuple(leaves.get(slot, slot) for slot in op.inputs)
        yield replace(op, inputs=inputs, differentiated=op.outputs in marked)
        for slot in (slot for slot in op.outputs if slot in leaves):
            yield Op(Role.APPLY, "differentiable", (slot,), (leaves[slot],), differentiated=True)

    return [replace(phase, ops=tuple(new for op in phase.ops for new in rewritten(op))) for phase in phases]
