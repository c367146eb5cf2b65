"""`text["bytes", 64]`: the numbers of up to 64 tokens, with -1 for padding."""

from typing import Any

from lossloom.compiler.diagnostics import Span, user_error
from lossloom.compiler.literals import is_whole, model_name
from lossloom.compiler.types.base import Type, TypeKind, Types

_LONGEST = 2**16


class TextKind(TypeKind):
    example = '`text["bytes", 64]`: a tokenizer and a greatest length'
    can_be_field = False
    dtype = "int64"

    def make(self, arguments: tuple[Any, ...]) -> Types | None:
        match arguments:
            case (str(tokenizer), length) if is_whole(length, 2) and length <= _LONGEST:
                name = f'text["{tokenizer}", {int(length)}]'
                return (Type(name, self, (int(length),), tokenizer=model_name(tokenizer)),)
        return None

    def default_divergence(self, wire: Type) -> str:
        return "cross_entropy"

    def mask_shape(self, wire: Type) -> tuple[int, ...]:
        return (1,)

    def unprovable(self, wire: Type) -> str:
        return "a record or a text wire"

    def constant(self, value: Any, wire: Type, span: Span | None = None) -> tuple[float, ...]:
        raise user_error("type-mismatch", f"`{wire}` is a text, which has no constants", span, "draw it from a source")


TEXT_KIND = TextKind("text")
