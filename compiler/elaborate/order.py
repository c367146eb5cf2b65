"""Orders things that refer to one another."""

from collections.abc import Callable, Hashable
from typing import TypeVar

import networkx as nx

from lossloom.compiler.diagnostics import ErrorList, user_error

T = TypeVar("T", bound=Hashable)


def dependencies_first(
    graph: "nx.DiGraph[T]", name: Callable[[T], str], verb: str, errors: ErrorList, hint: str = ""
) -> list[T]:
    """Sorts the nodes so that each comes after those it points to, and otherwise in written order.

    A cycle is reported at its first edge's `span`, and its nodes are left out.
    """
    position = {node: number for number, node in enumerate(graph)}
    acyclic = graph.copy()
    for component in nx.strongly_connected_components(graph):
        first = min(component, key=position.__getitem__)
        if len(component) > 1 or graph.has_edge(first, first):
            cycle = [edge[:2] for edge in nx.find_cycle(graph.subgraph(component), first)]
            chain = f" {verb} ".join(f"`{name(node)}`" for node in [cycle[0][0], *(to for _, to in cycle[:8])])
            notes = [(graph.edges[edge]["span"], f"`{name(edge[0])}` {verb} `{name(edge[1])}`") for edge in cycle[1:4]]
            errors.add(
                user_error("cycle", f"this goes in a circle: {chain}", graph.edges[cycle[0]]["span"], hint, notes)
            )
            acyclic.remove_nodes_from(component)
    return list(nx.lexicographical_topological_sort(acyclic.reverse(copy=False), key=position.__getitem__))
