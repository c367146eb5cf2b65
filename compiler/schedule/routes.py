"""Decides which parameters each law trains, and how few backward passes can deliver exactly that."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import networkx as nx

from lossloom.compiler.graph.diagram import BoxKey, Kind
from lossloom.compiler.graph.reach import reach
from lossloom.compiler.graph.task import Law, Task
from lossloom.compiler.schedule.ir import Weights
from lossloom.compiler.schedule.setting import Setting
from lossloom.compiler.words import passes_gradient


class GradientRoutes:
    """Where a task's gradients go, as sets of parameters.

    `reached` has the parameters on each law's path, and `trains` those that the law updates. `phases` has those that
    each phase updates, and `trained` is their union.
    """

    def __init__(self, task: Task, setting: Setting) -> None:
        self._setting, self._boxes = setting, task.mentions
        self._reach = reach(task, passes_gradient)
        self._frozen = setting.weights_of(*setting.frozen)
        self.reached = {name: self._weights(boxes.all) for name, boxes in self._reach.items()}
        self.trains = {
            law.name: (self._requested(law) - self._frozen) & self.reached[law.name] for law in task.minimised
        }
        everything = frozenset[str]().union(*self.trains.values())
        self.phases = [everything]
        if setting.phases is not None:
            self.phases = [everything & setting.weights_of(*learners) for learners in setting.phases]
        self.trained = frozenset[str]().union(*self.phases)

    def _weights(self, keys: Iterable[BoxKey]) -> Weights:
        tracked = self._setting.tracked_draws
        return self._setting.weights_of(*(name for kind, name in keys if kind is not Kind.SOURCE or name in tracked))

    def _requested(self, law: Law) -> Weights:
        """The weights that a law asks to train: its `trains` list or else all its learners, and any tracked draw."""
        mentioned = self._reach[law.name].all
        learners = law.trains
        if learners is None:
            learners = frozenset(key for key in mentioned if self._boxes[key].role is Kind.LEARNER)
        sources = [(kind, name) for kind, name in mentioned if kind is Kind.SOURCE]
        return self._weights([*learners, *sources])

    def left_is_target(self, law: Law) -> bool:
        """Whether the left side is the target, which it is when only the right side is trained."""
        sides = self._reach[law.name]
        requested = self._requested(law) - self._setting.tracked_draws
        # Frozen weights decide only if the others don't.
        for trained in (requested - self._frozen, requested):
            if not trained.isdisjoint(self._weights(sides.left)):
                return False
            if not trained.isdisjoint(self._weights(sides.right)):
                return True
        return False

    def groups(self, laws: Sequence[str], phase: Weights) -> list[tuple[tuple[str, ...], Weights]]:
        """The laws of each backward pass in a phase, with the weights that it trains.

        Two laws can share a pass unless one reaches, without training it, what the other trains.
        """
        trains = {law: self.trains[law] & phase for law in laws if self.trains[law] & phase}
        if "group" not in self._setting.passes:
            return [((law,), weights) for law, weights in trains.items()]
        laws_by_demand: dict[_Demand, list[str]] = {}
        for law, weights in trains.items():
            demand = _Demand(trains=weights, must_not_train=(self.reached[law] & phase) - weights)
            laws_by_demand.setdefault(demand, []).append(law)
        groups = []
        for demands in _compatible_sets(list(laws_by_demand)):
            members = tuple(law for demand in demands for law in laws_by_demand[demand])
            groups.append((members, frozenset[str]().union(*(demand.trains for demand in demands))))
        return groups


class _Demand(NamedTuple):
    """What a law asks of its backward pass: the weights to train, and those on its path that must get nothing."""

    trains: Weights
    must_not_train: Weights


def _compatible_sets(demands: Sequence[_Demand]) -> list[list[_Demand]]:
    """Splits the demands into few sets with no conflict inside, by colouring the conflict graph."""
    conflicts: nx.Graph[int] = nx.empty_graph(len(demands))
    for index, demand in enumerate(demands):
        if demand.must_not_train:
            for other_index, other in enumerate(demands):
                if not demand.must_not_train.isdisjoint(other.trains):
                    conflicts.add_edge(index, other_index)
    colours = nx.greedy_color(conflicts, "DSATUR" if len(demands) < 100 else "largest_first")
    by_colour: dict[int, list[_Demand]] = {}
    for index, demand in enumerate(demands):
        by_colour.setdefault(colours[index], []).append(demand)
    return list(by_colour.values())
