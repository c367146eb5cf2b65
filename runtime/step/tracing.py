"""Finds out what a module does to the rows of a batch, without running it on data.

A numerical probe would miss mixing that today's weights happen to hide, so this accepts only what it can read:
inert Python, traced by torch.fx, made of known operations that keep the batch on the first axis.
"""

import copy
import operator
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.fx.node import map_aggregate

from lossloom.compiler.types import Types
from lossloom.runtime.step import known
from lossloom.runtime.step.inertness import inert, is_torch_layer
from lossloom.runtime.step.known import Effect
from lossloom.runtime.step.watch import Watch

# Meta tensors hold no data, so the second batch can be larger than any slice or chunk that code would take.
_BATCHES = (2, 200_003)


@dataclass(frozen=True)
class Trace:
    """`graph` belongs to `Root(module)`, and stays true while `watch` sees no change."""

    graph: fx.Graph
    effect: Effect
    watch: Watch

    @property
    def widest(self) -> int:
        """The most elements that one row has at any point."""
        return max((node.meta.get("row_size", 1) for node in self.graph.nodes), default=1)


class Root(nn.Module):
    def __init__(self, module: nn.Module, wires: int) -> None:
        super().__init__()
        self.module, self.wires = module, wires

    def forward(self, wires: tuple[Tensor, ...]) -> Any:
        return self.module(*(wires[position] for position in range(self.wires)))


def trace(module: nn.Module, dom: Types, evaluating: bool) -> Trace | None:
    """None if the module has side effects, changes its inputs, or does anything that is not known."""
    if (watch := inert(module)) is None:
        return None
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            root = Root(_without_data(module), len(dom))
            if evaluating:
                root.eval()
            attributes = set(vars(root))
            graph = _Tracer().trace(root)
            # A new attribute is a tensor that was made during the trace, and could differ at each call.
            effect = _effect(root, graph, dom) if set(vars(root)) == attributes else Effect.UNKNOWN
    except Exception:  # Whatever the user's code makes of a proxy, the plain path will run it as written.
        return None
    return None if effect is Effect.UNKNOWN else Trace(graph, effect, watch)


def _without_data(module: nn.Module) -> nn.Module:
    memo: dict[int, Any] = {id(buffer): torch.empty_like(buffer, device="meta") for buffer in module.buffers()}
    memo |= {id(weight): nn.Parameter(torch.empty_like(weight, device="meta"), False) for weight in module.parameters()}
    return copy.deepcopy(module, memo)


def _in_place(function: Any) -> Any:
    return lambda self, other: self.tracer.create_proxy("call_function", function, (self, other), {})


class _Proxy(fx.Proxy):
    """fx would record `a += b` as `a + b`, which differs where `a` has another name."""

    __iadd__, __isub__ = _in_place(operator.iadd), _in_place(operator.isub)
    __imul__, __itruediv__ = _in_place(operator.imul), _in_place(operator.itruediv)
    __ipow__, __imod__ = _in_place(operator.ipow), _in_place(operator.imod)
    __iand__, __ior__ = _in_place(operator.iand), _in_place(operator.ior)
    __ifloordiv__ = _in_place(operator.ifloordiv)


class _Tracer(fx.Tracer):
    proxy_buffer_attributes = True

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return is_torch_layer(m) and not isinstance(m, nn.Sequential)

    def proxy(self, node: fx.Node) -> fx.Proxy:
        return _Proxy(node, self)


def _tensors(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_aggregate(value, lambda item: found.append(item) if isinstance(item, Tensor) else None)
    return found


def _effect(root: Root, graph: fx.Graph, dom: Types) -> Effect:
    """Runs the graph at two batch sizes, to see where the batch is in every value and what depends on its size."""
    state = [*root.parameters(), *root.buffers()]
    dtype = next((tensor.dtype for tensor in state if tensor.is_floating_point()), None)
    inputs = [tuple(torch.empty(rows, *wire.shape, dtype=dtype, device="meta") for wire in dom) for rows in _BATCHES]
    versions = [tensor._version for tensor in state]
    small, large = runs = [fx.Interpreter(root, graph=graph) for _ in _BATCHES]
    wires, *nodes, _ = graph.nodes
    small.env[wires], large.env[wires] = inputs
    effect, batched, sized = Effect.ROWWISE, {wires}, set[fx.Node]()
    for node in nodes:
        name = node.target if isinstance(node.target, str) else node.target.__name__
        args, kwargs = small.fetch_args_kwargs_from_env(node)
        if node.op == "call_module":
            effect = max(effect, known.of_layer(root.get_submodule(name), args))
        elif node.op != "get_attr":
            effect = max(effect, known.of_function(name, args, kwargs))
        if effect is Effect.UNKNOWN:  # It is not run, since it might loop over the rows.
            return effect
        for run in runs:
            run.env[node] = run.run_node(node)
        reads_size = not sized.isdisjoint(node.all_input_nodes)
        pairs = list(zip(_tensors(small.env[node]), _tensors(large.env[node]), strict=True))
        if not pairs:
            if (reads_size and name != "getitem") or name in known.IN_PLACE_OPERATORS:
                return Effect.UNKNOWN
            if small.env[node] != large.env[node]:
                sized.add(node)
        elif reads_size or not batched.isdisjoint(node.all_input_nodes):
            keeps_rows = all(a.shape[:1] + b.shape[:1] == _BATCHES and a.shape[1:] == b.shape[1:] for a, b in pairs)
            if not keeps_rows or (reads_size and name not in known.RESHAPING):
                return Effect.UNKNOWN
            batched.add(node)
            node.meta.update(axes=pairs[0][0].dim(), row_size=pairs[0][0].shape[1:].numel())
    if any(wire._version for wire in inputs[0]):
        return Effect.UNKNOWN
    return effect if versions == [tensor._version for tensor in state] else max(effect, Effect.ACROSS_ROWS)
