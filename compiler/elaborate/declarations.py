"""Checks the top-level names, each after those that it refers to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import networkx as nx

from lossloom.compiler.diagnostics import ErrorList, SourceFile, suppressing, user_error
from lossloom.compiler.elaborate.averages import moving_copy
from lossloom.compiler.elaborate.definitions import define
from lossloom.compiler.elaborate.files import Unit
from lossloom.compiler.elaborate.order import dependencies_first
from lossloom.compiler.elaborate.overrides import Overrides
from lossloom.compiler.elaborate.scope import Broken, Constant, Declared, Entity, Scope, TypeName
from lossloom.compiler.elaborate.sources import called_word, declare_source
from lossloom.compiler.elaborate.types import read_type, widths
from lossloom.compiler.elaborate.values import evaluate, spec
from lossloom.compiler.graph.diagram import Box, Kind
from lossloom.compiler.syntax import tree
from lossloom.compiler.syntax.tree import Expr, Name
from lossloom.compiler.types import ABSTRACT_KIND, KINDS, Type
from lossloom.compiler.words import ARCHITECTURES, PROCESSES, SOURCES, is_plugin
from lossloom.compiler.words.records import Word


def declare_all(units: Sequence[Unit], overrides: Overrides, errors: ErrorList) -> Mapping[SourceFile, Scope]:
    """Checks every declaration, and returns each file's scope: its own names and those that it imports."""
    written: dict[str, tree.Declaration] = {}
    for declaration in (statement for unit in units for statement in unit.statements):
        if not isinstance(declaration, tree.Declaration):
            continue
        first = written.setdefault(declaration.name.text, declaration)
        if first is not declaration:
            message = f"`{declaration.name.text}` is declared twice"
            note = (first.name.span, "it is first declared here")
            errors.add(user_error("duplicate", message, declaration.name.span, "rename one", [note]))
    entities: dict[SourceFile, dict[str, Entity]] = {unit.file: {} for unit in units}
    scopes = {
        unit.file: Scope(*(entities[other.file] for other in units[::-1] if other.file in unit.sees)) for unit in units
    }
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(written)
    for name, declaration in written.items():
        entities[declaration.name.span.file][name] = Broken()
    for name, declaration in written.items():
        for other in _references(declaration):
            target = other.text.partition(".")[0]
            if target in scopes[declaration.name.span.file].names and not graph.has_edge(name, target):
                graph.add_edge(name, target, span=other.span)
    for name in dependencies_first(graph, str, "uses", errors, "only a `mix` with a `depth` may name itself"):
        file = written[name].name.span.file
        with errors.gathering():
            entities[file][name] = _declare(written[name], scopes[file], overrides)
    return scopes


def _declare(declaration: tree.Declaration, scope: Scope, overrides: Overrides) -> Entity:
    match declaration:
        case tree.Const():
            assert declaration.value
            return Constant(overrides.const(declaration.name.text, evaluate(declaration.value, scope)))
        case tree.TypeDef():
            return _declare_type(declaration, scope)
        case tree.Source():
            return declare_source(declaration, scope)
        case tree.BoxDef():
            return declare_box(declaration, Kind(declaration.keyword), scope)
    return define(declaration, scope)


def _declare_type(declaration: tree.TypeDef, scope: Scope) -> TypeName:
    name = declaration.name.text
    if name in KINDS:
        raise user_error("duplicate", f"`{name}` is a built-in type", declaration.name.span, "choose another name")
    types = read_type(declaration.value, scope) if declaration.value else (Type(name, ABSTRACT_KIND),)
    return TypeName((replace(types[0], name=name),) if len(types) == 1 else types)


def declare_box(declaration: tree.BoxDef, kind: Kind, scope: Scope) -> Declared:
    """Checks a learner or a process, at the top level or as a hole."""
    dom, cod = read_type(declaration.dom, scope), read_type(declaration.cod, scope)
    if not cod:
        raise user_error("arity", f"`{declaration.name.text}` must give at least one wire", declaration.cod.span)
    words: Mapping[str, Word]
    if declaration.keyword == "learner":
        words, what = ARCHITECTURES, "architecture"
    else:
        words, what = PROCESSES, "process provider"
    call = declaration.value
    if kind is Kind.PROCESS and isinstance(call, tree.Call) and call.head == Name(call.span, "ema"):
        box = moving_copy(Box(kind, declaration.name.text, dom, cod, span=declaration.name.span), call, scope)
        return Declared(box, widths(declaration.cod, scope))
    provider = spec(declaration.value, words, what, scope, dom, cod) if declaration.value else None
    if provider and words is PROCESSES and PROCESSES[provider.name].noise and not declaration.random:
        hint = f"write `random process {declaration.name.text}`"
        raise user_error(
            "misfit", f"`{provider.name}` is random, so that two calls are two views", declaration.name.span, hint
        )
    params = (("role", declaration.keyword),) if kind is Kind.HOLE else ()
    box = Box(
        kind, declaration.name.text, dom, cod, declaration.random, params, spec=provider, span=declaration.name.span
    )
    return Declared(box, widths(declaration.cod, scope))


def _references(declaration: tree.Declaration) -> Iterator[Name]:
    """The names that a declaration refers to, which must be checked before it."""
    match declaration:
        case tree.Const() | tree.TypeDef():
            yield from _names(declaration.value)
        case tree.BoxDef():
            yield from _names(declaration.dom, declaration.cod)
            if declaration.value:
                yield from _names_in_spec(
                    declaration.value, ARCHITECTURES if declaration.keyword == "learner" else PROCESSES
                )
        case tree.Def():
            parameters = declaration.parameters or ()
            yield from _names(declaration.dom, declaration.cod, *(parameter.type for parameter in parameters))
            yield from _free_names(declaration.body, {parameter.name.text for parameter in parameters})
        case tree.Source(value=value):
            yield from _names(declaration.cod, *(option.value for option in declaration.options))
            word = called_word(declaration)
            if isinstance(value, tree.Block):
                yield from _free_names(value, set())
            elif isinstance(value, tree.Call) and word and word.text == "mix":
                yield from (name for name in _names(*value.arguments) if name != declaration.name)
                yield from _names(*(option.value for option in value.options))
            elif value and word and word.text in SOURCES:
                yield from _names_in_spec(value, SOURCES)
            else:
                yield from _names(value)


def _names_in_spec(expr: Expr, words: Mapping[str, Word]) -> Iterator[Name]:
    """The names that a call such as `mlp(activation = relu)` refers to, without the provider and its choices."""
    call = expr if isinstance(expr, tree.Call) else tree.Call(expr.span, expr, (), ())
    head = call.head.text if isinstance(call.head, Name) else ""
    if head not in words or is_plugin(head):
        yield from _names(call.head)
    providers = []
    for name in [head] if head in words else words:  # A const may name any of them.
        with suppressing("bad-plugin"):  # That error is given where the word is used.
            providers.append(words[name])
    choices: set[tuple[int | str, str]] = set()
    for provider in providers:
        for position, (key, option) in enumerate(provider.options.items()):
            choices.update((place, choice) for place in (position, key) for choice in option.words)
    given: list[tuple[int | str, Expr]] = list(enumerate(call.arguments))
    given += [(option.name.text, option.value) for option in call.options]
    for place, value in given:
        if not (isinstance(value, Name) and (place, value.text) in choices):
            yield from _names(value)


def _names(*exprs: Expr | None) -> Iterator[Name]:
    stack = [expr for expr in reversed(exprs) if expr]
    while stack:
        expr = stack.pop()
        if isinstance(expr, Name):
            yield expr
        stack += reversed(_referring_parts(expr))


def _referring_parts(expr: Expr) -> Sequence[Expr]:
    """The children that may refer to a declaration: all but a built-in type's name and a class's labels."""
    if not (isinstance(expr, tree.Index) and isinstance(expr.head, Name) and expr.head.text in KINDS):
        return expr.children
    if expr.head.text == "class" and len(expr.arguments) > 1:
        return [part for part in expr.children if not isinstance(part, Name)]
    return expr.children[1:]


def _free_names(block: tree.Block, bound: set[str]) -> Iterator[Name]:
    """The names that a block reads without binding them first. It adds the block's own names to `bound`."""
    for step in (*block.steps, tree.Bind("let", (), block.result)):
        exprs = step.sides if isinstance(step, tree.Relation) else (step.value,)
        yield from [name for name in _names(*exprs) if name.text.partition(".")[0] not in bound]
        if isinstance(step, tree.Bind):
            bound |= {name.text for name in step.names}
