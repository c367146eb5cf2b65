"""A diagram under construction, whose wires' types are still being inferred."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from lossloom.compiler import limits
from lossloom.compiler.diagnostics import LossloomError, Note, Span, user_error
from lossloom.compiler.elaborate.scope import PartialTypes
from lossloom.compiler.graph.diagram import Box, BoxKey, Builder, Diagram, Wires
from lossloom.compiler.types import REAL, Type, Types

# Learns what it can of some wires' types, guessing if its argument is true. It returns whether it is finished.
Rule = Callable[[bool], bool]


@dataclass(frozen=True)
class _Call:
    make: Callable[[Types, Types], Box | None]
    inputs: Wires
    outputs: Wires
    span: Span


class Sketch:
    """A diagram under construction, with the rules that infer its wires' types.

    Wires that must have one type are joined in a union-find, whose roots hold the types.
    """

    def __init__(self, dom: PartialTypes, span: Span) -> None:
        self._parents: list[int] = []
        self._types: list[Type | None] = []
        self._calls: list[_Call] = []
        self._rules: list[Rule] = []
        self._progress = 0
        self.origins: list[Span] = []
        self.numbers: set[int] = set()
        self.mentions: set[BoxKey] = set()
        self.inputs = self._wires(dom, span)

    def _wires(self, types: PartialTypes, span: Span) -> Wires:
        wires = tuple(range(len(self._types), len(self._types) + len(types)))
        self._parents += wires
        self._types += types
        self.origins += [span] * len(types)
        return wires

    def _root(self, wire: int) -> int:
        while (parent := self._parents[wire]) != wire:
            self._parents[wire] = self._parents[parent]
            wire = parent
        return wire

    def type_of(self, wire: int) -> Type | None:
        return self._types[self._root(wire)]

    def types_of(self, wires: Iterable[int]) -> PartialTypes:
        return tuple(map(self.type_of, wires))

    def known(self, wires: Sequence[int]) -> Types | None:
        """The wires' types, or None if any is still unknown."""
        types = tuple(wire_type for wire_type in self.types_of(wires) if wire_type)
        return types if len(types) == len(wires) else None

    def origin(self, wire: int) -> Note:
        return self.origins[wire], f"the `{self.type_of(wire)}` comes from here"

    def expect(self, wire: int, wanted: Type | None, subject: str, span: Span, declared: Span | None = None) -> None:
        """Requires a wire to have the wanted type. `subject` starts the error message, as in "`f` expects"."""
        actual = self.type_of(wire)
        if wanted is None or actual == wanted:
            return
        if actual is not None:
            notes = [self.origin(wire), (declared, f"the `{wanted}` is asked for here")]
            message = f"{subject} `{wanted}`, but this wire carries `{actual}`"
            raise user_error("type-mismatch", message, span, _conversion_hint(actual, wanted), notes)
        self._types[self._root(wire)] = wanted
        self._progress += 1

    def unify(self, first: int, second: int, subject: str, span: Span) -> None:
        """Requires two wires to have one type."""
        one, other = self.type_of(first), self.type_of(second)
        if one and other and one != other:
            message = f"{subject} must have one type, but one is `{one}` and the other `{other}`"
            notes = [self.origin(first), self.origin(second)]
            raise user_error("type-mismatch", message, span, _conversion_hint(one, other), notes)
        # The older wire becomes the root, so that undoing a failed statement leaves no dangling link.
        root, child = sorted((self._root(first), self._root(second)))
        if root != child:
            self._progress += 1
        self._parents[child] = root
        self._types[root] = one or other

    def add(self, make: Callable[[Types, Types], Box | None], inputs: Wires, cod: PartialTypes, span: Span) -> Wires:
        """Adds a call and returns its output wires. `make` gives its box once its types are known."""
        if len(self._calls) >= limits.BOXES:
            raise user_error("limit", f"this makes a diagram of more than {limits.BOXES:,} boxes", span)
        outputs = self._wires(cod, span)
        self._calls.append(_Call(make, inputs, outputs, span))
        return outputs

    def require(self, rule: Rule) -> None:
        """Applies a rule now, and keeps it for `solve` if it isn't finished."""
        if not rule(False):
            self._rules.append(rule)

    @contextmanager
    def statement(self) -> Iterator[None]:
        """Undoes a statement that fails, so that the next ones can still be checked."""
        wire_count, call_count, rule_count = len(self._types), len(self._calls), len(self._rules)
        try:
            yield
            for call in self._calls[call_count:]:
                self._box(call)
        except LossloomError:
            self.numbers.difference_update(range(wire_count, len(self._types)))
            del self._parents[wire_count:], self._types[wire_count:], self.origins[wire_count:]
            del self._calls[call_count:], self._rules[rule_count:]
            raise

    def solve(self, with_defaults: bool) -> None:
        """Applies the rules until nothing changes. Guesses come last, and a bare number is a `real` last of all."""
        steps = [lambda: self._apply_rules(False)]
        if with_defaults:
            steps += [lambda: self._apply_rules(True), self._default_numbers]
        position = 0
        while position < len(steps):
            before = self._progress
            steps[position]()
            position = 0 if self._progress != before else position + 1

    def _apply_rules(self, guess: bool) -> None:
        self._rules = [rule for rule in self._rules if not rule(guess)]

    def _default_numbers(self) -> None:
        for wire in sorted(self.numbers):
            if self.type_of(wire) is None:
                self.expect(wire, REAL, "", self.origins[wire])

    def _box(self, call: _Call) -> Box | None:
        dom, cod = self.known(call.inputs), self.known(call.outputs)
        return None if dom is None or cod is None else call.make(dom, cod)

    def diagram(self, outputs: Wires) -> Diagram | None:
        """The finished diagram, unless some type is still unknown."""
        dom = self.known(self.inputs)
        boxes = [self._box(call) for call in self._calls]
        if dom is None:
            return None
        builder = Builder(dom)
        for call, box in zip(self._calls, boxes, strict=True):
            if box is None:
                return None
            builder.add(box, call.inputs, call.span)
        return builder.finish(outputs)

    def finish(self, outputs: Wires, span: Span) -> Diagram:
        self.solve(with_defaults=True)
        if (diagram := self.diagram(outputs)) is None:
            span = next((origin for wire, origin in enumerate(self.origins) if not self.type_of(wire)), span)
            hint = "state it with a type's name, as in `Code([0, 1])` or `def f(x : Code)`"
            raise user_error("cannot-infer", f"the type of `{span.text}` can't be inferred", span, hint)
        return diagram


def _conversion_hint(actual: Type, wanted: Type) -> str:
    if actual.concrete and actual.shape == wanted.shape:
        return f"types go by name: if you mean it, convert with `{wanted}(...)`"
    return "check the order of the wires, or the signature"
