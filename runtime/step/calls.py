"""Calls the module of a learner or a process, and checks what it returns."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from lossloom.compiler.diagnostics import LossloomError, counted, fault
from lossloom.compiler.graph.diagram import Box
from lossloom.compiler.schedule.ir import Op
from lossloom.compiler.types import Type
from lossloom.runtime.nets.holder import Function
from lossloom.runtime.nets.images import Augment
from lossloom.runtime.nets.records import on_fields
from lossloom.runtime.step.batches import Placement, layouts_of
from lossloom.runtime.step.known import MODAL_LAYERS
from lossloom.runtime.step.lowering import lower
from lossloom.runtime.step.tracing import Trace
from lossloom.runtime.text.tokenizers import tokenizer_named
from lossloom.runtime.text.wires import Writer
from lossloom.runtime.user_code.loading import failure

Wires = tuple[Tensor, ...]
_CONTENTS = {"class": "its logits", "bit": "its logit", "gaussian": "its means, then its log-variances"}


def needs_fields(box: Box, module: nn.Module) -> bool:
    """Whether it has a record wire, and is the user's. The built-in networks take a record as one flat row."""
    is_built_in = type(module).__module__.startswith("lossloom.") and not isinstance(module, Function)
    return not is_built_in and any(wire.fields for wire in box.dom + box.cod)


class Call:
    """With a `lowered` placement, the module runs in bfloat16 there, and its results come back in full precision."""

    def __init__(
        self, op: Op, module: nn.Module, trace: Trace | None, passes: frozenset[str], lowered: Placement | None
    ) -> None:
        assert op.box
        box, evaluating = op.box, op.evaluating
        self._box, self._module, self._lowered = box, module, lowered
        self._inputs = len(box.dom) + isinstance(module, Augment)
        self._written: Callable[..., Any] = module
        if needs_fields(box, module):
            self._written = on_fields(module, layouts_of(box.dom), layouts_of(box.cod))
        if texts := {at: wire.size for at, wire in enumerate(box.cod) if wire.kind == "text"}:
            forced, tokenizer = dict(op.params).get("forced"), tokenizer_named(box.cod[min(texts)].tokenizer)
            self._written = Writer(module, self._written, texts, forced, tokenizer)
            self._inputs += forced is not None
        self._forward: Callable[[Wires], Any] = (
            lower(module, trace, len(box.dom), passes) if trace else self._as_written
        )
        # A trace has already taken the branches of evaluation mode, so only its layers can still ask for the mode.
        asks = trace is None or any(isinstance(inner, MODAL_LAYERS) for inner in module.modules())
        self._training = {inner for inner in module.modules() if inner.training and evaluating and asks}

    def _as_written(self, wires: Wires) -> Any:
        # Other calls read the same wires, and this module might write to its inputs.
        return self._written(*(wire.clone(memory_format=torch.contiguous_format) for wire in wires))

    def __call__(self, *inputs: Any) -> Wires:
        if self._box.dom:
            return self._checked(self._run(inputs[: self._inputs]), inputs[0].shape[0])
        if not inputs:
            return self._checked(self._run(()), None)
        samples = [self._checked(self._run(()), None) for _ in range(inputs[0])]
        return tuple(torch.cat(wire) for wire in zip(*samples, strict=True))

    def blanks(self, place: Placement, *inputs: Any) -> Wires:
        """Zeros in the shapes of its results."""
        rows = len(inputs[0]) if self._box.dom else inputs[0] if inputs else 1
        return tuple(
            torch.zeros((), device=place.device, dtype=place.dtype).expand(rows, *wire.shape) for wire in self._box.cod
        )

    def _run(self, wires: Wires) -> Any:
        if self._training:
            self._module.eval()
        try:
            if self._lowered is None:
                return self._forward(wires)
            with torch.autocast(self._lowered.device.type, torch.bfloat16):
                return self._forward(wires)
        except Exception as error:
            shapes = ", ".join(str(list(wire.shape)) for wire in wires) or "no inputs"
            raise failure(error, f"calling `{self._box.name}` on {shapes}", self._box.span) from error
        finally:
            if self._training:
                self._restore_mode()

    def _restore_mode(self) -> None:
        self._module.train(self._module in self._training)
        for inner in self._module.modules():
            if inner.training != (inner in self._training):
                inner.training = not inner.training

    def _checked(self, result: Any, rows: int | None) -> Wires:
        results, cod = result if isinstance(result, tuple | list) else (result,), self._box.cod
        if len(results) != len(cod) or not all(isinstance(found, Tensor) for found in results):
            found = ", ".join(type(each).__name__ for each in results)
            raise self._misfit(f"it returned {found or 'nothing'}", f"return {counted(len(cod), 'tensor')}")
        return tuple(self._fitted(found, wire, rows) for found, wire in zip(results, cod, strict=True))

    def _fitted(self, found: Tensor, wire: Type, rows: int | None) -> Tensor:
        if self._lowered and found.is_floating_point():
            found = found.to(self._lowered.dtype)
        if wire.kind == "text":
            return found
        wanted = (rows or 1, *wire.shape)
        if found.shape != wanted:
            # A constant may leave out its batch axis, and a scalar its last one.
            loose = [wire.shape] * (rows is None) + [wanted[:1], ()][: 1 + (rows is None)] * (wire.shape == (1,))
            if found.shape not in loose:
                hint = f"return {_CONTENTS.get(wire.kind, 'it')} with shape {list(wanted)}, batch first"
                raise self._misfit(f"it returned shape {list(found.shape)} for `{wire}`", hint)
            found = found.reshape(wanted)
        if not found.is_floating_point():
            raise self._misfit(
                f"it returned {found.dtype} for `{wire}`", f"return {_CONTENTS.get(wire.kind, 'it')} as floats"
            )
        return found

    def _misfit(self, found: str, hint: str) -> LossloomError:
        box = self._box
        return fault("bad-output", f"`{box.name}` is declared `{box.signature}`, but {found}", box.span, hint)
