"""Measures whether a module is piecewise linear in its inputs."""

import copy

import torch
from torch import Tensor, nn

from lossloom.compiler.graph.diagram import Box
from lossloom.runtime.rng import seeded

_ROWS = 16


def is_piecewise_linear(module: nn.Module, box: Box) -> bool:
    """Whether a copy of it has a slope, and exactly no curvature, at some random points."""
    try:
        with seeded(("linearity",)), torch.enable_grad():
            twin = copy.deepcopy(module).to("cpu", torch.float32)
            for weight in twin.parameters():
                if not nn.parameter.is_lazy(weight):
                    # A gate or a head that starts at zero would hide the curvature behind it.
                    weight.data += 0.1 * torch.randn_like(weight) * weight.eq(0)
            inputs = [torch.randn(_ROWS, *wire.shape, device="cpu", requires_grad=True) for wire in box.dom]
            result = twin(*(wire.clone() for wire in inputs))
            slopes = _derivatives(list(result) if isinstance(result, tuple | list) else [result], inputs)
            return _any_nonzero(slopes) and not _any_nonzero(_derivatives(slopes, inputs))
    except Exception:  # A module that can't be copied, or run on such points, gets the benefit of the doubt.
        return False


def _derivatives(outputs: list[Tensor], inputs: list[Tensor]) -> list[Tensor]:
    """Those of a random weighted sum of the outputs."""
    total = torch.stack([(output * torch.randn_like(output)).sum() for output in outputs]).sum()
    if not total.requires_grad:
        return []
    return list(torch.autograd.grad(total, inputs, create_graph=True, materialize_grads=True))


def _any_nonzero(tensors: list[Tensor]) -> bool:
    return any(tensor.any() for tensor in tensors)
