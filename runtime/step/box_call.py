"""Calls the module of a learner or a process, and checks what it returns. An export carries this file's source."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn


class BoxCall:
    """A box as a generated `forward` calls it. `shapes` has the shape of one sample of each output.

    If `evaluating`, the module is in evaluation mode for the call. `function` is called in its place, if given.
    """

    def __init__(
        self,
        name: str,
        module: nn.Module,
        shapes: Sequence[tuple[int, ...]],
        evaluating: bool = False,
        function: Callable[..., Any] | None = None,
    ) -> None:
        self.name, self.module, self.shapes = name, module, shapes
        self.function = module if function is None else function
        self.training_layers = {layer for layer in module.modules() if layer.training} if evaluating else set()

    def __call__(self, *inputs: Any) -> Any:
        outputs = self.outputs(*inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    def outputs(self, *inputs: Any) -> tuple[Tensor, ...]:
        """A box with no input wires gives one sample. If it is random, it is told how many to make instead."""
        if not inputs:
            return self.checked(self.run(()), None)
        if isinstance(inputs[0], Tensor):
            return self.checked(self.run(inputs), inputs[0].shape[0])
        samples = [self.checked(self.run(()), None) for _ in range(inputs[0])]
        return tuple(torch.cat(wire) for wire in zip(*samples, strict=True))

    def run(self, wires: tuple[Tensor, ...]) -> Any:
        if not self.training_layers:
            return self.forward(wires)
        self.module.eval()
        try:
            return self.forward(wires)
        finally:
            self.module.train(self.module in self.training_layers)
            for layer in self.module.modules():
                if layer.training != (layer in self.training_layers):
                    layer.training = not layer.training

    def forward(self, wires: tuple[Tensor, ...]) -> Any:
        # Other calls read the same wires, and this module might write to its inputs.
        return self.function(*(wire.clone(memory_format=torch.contiguous_format) for wire in wires))

    def checked(self, result: Any, rows: int | None) -> tuple[Tensor, ...]:
        outputs = result if isinstance(result, tuple | list) else (result,)
        if len(outputs) != len(self.shapes) or not all(isinstance(output, Tensor) for output in outputs):
            raise self.error(", ".join(type(output).__name__ for output in outputs) or "nothing")
        return tuple(self.fitted(output, position, rows) for position, output in enumerate(outputs))

    def fitted(self, output: Tensor, position: int, rows: int | None) -> Tensor:
        """An output in its declared shape. A scalar may leave out its last axis, and a lone sample its batch axis."""
        shape = self.shapes[position]
        wanted = (rows or 1, *shape)
        if output.shape != wanted:
            allowed = [shape] if rows is None else []
            if shape == (1,):
                allowed.append(() if rows is None else (rows,))
            if output.shape not in allowed:
                raise self.error(f"shape {list(output.shape)}", position, f"with shape {list(wanted)}, batch first")
            output = output.reshape(wanted)
        if not output.is_floating_point():
            raise self.error(str(output.dtype), position, "as floats")
        return output

    def error(self, returned: str, position: int | None = None, how: str = "") -> Exception:
        """The error for what it `returned`. If one output is at fault, `how` says how to return that."""
        advice = f"{len(self.shapes)} tensor(s)" if position is None else f"output {position + 1} {how}"
        return ValueError(f"`{self.name}` returned {returned}: return {advice}")
