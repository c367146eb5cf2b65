"""Notices when something that a plan relies on is changed."""

from collections.abc import Callable, Collection, Iterable
from itertools import chain
from operator import call, is_
from typing import Any, Protocol


class Namespace(Protocol):
    def get(self, name: str, /) -> Any: ...


class Watch:
    """Compares by identity, which is quick enough to do before every step."""

    def __init__(self) -> None:
        self._empty: list[Collection[Any]] = []
        self._collections: list[Iterable[Any]] = []
        self._contents: list[Any] = []
        self._getters: list[Callable[[str], Any]] = []
        self._names: list[str] = []
        self._values: list[Any] = []

    def contents(self, collection: Collection[Any]) -> None:
        """Watches a list, or a live view of a dict."""
        (self._collections if collection else self._empty).append(collection)
        self._contents += collection

    def entry(self, namespace: Namespace, name: str) -> None:
        self._getters.append(namespace.get)
        self._names.append(name)
        self._values.append(namespace.get(name))

    def changed(self) -> bool:
        now = list(chain.from_iterable(self._collections))
        if any(self._empty) or len(now) != len(self._contents) or not all(map(is_, now, self._contents)):
            return True
        return not all(map(is_, map(call, self._getters, self._names), self._values))
