"""Holds a class's labels to the names that a data set gives its own label numbers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.graph.diagram import Box
from lossloom.runtime.data.python.places import beneath
from lossloom.runtime.types.schema import label_key


def require_label_order(dataset: Any, box: Box) -> None:
    """Refuses a class whose labels are the data set's names in another order.

    Integer labels go by position, so they would be swapped silently.
    """
    for names in _label_names(beneath(dataset)[0]):
        keys = list(map(label_key, names))
        for wire in box.cod:
            declared = list(map(label_key, wire.labels))
            if declared != keys and sorted(declared) == sorted(keys):
                message = f"the data of `{box.name}` numbers the labels of `{wire}` in another order"
                quoted = ", ".join(f'"{name}"' for name in names)
                raise user_error(
                    "bad-data", message, box.span, f"declare it as `class[{quoted}]`, or renumber the data"
                )


def _label_names(dataset: Any) -> Iterator[Sequence[str]]:
    """Hugging Face's `ClassLabel`s, and torchvision's `classes` unless a transform may have renumbered them."""
    classes, features = getattr(dataset, "classes", None), getattr(dataset, "features", None)
    if isinstance(classes, list | tuple) and getattr(dataset, "target_transform", None) is None:
        yield list(map(str, classes))
    if isinstance(features, Mapping):
        yield from (feature.names for feature in features.values() if hasattr(feature, "names"))
