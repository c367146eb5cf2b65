"""The syntax tree. Diagrams, types and option values are all expressions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from lossloom.compiler.diagnostics import Span


@dataclass(frozen=True)
class Expr:
    span: Span = field(compare=False, repr=False)

    @property
    def children(self) -> tuple[Expr, ...]:
        return ()


@dataclass(frozen=True)
class Name(Expr):
    """A name, with any dots: `enc`, `Colour.red`, `Lens.PutGet`."""

    text: str


@dataclass(frozen=True)
class Literal(Expr):
    value: int | float | str


@dataclass(frozen=True)
class Compound(Expr):
    parts: tuple[Expr, ...]

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.parts


class Then(Compound):
    """`f ; g`"""


class Beside(Compound):
    """`f @ g`, or the tuple `(f, g)`"""


class List(Compound):
    """`[a, b]`"""


@dataclass(frozen=True)
class Arithmetic(Compound):
    """Parts joined from left to right, with one operator between each two."""

    operators: tuple[str, ...]


@dataclass(frozen=True)
class Option:
    name: Name
    value: Expr


@dataclass(frozen=True)
class Applied(Expr):
    head: Expr
    arguments: tuple[Expr, ...]
    options: tuple[Option, ...]

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.head, *self.arguments, *(option.value for option in self.options))


class Call(Applied):
    """`f(x, size = 3)`"""


class Index(Applied):
    """`real[3]`"""


def walk(expr: Expr) -> Iterator[tuple[Expr, int]]:
    """Every expression inside `expr`, in written order, with its depth."""
    stack = [(expr, 0)]
    while stack:
        node, depth = stack.pop()
        yield node, depth
        stack += [(child, depth + 1) for child in reversed(node.children)]


@dataclass(frozen=True)
class Bind:
    """`draw`, `let`, or `forall`, whose value is a type."""

    keyword: str
    names: tuple[Name, ...]
    value: Expr


@dataclass(frozen=True)
class Relation:
    """`a ~ b` and `a ~~ b` have two sides. `minimize`, `refines`, `covers` and `positive` have one."""

    sign: str
    sides: tuple[Expr, ...]


@dataclass(frozen=True)
class Block:
    steps: tuple[Bind | Relation, ...]
    result: Expr


@dataclass(frozen=True)
class Law:
    """`law`, `watch`, `assume` or `claim`."""

    keyword: str
    name: Name
    source: Expr | None
    relation: Relation
    options: tuple[Option, ...]


@dataclass(frozen=True)
class Use:
    pattern: Expr
    alias: Name | None


@dataclass(frozen=True)
class Set:
    law: Name
    options: tuple[Option, ...]


@dataclass(frozen=True)
class Objective:
    span: Span = field(compare=False)
    value: Expr


@dataclass(frozen=True)
class Import:
    target: Literal


@dataclass(frozen=True)
class Const:
    name: Name
    value: Expr | None


@dataclass(frozen=True)
class TypeDef:
    name: Name
    value: Expr | None


@dataclass(frozen=True)
class Source:
    name: Name
    cod: Expr | None
    value: Expr | Block | None = None
    options: tuple[Option, ...] = ()


@dataclass(frozen=True)
class BoxDef:
    """A `learner` or a `process`."""

    random: bool
    keyword: str
    name: Name
    dom: Expr
    cod: Expr
    value: Expr | None


@dataclass(frozen=True)
class Parameter:
    name: Name
    type: Expr | None


@dataclass(frozen=True)
class Def:
    name: Name
    parameters: tuple[Parameter, ...] | None
    dom: Expr | None
    cod: Expr | None
    body: Block


Hole = Source | BoxDef | Const
Member = Bind | Law | Use | Set | Objective


@dataclass(frozen=True)
class Task:
    name: Name
    variables: tuple[Name, ...]
    holes: tuple[Hole, ...]
    members: tuple[Member, ...]


@dataclass(frozen=True)
class Train:
    name: Name
    task: Name
    options: tuple[Option, ...]


@dataclass(frozen=True)
class Analogy:
    name: Name
    options: tuple[Option, ...]


Declaration = Const | TypeDef | Source | BoxDef | Def
Statement = Import | Declaration | Task | Train | Analogy
