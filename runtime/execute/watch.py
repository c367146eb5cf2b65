"""Notices when something that a plan relies on is changed."""

from collections.abc import Iterable
from itertools import chain
from operator import is_
from typing import Any


class Watch:
    """Compares by identity, which is quick enough to do before every step."""

    def __init__(self) -> None:
        self._collections: list[Iterable[Any]] = []
        self._contents: list[Any] = []
        self._entries: list[tuple[dict[str, Any], str, Any]] = []

    def contents(self, collection: Iterable[Any]) -> None:
        """Watches a list, or a live view of a dict."""
        self._collections.append(collection)
        self._contents += collection

    def entry(self, namespace: dict[str, Any], name: str) -> None:
        self._entries.append((namespace, name, namespace.get(name)))

    def changed(self) -> bool:
        now = list(chain.from_iterable(self._collections))
        if len(now) != len(self._contents) or not all(map(is_, now, self._contents)):
            return True
        return any(namespace.get(name) is not value for namespace, name, value in self._entries)
