"""`record[age: real, job: Job]`: named fields, flattened and laid side by side. Each has its own type's loss."""

from lossloom.compiler import limits
from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.types.base import Type, TypeKind, Types


class RecordKind(TypeKind):
    arguments = "fields"
    example = "`record[age: real, job: Job]`, where no field is a record or a text"
    can_be_field = False
    may_be_missing = True

    def make(self, arguments: tuple[tuple[str, Types], ...]) -> Types | None:
        if not arguments or not all(_fits_a_field(wires) for _, wires in arguments):
            return None
        fields = {name: wires[0] for name, wires in arguments}
        parts = tuple(fields.values())
        shape = (sum(part.size for part in parts),) if all(part.concrete for part in parts) else ()
        if shape and shape[0] > limits.WIRE_ELEMENTS:
            raise user_error("limit", f"one row of this record has more than {limits.WIRE_ELEMENTS:,} elements")
        written = ", ".join(f"{name}: {part}" for name, part in fields.items())
        return (Type(f"record[{written}]", self, shape, parts=parts, fields=tuple(fields)),)

    def unprovable(self, wire: Type) -> str:
        return "a record or a text wire"


def _fits_a_field(wires: Types) -> bool:
    return len(wires) == 1 and wires[0].kind.can_be_field and not wires[0].generic


RECORD_KIND = RecordKind("record")
