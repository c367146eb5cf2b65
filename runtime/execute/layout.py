"""Runs a traced module's convolutions channels-last, leaving the layout of its parameters alone."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn

from lossloom.runtime.execute.known import Effect
from lossloom.runtime.execute.tracing import Root, Trace


def _channels_last(picture: Tensor) -> Tensor:
    return picture.to(memory_format=torch.channels_last)


def channels_last(module: nn.Module, trace: Trace, wires: int) -> Callable[[tuple[Tensor, ...]], Any] | None:
    """None where there is no convolution, or where the layout could change a result."""
    root, graph = Root(module, wires), copy.deepcopy(trace.graph)
    layers = {node: root.get_submodule(node.target) for node in graph.nodes if node.op == "call_module"}
    convolutions = [
        node for node, layer in layers.items() if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d) and node.args
    ]
    views = [node for node in graph.nodes if node.op == "call_method" and node.target in ("view", "view_as")]
    # A dropout mask is drawn in memory order, and a write through a view would miss the copy that replaces it.
    if not convolutions or trace.effect is Effect.RANDOM or (views and _writes_in_place(graph, layers)):
        return None
    for node in views:
        node.target = node.target.replace("view", "reshape")
    for node in convolutions:
        with graph.inserting_before(node):
            node.update_arg(0, graph.call_function(_channels_last, node.args[:1]))
    return fx.GraphModule(root, graph).forward


def _writes_in_place(graph: fx.Graph, layers: dict[fx.Node, nn.Module]) -> bool:
    names = (getattr(node.target, "__name__", node.target) for node in graph.nodes if node.op != "call_module")
    return (
        any(name.endswith("_") or name in ("iadd", "isub", "imul", "itruediv") for name in names)
        or any(node.kwargs.get("inplace") for node in graph.nodes)
        or any(getattr(layer, "inplace", False) for layer in layers.values())
    )
