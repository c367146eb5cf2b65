"""Matching, unification and the Knuth-Bendix order, on terms whose variables are numbers. These are the inner loops."""

from typing import Any

from lossloom.compiler.reason.terms import Term

Bindings = dict[int, Term]


def match(pattern: Term, term: Term, bindings: Bindings) -> bool:
    """Whether `term` is an instance of `pattern`. It extends `bindings`."""
    if type(pattern) is int:
        return bool(bindings.setdefault(pattern, term) == term)
    if type(term) is int or pattern[0] != term[0]:
        return False
    for position in range(1, len(pattern)):  # noqa: SIM110
        if not match(pattern[position], term[position], bindings):
            return False
    return True


def instance(term: Term, bindings: Bindings) -> Term:
    """The term with its variables substituted."""
    if type(term) is int:
        return bindings.get(term, term)
    if len(term) == 3:
        return term[0], instance(term[1], bindings), instance(term[2], bindings)
    return (term[0], *[instance(argument, bindings) for argument in term[1:]])


def resolved(term: Term, bindings: Bindings) -> Term:
    """Like `instance`, for the bindings of `unify`, which may refer to one another."""
    if type(term) is int:
        return resolved(bindings[term], bindings) if term in bindings else term
    if len(term) == 3:
        return term[0], resolved(term[1], bindings), resolved(term[2], bindings)
    return (term[0], *[resolved(argument, bindings) for argument in term[1:]])


def _occurs(variable: int, term: Term, bindings: Bindings) -> bool:
    if type(term) is int:
        return term == variable or (term in bindings and _occurs(variable, bindings[term], bindings))
    for argument in term[1:]:  # noqa: SIM110
        if _occurs(variable, argument, bindings):
            return True
    return False


def unify(one: Term, other: Term, bindings: Bindings) -> bool:
    while type(one) is int and one in bindings:
        one = bindings[one]
    while type(other) is int and other in bindings:
        other = bindings[other]
    if type(one) is not int:
        if type(other) is not int:
            if one[0] != other[0]:
                return False
            for position in range(1, len(one)):  # noqa: SIM110
                if not unify(one[position], other[position], bindings):
                    return False
            return True
        one, other = other, one
    if one != other:
        if _occurs(one, other, bindings):
            return False
        bindings[one] = other
    return True


def weigh(term: Term, counts: dict[int, int], sign: int) -> int:
    """A term's size. Each variable in it adds `sign` to its count."""
    if type(term) is int:
        counts[term] = counts.get(term, 0) + sign
        return 1
    total = 1
    for argument in term[1:]:
        total += weigh(argument, counts, sign)
    return total


def greater(one: Term, other: Term) -> bool:
    """The Knuth-Bendix order, with unit weights. More arguments, or a lower number, make a symbol greater."""
    if type(one) is int:
        return False
    counts: dict[int, int] = {}
    excess = weigh(one, counts, 1) - weigh(other, counts, -1)
    if excess < 0 or min(counts.values(), default=0) < 0:
        return False
    if excess or type(other) is int:
        return excess > 0
    if one[0] != other[0]:
        return bool((len(one), other[0]) > (len(other), one[0]))
    return next((greater(a, b) for a, b in zip(one[1:], other[1:], strict=True) if a != b), False)


class Index:
    """A perfect discrimination tree: finds the stored patterns that match a term, with their bindings.

    A pattern's variables must be numbered by their first occurrence, from zero.
    """

    def __init__(self) -> None:
        # A node is its children by symbol, its children by variable, and its entries.
        self._root: tuple[dict[int, Any], dict[int, Any], list[Any]] = {}, {}, []

    def entries(self, pattern: Term) -> list[Any]:
        """The list of what is stored under this pattern, to add to or remove from."""
        node, waiting = self._root, [pattern]
        while waiting:
            term = waiting.pop()
            if type(term) is int:
                node = node[1].setdefault(term, ({}, {}, []))
            else:
                node = node[0].setdefault(term[0], ({}, {}, []))
                waiting += term[:0:-1]
        return node[2]

    def matches(self, term: Term) -> list[tuple[Any, tuple[Term, ...]]]:
        matches = []
        waiting: list[tuple[Any, Any, tuple[Term, ...]]] = [(self._root, (term, None), ())]
        while waiting:
            node, rest, bound = waiting.pop()
            if rest is None:
                matches += [(entry, bound) for entry in node[2]]
                continue
            part, rest = rest
            for variable, child in node[1].items():
                if variable == len(bound):
                    waiting.append((child, rest, (*bound, part)))
                elif bound[variable] == part:
                    waiting.append((child, rest, bound))
            if type(part) is not int and (child := node[0].get(part[0])):
                for argument in part[:0:-1]:
                    rest = argument, rest
                waiting.append((child, rest, bound))
        return matches
