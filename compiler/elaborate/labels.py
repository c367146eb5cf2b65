"""Finds the classes, such as `class[3, 32, 16]`, whose labels look like a shape."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from typing import Any

from lossloom.compiler.diagnostics import Diagnostic, SourceFile, Span, listed
from lossloom.compiler.elaborate.files import Unit
from lossloom.compiler.elaborate.scope import Constant, Scope
from lossloom.compiler.graph.program import Program
from lossloom.compiler.literals import is_whole
from lossloom.compiler.syntax import tree
from lossloom.compiler.syntax.tree import Expr, Name
from lossloom.compiler.types.classes import LABELS_NOT_SIZES

_MAX_AXES = 4


def shapes_read_as_labels(
    units: Sequence[Unit], scopes: Mapping[SourceFile, Scope], program: Program
) -> Iterator[Diagnostic]:
    planes = {wire.shape[-2:] for box in program.boxes.values() for wire in box.dom + box.cod if wire.shape[1:]}
    for unit in units:
        if "class" not in unit.file.text:
            continue
        for written in _classes(unit):
            sizes = [_size(argument, scopes[unit.file]) for argument in written.arguments]
            if not (1 < len(sizes) <= _MAX_AXES and all(map(is_whole, sizes))):
                continue
            names_a_const = any(isinstance(argument, Name) for argument in written.arguments)
            if names_a_const or _is_like_a_shape(sizes, planes):
                labels = [argument.span.text for argument in written.arguments]
                message = f"`{written.span.text}` is read as the {len(labels)} labels {listed(labels)}, not as a shape"
                quoted = ", ".join(f'"{label}"' for label in labels)
                hint = f"{LABELS_NOT_SIZES}. If they are labels, quote them: `class[{quoted}]`"
                yield Diagnostic("labels-or-shape", message, written.span, hint)


def _classes(unit: Unit) -> Iterator[tree.Index]:
    stack: list[Any] = [unit.statements]
    while stack:
        part = stack.pop()
        if isinstance(part, tree.Index) and isinstance(part.head, Name) and part.head.text == "class":
            yield part
        elif isinstance(part, tuple | list):
            stack += reversed(part)
        elif is_dataclass(part) and not isinstance(part, Span):
            stack += reversed(vars(part).values())


def _size(argument: Expr, scope: Scope) -> Any:
    """An argument's value, if it is a literal or a const's name."""
    if isinstance(argument, Name) and isinstance(entity := scope.names.get(argument.text), Constant):
        return entity.value
    return argument.value if isinstance(argument, tree.Literal) else None


def _is_like_a_shape(numbers: list[int], planes: set[tuple[int, ...]]) -> bool:
    """Whether the numbers look like a shape: they have gaps, and are unsorted or end in one of the `planes`.

    `planes` are the last two axes of the program's wires.
    """
    if max(numbers) - min(numbers) < len(numbers):  # They count up or down with no gap.
        return False
    return numbers != sorted(numbers) or tuple(numbers[-2:]) in planes
