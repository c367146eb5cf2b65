"""The words that are meant where a file names none."""

from functools import reduce

from lossloom.compiler.diagnostics import user_error
from lossloom.compiler.graph.diagram import Box, Builder, Diagram, Kind, Spec, Wires
from lossloom.compiler.types import REAL, Type, Types
from lossloom.compiler.words.architectures import has_picture, texts
from lossloom.compiler.words.calls import builtin
from lossloom.compiler.words.registry import ARCHITECTURES, DIVERGENCES


def default_architecture(dom: Types, cod: Types) -> Spec:
    """The architecture of a learner with no `=`."""
    if texts(dom + cod):
        name = "sequence"
    elif has_picture(dom):
        name = "cnn"
    elif has_picture(cod):
        name = "deconv"
    else:
        name = "mlp"
    word = ARCHITECTURES[name]
    if misfit := word.misfit(dom, cod, word.defaults):
        raise user_error("misfit", f"the default architecture, `{name}`, {misfit}", hint="give it a module of your own")
    return Spec(name, word.defaults)


def default_divergence(sign: str, types: Types) -> Diagram:
    """The diagram of a law with no `divergence`: from the model's wires and the target's to one real a sample."""
    builder = Builder(types + types)
    if sign == "~~" or not types:
        return builder.finish([_compare(builder, "mmd" if types else "", builder.dom, builder.inputs)])
    terms = []
    for position, wire in enumerate(types):
        terms += _compare_by_type(builder, wire, builder.inputs[position :: len(types)])
    plus = builtin("add", (REAL, REAL), (REAL,))
    return builder.finish([reduce(lambda total, term: builder.add(plus, (total, term))[0], terms)])


def _compare_by_type(builder: Builder, wire: Type, pair: Wires) -> list[int]:
    """One term, or one for each field of a record."""
    if not wire.fields:
        return [_compare(builder, wire.kind.default_divergence(wire), (wire, wire), pair)]
    terms = []
    for name, part in zip(wire.fields, wire.parts, strict=True):
        read = builtin("field", (wire,), (part,), (("name", name),))
        terms += _compare_by_type(builder, part, tuple(builder.add(read, [side])[0] for side in pair))
    return terms


def _compare(builder: Builder, name: str, dom: Types, wires: Wires) -> int:
    """With no name, as for a type that is not yet known, a box `D` stands for the divergence."""
    if not name:
        return builder.add(Box(Kind.PROCESS, "D", dom, (REAL,)), wires)[0]
    return builder.add(builtin(name, dom, (REAL,), tuple(DIVERGENCES[name].defaults.items())), wires)[0]
