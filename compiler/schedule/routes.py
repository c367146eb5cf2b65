"""Decides which parameters each law trains, and how few backward passes can deliver exactly that."""

from collections.abc import Iterable, Sequence

import networkx as nx

from lossloom.compiler.graph.diagram import BoxKey, Kind
from lossloom.compiler.graph.reach import reach
from lossloom.compiler.graph.task import Law, Task
from lossloom.compiler.schedule.ir import Weights
from lossloom.compiler.schedule.setting import Setting
from lossloom.compiler.words import passes_gradient


class GradientRoutes:
    def __init__(self, task: Task, setting: Setting) -> None:
        self._setting, self._boxes = setting, task.mentions
        self._reach = reach(task, passes_gradient)
        self._frozen = setting.weights_of(*setting.frozen)
        self.reached = {name: self._weights(found.all) for name, found in self._reach.items()}
        self.trains = {law.name: (self._named(law) - self._frozen) & self.reached[law.name] for law in task.minimised}
        everything = frozenset[str]().union(*self.trains.values())
        self.phases = (
            [everything] if setting.phases is None else [everything & setting.weights_of(*p) for p in setting.phases]
        )
        self.trained = frozenset[str]().union(*self.phases)

    def _weights(self, keys: Iterable[BoxKey]) -> Weights:
        tracked = self._setting.tracked_draws
        return self._setting.weights_of(*(name for kind, name in keys if kind is not Kind.SOURCE or name in tracked))

    def _named(self, law: Law) -> Weights:
        mentioned = self._reach[law.name].all
        learners = (
            (key for key in mentioned if self._boxes[key].role is Kind.LEARNER) if law.trains is None else law.trains
        )
        return self._weights([*learners, *(key for key in mentioned if key[0] is Kind.SOURCE)])

    def left_is_target(self, law: Law) -> bool:
        """The target is the only side that no gradient reaches, else the right side."""
        found, named = self._reach[law.name], self._named(law) - self._setting.tracked_draws
        for trained in (named - self._frozen, named):
            left, right = (not trained.isdisjoint(self._weights(side)) for side in (found.left, found.right))
            if left or right:
                return not left
        return False

    def groups(self, laws: Sequence[str], phase: Weights) -> list[tuple[tuple[str, ...], Weights]]:
        """Two laws can share a backward pass unless one reaches, without training it, what the other trains."""
        alike: dict[tuple[Weights, Weights, str], list[str]] = {}
        apart = "group" not in self._setting.passes
        for law in laws:
            if trains := self.trains[law] & phase:
                alike.setdefault((trains, (self.reached[law] & phase) - trains, law * apart), []).append(law)
        kinds = list(alike)
        conflicts: nx.Graph[int] = nx.empty_graph(len(kinds))
        for one, (_, shunned, _) in enumerate(kinds):
            if shunned or apart:
                others = (other for other, kind in enumerate(kinds) if apart or not shunned.isdisjoint(kind[0]))
                conflicts.add_edges_from((one, other) for other in others if other != one)
        colours = nx.greedy_color(conflicts, "DSATUR" if len(kinds) < 100 else "largest_first")
        members: dict[int, list[int]] = {}
        for kind in range(len(kinds)):
            members.setdefault(colours[kind], []).append(kind)
        return [
            (
                tuple(law for kind in group for law in alike[kinds[kind]]),
                frozenset[str]().union(*(kinds[kind][0] for kind in group)),
            )
            for group in members.values()
        ]
