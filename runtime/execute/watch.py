"""Notices when something that a plan relies on is changed."""

from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from operator import call, is_
from typing import Any


class Watch:
    """Compares by identity, which is quick enough to do before every step."""

    def __init__(self) -> None:
        self._collections: list[Iterable[Any]] = []
        self._contents: list[Any] = []
        self._getters: list[Callable[[str], Any]] = []
        self._names: list[str] = []
        self._values: list[Any] = []

    def contents(self, collection: Iterable[Any]) -> None:
        """Watches a list, or a live view of a dict."""
        self._collections.append(collection)
        self._contents += collection

    def entry(self, namespace: Mapping[str, Any], name: str) -> None:
        self._getters.append(namespace.get)
        self._names.append(name)
        self._values.append(namespace.get(name))

    def changed(self) -> bool:
        now = list(chain.from_iterable(self._collections))
        if len(now) != len(self._contents) or not all(map(is_, now, self._contents)):
            return True
        return not all(map(is_, map(call, self._getters, self._names), self._values))
