"""Ordered completion: derives the consequences of equations, smallest first, and remembers how it got each."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from lossloom.compiler.reason.rewriting import Bindings, Index, greater, instance, match, resolved, unify, weigh
from lossloom.compiler.reason.terms import Path, Term, put_at, subterms, variables_of
from lossloom.compiler.types import Type

MAX_WAITING, LARGEST_EQUATION = 400_000, 160
# Added to one equation's variables, to keep them apart from another's.
_APART = 1000
# One turn in this many takes the oldest equation.
_BY_AGE = 8


@dataclass(eq=False)
class Equation:
    """An equation between terms, with its derivation.

    `terms` lead from one side to the other, by `steps`. A premise has no steps, and `premise` is its number.
    """

    terms: list[Term]
    steps: list["Move"]
    types: dict[int, Type]
    premise: int | None = None
    is_active: bool = True
    directions: list["Direction"] = field(default_factory=list)


# An equation, whether it is used from its first term to its last, and where.
Move = tuple[Equation, bool, Path]


@dataclass(eq=False)
class Direction:
    """An equation read one way, with its variables in order. Unless it `always` descends, each use must be checked."""

    equation: Equation
    forward: bool
    left: Term
    right: Term
    types: list[Type]
    always: bool

    def __post_init__(self) -> None:
        shift = {variable: variable + _APART for variable in range(len(self.types))}
        self.apart = instance(self.left, shift), instance(self.right, shift)
        self.places = [(path, part) for path, part in subterms(self.left) if type(part) is not int]


class Completion:
    """Completes equations into rewrite rules.

    `type_of` gives a symbol's type, and `least` a type's constant for a variable that is left free.
    """

    def __init__(self, type_of: Callable[[int], Type], least: Callable[[Type], Term]) -> None:
        self._type_of, self._least = type_of, least
        self._index = Index()
        self._active: list[Direction] = []
        self._lightest: list[tuple[int, int, list[Equation]]] = []
        self._oldest: list[list[Equation]] = []
        self._ages = count()
        self._next_oldest = 0
        self._turn = 0
        self._seen: set[tuple[Term, Term]] = set()
        self._normal: dict[Term, Term] = {}
        # Whether some consequence was too large to keep, so that running out of them shows nothing.
        self.dropped = False

    @property
    def is_full(self) -> bool:
        return len(self._oldest) > MAX_WAITING

    def assume(self, premise: int, left: Term, right: Term, types: dict[int, Type]) -> None:
        self._wait(0, Equation([left, right], [], types, premise))

    def _wait(self, weight: int, equation: Equation) -> None:
        cell = [equation]  # Both queues share it, so taking it from one empties it in the other.
        heapq.heappush(self._lightest, (weight, next(self._ages), cell))
        self._oldest.append(cell)

    def _take(self) -> Equation | None:
        """The next waiting equation: mostly the lightest, and now and then the oldest, so that each has its turn."""
        self._turn += 1
        while self._turn % _BY_AGE == 0 and self._next_oldest < len(self._oldest):
            self._next_oldest += 1
            if cell := self._oldest[self._next_oldest - 1]:
                return cell.pop()
        while self._lightest:
            if cell := heapq.heappop(self._lightest)[2]:
                return cell.pop()
        return None

    def advance(self, hurry: Callable[[], bool]) -> bool:
        """Takes one waiting equation. It returns False if there are none: nothing more then follows."""
        if (given := self._take()) is None:
            return False
        equation = self._simplified(given)
        left, right = equation.terms[0], equation.terms[-1]
        if left == right or self.link(left, right, equation.types):
            return True
        for forward, (one, other) in ((True, (left, right)), (False, (right, left))):
            if not greater(other, one):
                numbers = {variable: number for number, variable in enumerate(variables_of((one, other)))}
                types = [equation.types[variable] for variable in numbers]
                lhs, rhs = instance(one, numbers), instance(other, numbers)
                equation.directions.append(Direction(equation, forward, lhs, rhs, types, always=greater(one, other)))
        self._normal = {}
        for direction in equation.directions:
            self._index.entries(direction.left).append(direction)
        self._retire(equation)
        self._active += equation.directions
        for direction in equation.directions:
            for other in self._active:
                if hurry():
                    self.dropped = True
                    return True
                self._overlap(direction, other)
                if other.equation is not equation:
                    self._overlap(other, direction)
        return True

    def _simplified(self, given: Equation) -> Equation:
        """The equation with both sides in normal form, and its derivation extended to match."""
        before, after = self.trace(given.terms[0]), self.trace(given.terms[-1])
        if not (before or after):
            return given
        terms, steps = given.terms, given.steps
        if given.premise is not None:
            terms, steps = [given.terms[0], given.terms[-1]], [(given, True, ())]
        back = [(equation, not forward, path) for _, (equation, forward, path) in before[::-1]]
        return Equation(
            [*(term for term, _ in before[::-1]), *terms, *(term for term, _ in after)],
            [*back, *steps, *(move for _, move in after)],
            given.types,
        )

    def _retire(self, new: Equation) -> None:
        """Sends back to wait each active equation that the new one simplifies."""
        for old in dict.fromkeys(direction.equation for direction in self._active):
            if any(
                self._rewrites(direction, side)
                for direction in new.directions
                for side in (old.terms[0], old.terms[-1])
            ):
                old.is_active = False
                for direction in old.directions:
                    self._index.entries(direction.left).remove(direction)
                self._wait(0, Equation([old.terms[0], old.terms[-1]], [(old, True, ())], old.types))
        self._active = [direction for direction in self._active if direction.equation.is_active]
        self._normal = {}

    def _rewrites(self, direction: Direction, term: Term) -> bool:
        if type(term) is int:
            return False
        bindings: Bindings = {}
        if (
            match(direction.left, term, bindings)
            and self._result(direction, term, tuple(bindings.values())) is not None
        ):
            return True
        return any(self._rewrites(direction, argument) for argument in term[1:])

    def _result(self, direction: Direction, term: Term, bound: tuple[Term, ...]) -> Term | None:
        """What a match rewrites `term` to, if that is smaller."""
        if direction.always:
            return instance(direction.right, dict(enumerate(bound)))
        if type(direction.left) is int and self._type_of(term[0]) != direction.types[0]:
            return None
        unbound = map(self._least, direction.types[len(bound) :])
        result = instance(direction.right, dict(enumerate((*bound, *unbound))))
        return result if greater(term, result) else None

    def _step(self, term: Term) -> tuple[Term, Direction] | None:
        """One rewrite at the root of `term`, and the rule that made it."""
        for direction, bound in self._index.matches(term):
            if (result := self._result(direction, term, bound)) is not None:
                return result, direction
        return None

    def normal(self, term: Term) -> Term:
        if type(term) is int:
            return term
        normal_form = self._normal.get(term)
        if normal_form is None:
            normal_form = (term[0], *[self.normal(argument) for argument in term[1:]])
            if step := self._step(normal_form):
                normal_form = self.normal(step[0])
            self._normal[term] = normal_form
        return normal_form

    def trace(self, term: Term) -> list[tuple[Term, Move]]:
        """Each rewrite on the way to the normal form, with the whole term after it."""
        moves: list[tuple[Term, Move]] = []

        def visit(part: Term, path: Path) -> Term:
            while self.normal(part) != part:
                part = (part[0], *[visit(part[position], (*path, position)) for position in range(1, len(part))])
                if step := self._step(part):
                    part, direction = step
                    whole = moves[-1][0] if moves else term
                    move = direction.equation, direction.forward, path
                    moves.append((put_at(whole, path, part), move))
            return part

        visit(term, ())
        return moves

    def link(self, one: Term, other: Term, types: dict[int, Type]) -> Move | None:
        """One use of an equation, in either direction, that turns `one` into `other`."""
        path: Path = ()
        while True:
            for direction, bound in self._index.matches(one):
                is_typed = type(direction.left) is not int or direction.types[0] == (
                    types[one] if type(one) is int else self._type_of(one[0])
                )
                if is_typed and match(direction.right, other, dict(enumerate(bound))):
                    return direction.equation, direction.forward, path
            if type(one) is int or type(other) is int or one[0] != other[0]:
                return None
            differing = [position for position in range(1, len(one)) if one[position] != other[position]]
            if len(differing) != 1:
                return None
            position = differing[0]
            one, other = one[position], other[position]
            path = (*path, position)

    def _overlap(self, outer: Direction, inner: Direction) -> None:
        """Queues the critical pairs of two rules: the results of each term that they rewrite in different ways."""
        left, right = inner.apart
        is_variable = type(inner.left) is int
        for path, part in outer.places:
            bindings: Bindings = {}
            heads_differ = self._type_of(part[0]) != inner.types[0] if is_variable else part[0] != left[0]
            if heads_differ or not unify(part, left, bindings):
                continue
            peak, one = resolved(outer.left, bindings), resolved(outer.right, bindings)
            new = resolved(right, bindings)
            if (not outer.always and greater(one, peak)) or (
                not inner.always and greater(new, resolved(left, bindings))
            ):
                continue
            other = put_at(peak, path, new)
            if one == other:
                continue
            sides = self.normal(one), self.normal(other)
            if sides[0] == sides[1]:
                continue
            counts: dict[int, int] = {}
            sizes = weigh(sides[0], counts, 1), weigh(sides[1], counts, 1)
            numbers = {variable: number for number, variable in enumerate(counts)}
            key = instance(sides[0], numbers), instance(sides[1], numbers)
            if key in self._seen:
                continue
            if sum(sizes) > LARGEST_EQUATION:
                self.dropped = True
                continue
            types = dict(enumerate(outer.types)) | dict(enumerate(inner.types, _APART))
            if type(key[0]) is not int or type(key[1]) is not int:  # `x = y` is another equation at each type.
                self._seen.add(key)
            moves = [(outer.equation, not outer.forward, ()), (inner.equation, inner.forward, path)]
            self._wait(2 * max(sizes) + sum(sizes), Equation([one, peak, other], moves, types))
