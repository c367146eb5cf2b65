"""Parses `.diag` text."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark, UnexpectedInput

from lossloom.compiler.diagnostics import ErrorList, SourceFile
from lossloom.compiler.syntax import tree
from lossloom.compiler.syntax.build import TreeBuilder
from lossloom.compiler.syntax.errors import TOP_LEVEL, explain

_STATEMENT_START = re.compile(rf"^(?:{'|'.join(TOP_LEVEL)})\b", re.MULTILINE)
_MAX_ERRORS = 10


@cache
def _parser() -> Lark:
    grammar = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    return Lark(grammar, parser="lalr", start=["file", "expr"])


def parse(file: SourceFile) -> tuple[tree.Statement, ...]:
    """The file's statements. After a syntax error it starts again at the next statement, to report several."""
    errors, start = ErrorList(), 0
    statements: tuple[tree.Statement, ...] = ()
    while errors.count < _MAX_ERRORS:
        try:
            with errors.gathering():
                statements = _parse(file, start, "file")
            break
        except UnexpectedInput as error:
            diagnostic, position = explain(error, file)
            errors.add(diagnostic)
            following = _STATEMENT_START.search(file.text, max(position, start + 1))
            if not following:
                break
            start = following.start()
    errors.raise_any()
    return statements


def parse_expression(file: SourceFile) -> tree.Expr:
    try:
        expr: tree.Expr = _parse(file, 0, "expr")
    except UnexpectedInput as error:
        raise explain(error, file)[0] from None
    return expr


def _parse(file: SourceFile, start: int, rule: str) -> Any:
    return TreeBuilder(file).build(_parser().parse(" " * start + file.text[start:], start=rule))
