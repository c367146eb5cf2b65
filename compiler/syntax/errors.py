"""Turns lark's syntax errors into messages with hints."""

import difflib
import re

from lark import UnexpectedInput, UnexpectedToken

from lossloom.compiler.diagnostics import LossloomError, SourceFile, Span, user_error

TOP_LEVEL = ("import", "const", "type", "source", "learner", "process", "random", "def", "task", "train", "analogy")
_IN_A_BODY = ("draw", "let", "forall", "law", "watch", "assume", "claim", "use", "set", "objective", "where", "return")
_STARTS = TOP_LEVEL + _IN_A_BODY

_SIGNS = {
    "CLOSE": ")", "CLOSE_LIST": "]", "RBRACE": "}", "LBRACE": "{", "COLON": ":", "COMMA": ",",
    "ARROW": "->", "EQUAL": "~", "ALIKE": "~~", "IS": "=", "OPEN": "(",
}  # fmt: skip
_LOOKALIKES = {
    **dict.fromkeys("\u201c\u201d\u2018\u2019'", 'write a string in straight double quotes: "text"'),
    **dict.fromkeys("\u2192\u27f6", "write the arrow as `->`"),
    **dict.fromkeys("\u2248\u223c\u02dc", "write the sign of a law as `~`"),
    **dict.fromkeys("\u2212\u2013\u2014", "write a minus as `-`"),
    "\u2297": "write `@` to put diagrams side by side",
    "^": "write a power as `**`",
    '"': "this string needs a closing quote on the same line",
}
_WORD = re.compile(r"\w+|->|~~|.", re.DOTALL)
_LONE_KEYWORD = re.compile(rf"^[ \t]*({'|'.join(_STARTS)})[ \t]+\Z", re.MULTILINE)


def explain(error: UnexpectedInput, file: SourceFile) -> tuple[LossloomError, int]:
    """Returns the error to show, and the position from which to look for the next statement."""
    text, position = file.text, error.pos_in_stream or 0
    parser = getattr(error, "interactive_parser", None)
    expected = {name.lstrip("_") for name in parser.accepts()} if parser else set()
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        span = Span(file, error.token.start_pos or 0, error.token.end_pos or 0)
        return user_error("syntax", "the text ends too soon, after this", span, _expecting(expected)), len(text)
    # The next statement's keyword is read as a name where this statement stops short.
    keyword = _LONE_KEYWORD.search(text, text.rfind("\n", 0, position) + 1, position)
    if keyword and not expected & {"NAME", "STRING"}:
        message = f"the statement before this `{keyword[1]}` is not finished"
        hint = "look for a missing operand or closing bracket above"
        return user_error("syntax", message, Span(file, *keyword.span(1)), hint), keyword.start()
    match = _WORD.match(text, position)
    word = match[0] if match else ""
    span = Span(file, position, position + len(word))
    shown = f"`{word}`" if word.isprintable() else f"character U+{ord(word[0]):04X}"
    return user_error("syntax", f"{shown} can't stand here", span, _advice(word, expected)), position


def _advice(word: str, expected: set[str]) -> str:
    """The hint for an unexpected word, given the terminals that the parser would accept."""
    keywords = sorted(name.lower() for name in expected if name not in _SIGNS)
    if word in _LOOKALIKES:
        return _LOOKALIKES[word]
    if word == "=" and "EQUAL" in expected:
        return "the two sides of a law are joined by `~`"
    if word in TOP_LEVEL and "RBRACE" in expected:
        return f"`{word}` belongs at the top level: is a `}}` missing above?"
    if word in _IN_A_BODY and "TASK" in expected:
        return f"`{word}` belongs inside braces, such as those of a task"
    if word not in _STARTS and (nearest := difflib.get_close_matches(word.lower(), keywords, n=1, cutoff=0.7)):
        return f"did you mean `{nearest[0]}`?"
    return _expecting(expected)


def _expecting(expected: set[str]) -> str:
    if "NUMBER" in expected:
        return "expected a name, a number or a bracket"
    wanted = [
        f"`{sign}`" for name, sign in _SIGNS.items() if name in expected and (name != "OPEN" or len(expected) < 3)
    ]
    wanted += [f"`{word}`" for word in ("from", "on", "with", "as", "return") if word.upper() in expected]
    wanted += [f"a {kind.lower()}" for kind in ("NAME", "STRING") if kind in expected]
    if expected & {"TASK", "LAW", "LET"}:
        wanted.append("the keyword of a new statement")
    elif "LEARNER" in expected:
        wanted += [f"`{word}`" for word in ("source", "learner", "process", "const") if word.upper() in expected]
    return "expected " + " or ".join(wanted) if wanted else ""
