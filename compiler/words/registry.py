"""Looks words up among the built-in ones and the entry points of installed packages.

An entry point is named after its word, and is imported only when a file uses that name.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from importlib.metadata import entry_points
from typing import Any, TypeVar

from lossloom.compiler.diagnostics import LossloomError, listed, user_error
from lossloom.compiler.types import Types
from lossloom.compiler.words import architectures, boxes, divergences, processes, sources
from lossloom.compiler.words.options import Option
from lossloom.compiler.words.records import Architecture, BoxWord, Divergence, Process, Source, Word

GROUP = "lossloom.words"
_BUILT_IN = "lossloom"
_BUILT_IN_TABLES: tuple[Mapping[str, Word], ...] = (
    boxes.WORDS,
    divergences.WORDS,
    architectures.WORDS,
    processes.WORDS,
    sources.WORDS,
)
_PLUGIN_SIGNATURES = ("same", "score", "compare")

Record = TypeVar("Record", bound=Word)


@dataclass
class _Entry:
    """One package's definition of a word, loaded on first use."""

    name: str
    package: str
    load: Callable[[], Any]

    @cached_property
    def record(self) -> Word | LossloomError:
        """Its record, or else the error to give where the word is used."""
        try:
            word = self.load()
        except Exception as error:
            return self.error(f"can't be loaded: {type(error).__name__}: {error}")
        if not isinstance(word, BoxWord | Architecture | Process | Source):
            return self.error("is no BoxWord, Divergence, Architecture, Process or Source")
        return word if self.package == _BUILT_IN else self._validated(word)

    def _validated(self, word: Word) -> Word | LossloomError:
        """Validates a plugin's record. The compiler has no special code for it, so the record must be enough."""
        if not re.fullmatch(r"[\w.]+:\w+", str(word.implementation)):
            return self.error('needs an `implementation`, written "module:name"')
        if isinstance(word, BoxWord) and (word.random or word.signature not in _PLUGIN_SIGNATURES):
            return self.error(f"must be a box that isn't random, with a signature among {listed(_PLUGIN_SIGNATURES)}")
        if not all(isinstance(option, Option) for option in word.options.values()):
            return self.error("needs `options` such as `options.number(1.0)`, not plain values")
        if isinstance(word, BoxWord):
            word = replace(word, unsafe_at_zero=True)
        if isinstance(word, Process) and word.noise:
            return self.error("can't ask for `noise`: let its module draw random numbers itself")

        def misfit(dom: Types, cod: Types, options: Mapping[str, Any]) -> str | None:
            try:
                return word.misfit(dom, cod, options)
            except Exception as error:
                raise self.error(f"failed to check its types: {type(error).__name__}: {error}") from error

        return replace(word, misfit=misfit)

    def error(self, problem: str) -> LossloomError:
        message = f"`{self.name}`, from the package {self.package}, {problem}"
        return user_error("bad-plugin", message, hint=f"upgrade or uninstall {self.package}")


@cache
def entries() -> Mapping[str, list[_Entry]]:
    """The entries of each name, built-in first. Built-in words need no metadata, so a plain checkout works."""
    in_order = [_Entry(name, _BUILT_IN, _loader_of(word)) for table in _BUILT_IN_TABLES for name, word in table.items()]
    installed = sorted(entry_points(group=GROUP), key=lambda point: (point.name, point.value))
    in_order += [_Entry(point.name, point.dist.name if point.dist else point.module, point.load) for point in installed]
    by_name: dict[str, list[_Entry]] = {}
    for entry in in_order:
        by_name.setdefault(entry.name, []).append(entry)
    return by_name


def _loader_of(word: Word) -> Callable[[], Word]:
    return lambda: word


def is_plugin(name: str) -> bool:
    """Whether only other packages have a word of this name."""
    return name in entries() and entries()[name][0].package != _BUILT_IN


class Vocabulary(Mapping[str, Record]):
    """The words of one record class, by name.

    Looking up a word that is broken, or that two packages define, raises its error.
    """

    def __init__(self, record_class: type[Record]) -> None:
        self._class = record_class

    def __contains__(self, name: object) -> bool:
        """A broken word could be of any class, so it is in every vocabulary."""
        candidates = entries().get(str(name), [])
        return any(isinstance(entry.record, (self._class, LossloomError)) for entry in candidates)

    def __getitem__(self, name: str) -> Record:
        if name not in self:
            raise KeyError(name)
        first, *others = entries()[name]
        for other in others:
            if other.package != first.package:
                message = f"`{name}` is a word of both {first.package} and {other.package}"
                raise user_error("bad-plugin", message, hint=f"uninstall {other.package}, or rename its entry point")
        if isinstance(first.record, LossloomError):
            raise LossloomError(*first.record.diagnostics)
        return self._records(name)[0]

    def __iter__(self) -> Iterator[str]:
        return self.usable()

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def usable(self, wanted: Callable[[Record], bool] = lambda word: True) -> Iterator[str]:
        """The names of the words that load. It imports every entry point, so it is for help and suggestions."""
        return (name for name in entries() if any(map(wanted, self._records(name))))

    def _records(self, name: str) -> list[Record]:
        return [entry.record for entry in entries()[name] if isinstance(entry.record, self._class)]


BOXES = Vocabulary(BoxWord)
DIVERGENCES = Vocabulary(Divergence)
ARCHITECTURES = Vocabulary(Architecture)
PROCESSES = Vocabulary(Process)
SOURCES = Vocabulary(Source)
