"""Rewrites a traced module for the CPU. The result shares the module's parameters, and leaves their layout alone."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional as F

from lossloom.runtime.step.known import IN_PLACE_OPERATORS, Effect
from lossloom.runtime.step.tracing import Root, Trace
from lossloom.runtime.tune.memory import channels_last

Layers = Mapping[fx.Node, nn.Module]
_CONVOLUTIONS = (nn.Conv2d, nn.ConvTranspose2d)


def lower(module: nn.Module, trace: Trace, wires: int, passes: frozenset[str]) -> Callable[[tuple[Tensor, ...]], Any]:
    """A function that does what the module does, given a tuple of its input `wires`."""
    root, graph = Root(module, wires), copy.deepcopy(trace.graph)
    layers = {node: root.get_submodule(node.target) for node in graph.nodes if node.op == "call_module" and node.args}
    writes = _writes_in_place(graph, layers)
    convolutions = [node for node, layer in layers.items() if isinstance(layer, _CONVOLUTIONS)]
    views = [node for node in graph.nodes if node.op == "call_method" and node.target in ("view", "view_as")]
    # A dropout mask is drawn in memory order, and a write through a view would miss the copy that replaces it.
    relayout = (
        "channels_last" in passes and convolutions and trace.effect is not Effect.RANDOM and not (views and writes)
    )
    if "in_place" in passes and not writes:
        _activations_in_place(layers)
    if relayout:
        for node in convolutions:
            with graph.inserting_before(node):
                node.update_arg(0, graph.call_function(channels_last, node.args[:1]))
        for node in views:
            node.target = node.target.replace("view", "reshape")
    forward: Callable[[tuple[Tensor, ...]], Any] = fx.GraphModule(root, graph).forward
    return forward if relayout else lambda inputs: forward(tuple(wire.contiguous() for wire in inputs))


def _writes_in_place(graph: fx.Graph, layers: Layers) -> bool:
    names = (getattr(node.target, "__name__", node.target) for node in graph.nodes if node.op != "call_module")
    return (
        any(name.endswith("_") or name in IN_PLACE_OPERATORS for name in names)
        or any(node.kwargs.get("inplace") for node in graph.nodes)
        or any(getattr(layer, "inplace", False) for layer in layers.values())
    )


def _activations_in_place(layers: Layers) -> None:
    """Lets a ReLU overwrite the result of a convolution or a linear layer, which neither reads on the way back."""
    for node, layer in layers.items():
        before = node.all_input_nodes[0]
        is_convolution = isinstance(layers.get(before), _CONVOLUTIONS)
        is_matrix_product = isinstance(layers.get(before), nn.Linear) and node.meta.get("axes") == 2
        if (is_convolution or is_matrix_product) and len(before.users) == 1:
            if isinstance(layer, nn.ReLU):
                node.op, node.target = "call_function", torch.relu_
            elif isinstance(layer, nn.LeakyReLU) and layer.negative_slope > 0:
                node.op, node.target, node.args = "call_function", F.leaky_relu_, (before, layer.negative_slope)
