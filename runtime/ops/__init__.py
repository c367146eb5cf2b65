"""The operators that a schedule applies. They import nothing else of lossloom, so an export can carry their source."""

from collections.abc import Callable, Mapping
from inspect import getmembers, isfunction
from typing import Any

from lossloom.runtime.ops import divergences, logarithms, missing, reductions, scalars, wires, words

OPERATORS: Mapping[str, Callable[..., Any]] = {
    name: function
    for module in (divergences, logarithms, missing, reductions, scalars, wires, words)
    for name, function in getmembers(module, isfunction)
    if function.__module__ == module.__name__ and not name.startswith("_")
}
