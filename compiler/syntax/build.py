"""Turns lark's parse tree into the syntax tree, with one method for each rule of the grammar."""

import math
import re
import unicodedata
from dataclasses import replace
from typing import Any, TypeVar

from lark import Token, Tree, v_args
from lark.exceptions import VisitError
from lark.visitors import Transformer_NonRecursive

from lossloom.compiler import limits
from lossloom.compiler.diagnostics import SourceFile, Span, user_error
from lossloom.compiler.syntax import tree
from lossloom.compiler.syntax.tree import Expr, Name, Option

E = TypeVar("E", bound=Expr)
Options = tuple[Option, ...]
Names = tuple[Name, ...]


@v_args(inline=True)
class TreeBuilder(Transformer_NonRecursive[Token, Any]):
    def __init__(self, file: SourceFile) -> None:
        super().__init__(visit_tokens=False)
        self._file = file
        self._depths: dict[int, tuple[int, Expr]] = {}

    def build(self, parsed: Tree[Token]) -> Any:
        try:
            return self.transform(parsed)
        except VisitError as error:
            raise error.orig_exc from None

    def _span(self, token: Token) -> Span:
        return Span(self._file, token.start_pos or 0, token.end_pos or 0)

    def _check_depth(self, expr: E) -> E:
        """Records how deeply `expr` is nested, refuses it if that is over the limit, and returns it."""
        depth = 1 + max((self._depths.get(id(child), (0,))[0] for child in expr.children), default=0)
        if depth > limits.NESTING:
            message = f"this is nested more than {limits.NESTING} deep"
            raise user_error("limit", message, expr.span, "name its parts with `let`, or chain them with `;`")
        self._depths[id(expr)] = depth, expr
        return expr

    def _applied(
        self, kind: type[tree.Applied], head: Expr, items: tuple[Expr | Option, ...], close: Token
    ) -> tree.Applied:
        arguments = tuple(item for item in items if isinstance(item, Expr))
        options = tuple(item for item in items if isinstance(item, Option))
        return self._check_depth(kind(head.span.to(self._span(close)), head, arguments, options))

    def name(self, token: Token) -> Name:
        return Name(self._span(token), unicodedata.normalize("NFC", str(token)))

    def path(self, *names: Name) -> Name:
        return Name(names[0].span.to(names[-1].span), ".".join(name.text for name in names))

    def string(self, token: Token) -> tree.Literal:
        # Any other backslash stays, so that a Windows path reads as typed.
        return tree.Literal(self._span(token), re.sub(r'\\(["\\])', r"\1", token[1:-1]))

    def number(self, token: Token) -> tree.Literal:
        value = float(token)
        if not math.isfinite(value):
            raise user_error("bad-value", "this number is too large", self._span(token))
        whole = token.replace("_", "").isdigit() and value < 2**53
        return tree.Literal(self._span(token), int(value) if whole else value)

    def group(self, opening: Token, *items: Any) -> Expr:
        span, parts = self._span(opening).to(self._span(items[-1])), items[:-1]
        if len(parts) != 1:
            return self._check_depth(tree.Beside(span, parts))
        inner: Expr = parts[0]
        return self._check_depth(replace(inner, span=span))

    def list(self, opening: Token, *items: Any) -> Expr:
        return self._check_depth(tree.List(self._span(opening).to(self._span(items[-1])), items[:-1]))

    def call(self, head: Expr, *items: Any) -> Expr:
        return self._applied(tree.Call, head, items[:-1], items[-1])

    def index(self, head: Expr, *items: Any) -> Expr:
        return self._applied(tree.Index, head, items[:-1], items[-1])

    def expr(self, *parts: Expr) -> Expr:
        return self._check_depth(tree.Then(parts[0].span.to(parts[-1].span), parts))

    def beside(self, *parts: Expr) -> Expr:
        return self._check_depth(tree.Beside(parts[0].span.to(parts[-1].span), parts))

    def _arithmetic(self, *items: Any) -> Expr:
        span = items[0].span.to(items[-1].span)
        return self._check_depth(tree.Arithmetic(span, items[::2], tuple(map(str, items[1::2]))))

    def sum(self, *items: Any) -> Expr:
        return self._arithmetic(*items)

    def product(self, *items: Any) -> Expr:
        return self._arithmetic(*items)

    def power(self, base: Expr, exponent: Expr) -> Expr:
        return self._arithmetic(base, "**", exponent)

    def negate(self, minus: Token, operand: Expr) -> Expr:
        return self._arithmetic(tree.Literal(self._span(minus), -1), "*", operand)

    def option(self, name: Name, value: Expr) -> Option:
        return Option(name, value)

    def _sequence(self, *items: Any) -> tuple[Any, ...]:
        return items

    file = names = options = holes = parameters = result = _sequence

    def import_(self, target: tree.Literal) -> tree.Import:
        return tree.Import(target)

    def const(self, name: Name, value: Expr | None) -> tree.Const:
        return tree.Const(name, value)

    def type(self, name: Name, value: Expr | None) -> tree.TypeDef:
        return tree.TypeDef(name, value)

    def source(self, name: Name, cod: Expr | None, value: Expr | tree.Block | None, options: Options) -> tree.Source:
        return tree.Source(name, cod, value, options)

    def source_hole(self, name: Name, cod: Expr) -> tree.Source:
        return tree.Source(name, cod)

    def box(self, random: Token | None, keyword: Token, *signature: Any) -> tree.BoxDef:
        return tree.BoxDef(bool(random), str(keyword), *signature)

    def parameter(self, name: Name, annotation: Expr | None) -> tree.Parameter:
        return tree.Parameter(name, annotation)

    def def_(self, name: Name, parameters: Any, result: tuple[Expr, ...] | None, body: Expr | tree.Block) -> tree.Def:
        # `result` is `(dom, cod)`, just `(cod,)`, or absent.
        dom, cod = (None, None, *(result or ()))[-2:]
        return tree.Def(name, parameters, dom, cod, body if isinstance(body, tree.Block) else tree.Block((), body))

    def train(self, name: Name, task: Name, options: Options) -> tree.Train:
        return tree.Train(name, task, options)

    def analogy(self, name: Name, options: Options) -> tree.Analogy:
        return tree.Analogy(name, options)

    def block(self, *items: Any) -> tree.Block:
        results = tuple(item for item in items if isinstance(item, Expr))
        whole = results[0] if len(results) == 1 else tree.Beside(results[0].span.to(results[-1].span), results)
        return tree.Block(items[: -len(results)], whole)

    def draw(self, names: Names, value: Expr) -> tree.Bind:
        return tree.Bind("draw", names, value)

    def let(self, names: Names, value: Expr) -> tree.Bind:
        return tree.Bind("let", names, value)

    def forall(self, names: Names, value: Expr) -> tree.Bind:
        return tree.Bind("forall", names, value)

    def where(self, left: Expr, right: Expr) -> tree.Relation:
        return tree.Relation("~", (left, right))

    def task(self, name: Name, variables: Names | None, holes: Any, *members: tree.Member) -> tree.Task:
        return tree.Task(name, variables or (), holes or (), members)

    def law(self, keyword: Token, *rest: Any) -> tree.Law:
        return tree.Law(str(keyword), *rest)

    def relation(self, left: Expr, sign: Token, right: Expr) -> tree.Relation:
        return tree.Relation(str(sign), (left, right))

    def goal(self, word: Token, subject: Expr) -> tree.Relation:
        return tree.Relation(str(word), (subject,))

    def use(self, pattern: Expr, alias: Name | None) -> tree.Use:
        return tree.Use(pattern, alias)

    def set(self, law: Name, *options: Option) -> tree.Set:
        return tree.Set(law, options)

    def objective(self, keyword: Token, value: Expr) -> tree.Objective:
        return tree.Objective(self._span(keyword), value)
