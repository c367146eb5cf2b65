"""Looks for countermodels, smallest first."""

import time
from collections.abc import Callable, Sequence

from lossloom.compiler.reason.countermodel import Countermodel
from lossloom.compiler.reason.statements import Statement, Unsupported
from lossloom.compiler.reason.theory import Theory
from lossloom.compiler.reason.universe import Sizes, Universe


class Refuter:
    """The search for a countermodel. `limit_met` says how far it got."""

    def __init__(self, theory: Theory, goals: Sequence[Statement]) -> None:
        self._goals = goals
        self.limit_met = ""
        self._waiting: list[Sizes] = []
        try:
            if goals:
                self._universe = Universe(theory, goals)
                self._sizes = self._universe.sizes()
                self._waiting += [next(self._sizes)]
        except Unsupported as reason:
            self.limit_met = str(reason)
        except StopIteration:
            self.limit_met = "a countermodel would be too large"

    def search(self, largest: int, deadline: float, is_proved: Callable[[Statement], bool]) -> Countermodel | None:
        """Goes on from where it stopped, up to types of the `largest` size."""
        if not self._waiting:
            return None
        from lossloom.compiler.reason.solver import TooLarge, find_model  # Loading z3 takes a while.

        goals = [goal for goal in self._goals if not is_proved(goal)]
        while self._waiting and goals:
            sizes = self._waiting[0]
            size = max(
                (count for wire, count in sizes.items() if not wire.discrete and not wire.kind.is_sample), default=1
            )
            for goal in goals:
                seconds_left = deadline - time.monotonic()
                if size > largest or seconds_left <= 0:
                    return None
                self.limit_met = f"the search for a countermodel ran out of time at size {size}"
                try:
                    answer = find_model(self._universe, sizes, goal, seconds_left)
                except TooLarge:
                    continue
                if answer is False and time.monotonic() >= deadline - 0.01:
                    return None
                if not isinstance(answer, bool):
                    model = Countermodel(self._universe, sizes, goal, *answer)
                    if model.is_valid():
                        return model
            self.limit_met = f"no countermodel was found up to size {size}" if size > 1 else "no countermodel was found"
            next_sizes = next(self._sizes, None)
            self._waiting = [] if next_sizes is None else [next_sizes]
        return None
