"""The built-in types, each made from its arguments in brackets."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from lossloom.compiler import limits
from lossloom.compiler.diagnostics import fault
from lossloom.compiler.graph.types import BIT, REAL, Type, TypeKind, Types, gaussian, shaped
from lossloom.compiler.words.options import is_whole, model_name

LABELS_NOT_SIZES = "a class lists its labels and has no shape: use an `image` or a `real` for a value at each place"


@dataclass(frozen=True)
class TypeWord:
    """`arguments` is what stands in the brackets: "sizes", "labels", "types" or "fields"."""

    example: str
    arguments: str
    make: Callable[[tuple[Any, ...]], Types | None]
    divergence: str


def _sized(kind: TypeKind, sizes: tuple[Any, ...]) -> Types | None:
    if not all(map(is_whole, sizes)):
        return None
    made = shaped(kind, tuple(map(int, sizes)))
    if made.size > limits.WIRE_ELEMENTS:
        raise fault("limit", f"one row of `{made}` has more than {limits.WIRE_ELEMENTS:,} elements")
    return (made,)


def _class(labels: tuple[Any, ...]) -> Types | None:
    if len(labels) == 1:
        return _sized("class", labels) if is_whole(labels[0], 2) else None
    names = tuple(map(str, labels))
    if len(set(names)) < len(names):
        hint = LABELS_NOT_SIZES if all(map(is_whole, labels)) else ""
        raise fault("duplicate", "this class has the same label twice", hint=hint)
    return (Type(f"class[{', '.join(names)}]", "class", (len(names),), names),) if names else None


def _gaussian(inner: Types) -> Types | None:
    return (
        tuple(map(gaussian, inner))
        if inner and not any(part.discrete or part.kind in ("record", "text") for part in inner)
        else None
    )


def _record(fields: tuple[tuple[str, Types], ...]) -> Types | None:
    parts = tuple(part for _, types in fields for part in types)
    if not fields or any(
        len(types) != 1 or types[0].kind in ("record", "text") or types[0].generic for _, types in fields
    ):
        return None
    name = f"record[{', '.join(f'{field}: {types[0]}' for field, types in fields)}]"
    shape = (sum(part.size for part in parts),) if all(part.concrete for part in parts) else ()
    if shape and shape[0] > limits.WIRE_ELEMENTS:
        raise fault("limit", f"one row of this record has more than {limits.WIRE_ELEMENTS:,} elements")
    return (Type(name, "record", shape, parts=parts, fields=tuple(field for field, _ in fields)),)


def _text(given: tuple[Any, ...]) -> Types | None:
    if len(given) != 2 or not isinstance(given[0], str) or not is_whole(given[1], 2) or given[1] > 2**16:
        return None
    return (Type(f'text["{given[0]}", {int(given[1])}]', "text", (int(given[1]),), tokenizer=model_name(given[0])),)


TYPES: Mapping[str, TypeWord] = {
    "real": TypeWord("`real` or `real[32]`", "sizes", lambda sizes: _sized("real", sizes) if sizes else (REAL,), "mse"),
    "image": TypeWord(
        "`image[channels, height, width]`",
        "sizes",
        lambda sizes: _sized("image", sizes) if len(sizes) == 3 else None,
        "mse",
    ),
    "class": TypeWord("`class[10]` or `class[red, green]`, with at least two labels", "labels", _class, "kl"),
    "bit": TypeWord("`bit`", "sizes", lambda sizes: None if sizes else (BIT,), "kl"),
    "gaussian": TypeWord("`gaussian[T]`, for a real or image type T", "types", _gaussian, "kl"),
    "record": TypeWord("`record[age: real, job: Job]`, where no field is a record or a text", "fields", _record, ""),
    "text": TypeWord('`text["bytes", 64]`: a tokenizer and a greatest length', "sizes", _text, "cross_entropy"),
}
