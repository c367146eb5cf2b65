"""Located messages about an error in the user's input."""

import difflib
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

_EXCERPT_WIDTH = 140
_MAX_NOTES = 6
_UNEXPLAINED = "error[internal]: lossloom refused this input without finding the cause, which is a bug in lossloom"


@dataclass(frozen=True)
class SourceFile:
    path: Path
    text: str = field(repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class Span:
    """A range of characters in a source file."""

    file: SourceFile
    start: int
    end: int

    @property
    def text(self) -> str:
        """The spanned source on one short line, for quoting in a message."""
        words = " ".join(self.file.text[self.start : self.end].split())
        return words if len(words) <= 60 else words[:57] + "..."

    def to(self, last: "Span") -> "Span":
        return Span(self.file, self.start, last.end)

    def __str__(self) -> str:
        path, before = self.file.path, self.file.text[: self.start]
        shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
        line, column = before.count("\n") + 1, self.start - before.rfind("\n")
        return f"{shown}:{line}:{column}"

    def excerpt(self) -> str:
        """The line, with carets under the span."""
        text = self.file.text
        line_start = text.rfind("\n", 0, self.start) + 1
        first = max(line_start, self.start - _EXCERPT_WIDTH + 20)
        line = text[first : first + _EXCERPT_WIDTH].split("\n")[0]
        line = "".join(character if character.isprintable() else " " for character in line).rstrip()
        indent = self.start - first
        carets = "^" * max(1, min(self.end - self.start, len(line) - indent))
        return f"    {line}\n    {' ' * indent}{carets}"


Note = tuple[Span | None, str]


@dataclass(frozen=True)
class Diagnostic:
    """One error or warning. Its `notes` point at related places."""

    code: str
    message: str
    span: Span | None = None
    hint: str = ""
    notes: tuple[Note, ...] = ()

    def __str__(self) -> str:
        return self.rendered("error")

    def rendered(self, severity: str) -> str:
        heading = f"{severity}[{self.code}]: {self.message}"
        lines = [f"{self.span}: {heading}\n{self.span.excerpt()}" if self.span else heading]
        lines += [f"  {span}: {text}\n{span.excerpt()}" for span, text in self.notes if span and span != self.span]
        if self.hint:
            lines.append(f"  hint: {self.hint}")
        return "\n".join(lines)


class LossloomError(Exception):
    """Errors in the user's input. With no diagnostics, it follows from an error that is already reported."""

    def __init__(self, *diagnostics: Diagnostic) -> None:
        super().__init__(*diagnostics)
        self.diagnostics = diagnostics

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics)) or _UNEXPLAINED


class LossloomWarning(UserWarning):
    """Input that is accepted, but probably doesn't do what its author meant."""

    def __init__(self, diagnostic: Diagnostic) -> None:
        super().__init__(diagnostic)
        self.diagnostic = diagnostic

    def __str__(self) -> str:
        return self.diagnostic.rendered("warning")


def warn(diagnostics: Iterable[Diagnostic]) -> None:
    for diagnostic in dict.fromkeys(diagnostics):
        warnings.warn(LossloomWarning(diagnostic), stacklevel=3)


def user_error(
    code: str, message: str, span: Span | None = None, hint: str = "", notes: Iterable[Note] = ()
) -> LossloomError:
    return LossloomError(Diagnostic(code, message, span, hint, tuple(notes)))


def unknown(what: str, name: str, known: Iterable[str], span: Span | None = None, hint: str = "") -> LossloomError:
    """The error for a name that isn't among `known`, with the nearest one as the suggestion."""
    spellings = {candidate.lower(): candidate for candidate in known}
    nearest = [spelling for spelling in spellings if spelling.endswith("." + name.lower())]
    nearest = nearest or difflib.get_close_matches(name.lower(), spellings, n=1)
    if nearest:
        hint = f"did you mean `{spellings[nearest[0]]}`?"
    elif not hint and spellings:
        hint = f"choose from {listed(spellings.values())}"
    return user_error("unknown-name", f"there is no {what} `{name}`", span, hint)


def listed(names: Iterable[object], most: int = 12) -> str:
    quoted = [f"`{name}`" for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count or 'no'} {noun}{'' if count == 1 else 's'}"


@contextmanager
def noting(span: Span | None, text: str) -> Iterator[None]:
    """Adds the place that led to any error inside, or gives that place to an error that has none."""
    try:
        yield
    except LossloomError as error:
        raise LossloomError(
            *(_with_note(diagnostic, span, text) for diagnostic in error.diagnostics)
        ) from error.__cause__


def _with_note(diagnostic: Diagnostic, span: Span | None, text: str) -> Diagnostic:
    if diagnostic.span is None:
        return replace(diagnostic, span=span)
    if span and span.file != diagnostic.span.file:
        # Point at the reader's own file, which they can more likely fix than an imported one.
        return replace(
            diagnostic, span=span, notes=((diagnostic.span, "the error shows here"), *diagnostic.notes)[:_MAX_NOTES]
        )
    return replace(diagnostic, notes=(*diagnostic.notes, (span, text))[:_MAX_NOTES])


@contextmanager
def suppressing(code: str, tell: Callable[[Diagnostic], None] = lambda diagnostic: None) -> Iterator[None]:
    """Suppresses an error with this code, and passes its diagnostic to `tell`."""
    try:
        yield
    except LossloomError as error:
        if [diagnostic.code for diagnostic in error.diagnostics] != [code]:
            raise
        tell(error.diagnostics[0])


class ErrorList:
    """Gathers errors, so that one run reports several."""

    def __init__(self) -> None:
        self._diagnostics: dict[tuple[Span | None, str], Diagnostic] = {}
        self.count = 0

    @contextmanager
    def gathering(self) -> Iterator[None]:
        try:
            yield
        except LossloomError as error:
            self.add(error)

    def add(self, error: LossloomError) -> None:
        self.count += 1
        for diagnostic in error.diagnostics:
            self._diagnostics.setdefault((diagnostic.span, diagnostic.message), diagnostic)

    def raise_any(self) -> None:
        if self.count:
            raise LossloomError(*sorted(self._diagnostics.values(), key=_position))


def _position(diagnostic: Diagnostic) -> tuple[str, int]:
    return (str(diagnostic.span.file.path), diagnostic.span.start) if diagnostic.span else ("", 0)
