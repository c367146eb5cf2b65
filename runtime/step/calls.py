"""Adds to a box's call what an export has no use for: traces, text, mixed precision and located errors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lossloom.compiler.diagnostics import Diagnostic, counted, user_error, warn
from lossloom.compiler.graph.diagram import Box
from lossloom.compiler.schedule.ir import Op
from lossloom.compiler.types import Type
from lossloom.runtime.nets.holder import Function
from lossloom.runtime.nets.images import Augment
from lossloom.runtime.nets.records import on_fields
from lossloom.runtime.step.batches import Placement, layouts_of
from lossloom.runtime.step.box_call import BoxCall
from lossloom.runtime.step.known import MODAL_LAYERS
from lossloom.runtime.step.lowering import lower
from lossloom.runtime.step.tracing import Trace
from lossloom.runtime.text.tokenizers import tokenizer_named
from lossloom.runtime.text.wires import Writer
from lossloom.runtime.tune.tape import as_one_operation
from lossloom.runtime.user_code.loading import failure

Wires = tuple[Tensor, ...]
# The node that autograd leaves for each activation, which lossloom applies to a module's logits itself.
_ACTIVATION_NODES = {"softmax": "SoftmaxBackward0", "sigmoid": "SigmoidBackward0"}


def needs_fields(box: Box, module: nn.Module) -> bool:
    """Whether it has a record wire, and is the user's. The built-in networks take a record as one flat row."""
    is_built_in = type(module).__module__.startswith("lossloom.") and not isinstance(module, Function)
    takes_flat_records = is_built_in or vars(module).get("takes_flat_records")
    return not takes_flat_records and any(wire.fields for wire in box.dom + box.cod)


class Call(BoxCall):
    """A box's call in a step. In "bf16" the module runs under autocast, and its results come back in full precision."""

    def __init__(
        self, op: Op, module: nn.Module, trace: Trace | None, passes: frozenset[str], place: Placement, precision: str
    ) -> None:
        assert op.box
        self._box = box = op.box
        self._unchecked_logits = {position for position, wire in enumerate(box.cod) if wire.discrete}
        self._place, self._autocasts = place, precision == "bf16"
        self._input_count = len(box.dom) + 1 if isinstance(module, Augment) else len(box.dom)
        function: Callable[..., Any] = module
        if needs_fields(box, module):
            function = on_fields(module, layouts_of(box.dom), layouts_of(box.cod))
        self._text_lengths = {position: wire.size for position, wire in enumerate(box.cod) if wire.tokenizer}
        if self._text_lengths:
            forced = dict(op.params).get("forced")
            tokenizer = tokenizer_named(box.cod[min(self._text_lengths)].tokenizer)
            function = Writer(module, function, self._text_lengths, forced, tokenizer)
            if forced is not None:
                self._input_count += 1
        self._lowered = lower(module, trace, len(box.dom), passes) if trace else None
        # A trace has already taken the branches of evaluation mode, so only its layers can still ask for the mode.
        asks_for_mode = trace is None or any(isinstance(layer, MODAL_LAYERS) for layer in module.modules())
        super().__init__(box.name, module, [wire.shape for wire in box.cod], op.evaluating and asks_for_mode, function)

    def outputs(self, *inputs: Any) -> Wires:
        if self._lowered or torch.is_grad_enabled():
            return super().outputs(*inputs)
        # A tape can't see into a module that has no trace, so it keeps the call itself.
        return as_one_operation(partial(BoxCall.outputs, self), self._blanks, *inputs)

    def forward(self, wires: Wires) -> Any:
        wires = wires[: self._input_count]
        forward = self._lowered or super().forward
        try:
            if not self._autocasts:
                return forward(wires)
            with torch.autocast(self._place.device.type, torch.bfloat16):
                return forward(wires)
        except Exception as error:
            shapes = ", ".join(str(list(wire.shape)) for wire in wires) or "no inputs"
            raise failure(error, f"calling `{self.name}` on {shapes}", self._box.span) from error

    def fitted(self, output: Tensor, position: int, rows: int | None) -> Tensor:
        if position in self._unchecked_logits and output.grad_fn is not None:
            self._unchecked_logits.remove(position)
            self._warn_of_probabilities(output.grad_fn.name(), self._box.cod[position])
        if self._autocasts and output.is_floating_point():
            output = output.to(self._place.dtype)
        return output if position in self._text_lengths else super().fitted(output, position, rows)

    def _warn_of_probabilities(self, last_node: str, wire: Type) -> None:
        activation = wire.kind.activation
        if last_node == _ACTIVATION_NODES.get(activation):
            message = f"`{self.name}` ends in a {activation}, but `{wire}` takes logits, so it is applied twice"
            warn([Diagnostic("not-logits", message, self._box.span, f"return the values before the {activation}")])

    def error(self, returned: str, position: int | None = None, how: str = "") -> Exception:
        box = self._box
        message = f"`{box.name}` is declared `{box.signature}`, but it returned {returned}"
        if position is None:
            return user_error("bad-output", message, box.span, f"return {counted(len(box.cod), 'tensor')}")
        wire = box.cod[position]
        return user_error("bad-output", f"{message} for `{wire}`", box.span, f"return {wire.kind.returned} {how}")

    def _blanks(self, *inputs: Any) -> Wires:
        """Zeros in the shapes of its outputs."""
        rows = 1
        if inputs:
            rows = len(inputs[0]) if self._box.dom else inputs[0]
        device, dtype = self._place
        return tuple(torch.zeros((), device=device, dtype=dtype).expand(rows, *shape) for shape in self.shapes)
