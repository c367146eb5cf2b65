"""Prepares for `gradient(y, x)`: autograd must follow `x` to `y`, even where nothing is being trained."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.schedule.ir import Op, Phase, Role, cone


def mark_differentiated(phases: Sequence[Phase], fresh_slots: Iterator[int]) -> list[Phase]:
    """Makes the `x` of each `gradient(y, x)` require grad, and marks the operations between them `differentiated`."""
    ops = [op for phase in phases for op in phase.ops]
    gradients = [op for op in ops if (op.role, op.name) == (Role.APPLY, "gradient")]
    if not gradients:
        return list(phases)
    x_slots = dict.fromkeys(op.inputs[1] for op in gradients)
    requiring_grad = {slot: next(fresh_slots) for slot in x_slots}
    marked = {op.outputs for op in gradients}
    for gradient in gradients:
        y, x = gradient.inputs[:2]
        depends_on_x = {x}
        for op in cone(ops, [y]):
            if not depends_on_x.isdisjoint(op.inputs):
                depends_on_x.update(op.outputs)
                marked.add(op.outputs)
        if y not in depends_on_x:
            hint = "name the wire with `let`, and compute the first input from that name"
            message = "the first input of `gradient` doesn't depend on its second"
            raise user_error("bad-value", message, gradient.span, hint)

    def rewritten(op: Op) -> Iterator[Op]:
        inputs = tuple(requiring_grad.get(slot, slot) for slot in op.inputs)
        yield replace(op, inputs=inputs, differentiated=op.outputs in marked)
        for slot in op.outputs:
            if slot in requiring_grad:
                yield Op(Role.APPLY, "differentiable", (slot,), (requiring_grad[slot],), differentiated=True)

    return [replace(phase, ops=tuple(new for op in phase.ops for new in rewritten(op))) for phase in phases]
